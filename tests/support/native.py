from dataclasses import replace

import aidge_onnx as ax
from aidge_onnx.backends.cpu.native.target import runnable


def steps(graph, feeds):
    return ax.Scheduler(graph, threads=1).profile(feeds, repeats=1).steps


def assert_all_native(graph, feeds):
    assert {step.backend for step in steps(graph, feeds)} == {"cpu"}


def _integer_targets():
    """Every way to multiply integers that this machine runs."""
    targets = dict(runnable())
    name, host = next((name, target) for name, target in targets.items() if not target.has_amx)
    if host.has_dot:
        targets[f"{name}-without-dot"] = replace(host, has_dot=False)
    if name == "avx512" and "+avxvnni" in host.features.split(","):
        targets["avx-vnni"] = replace(targets["avx2"], features="+avxvnni", has_dot=True)
    return targets | {"generic": replace(host, integer_bytes=0, has_dot=False)}


INTEGER_TARGETS = _integer_targets()
