"""A runtime that shows the results of its layers, so that one run of the whole model judges them all."""

from __future__ import annotations

from pathlib import Path

from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.passes.findings import BothOutputs, Findings
from aidge_onnx.check.passes.first_run import FirstRun
from aidge_onnx.check.passes.side_by_side.dumped import check_dump
from aidge_onnx.check.subjects.dump.dump import Dump
from aidge_onnx.check.subjects.dump.files import Shown
from aidge_onnx.check.subjects.runtime_process import Failure, Refusal, RuntimeProcess
from aidge_onnx.check.verdict.finding import Verdict
from aidge_onnx.check.verdict.judge import Judge

_NODES_PER_PATIENCE = 5
"""Building a model takes as long as building many of its nodes alone."""


def check_showing(
    original: Original, file: Path, process: RuntimeProcess, first_run: FirstRun, judge: Judge, patience: float
) -> tuple[Findings, BothOutputs, list[str]] | None:
    """None if the whole model does not run, or has no layer. Its nodes must then be tried alone."""
    feeds, graph = first_run.feeds, original.graph
    seconds = patience * (1 + len(graph.nodes) / _NODES_PER_PATIENCE)
    try:
        tensors = process.run(file, feeds, {}, seconds, alone=False, with_others=True)
    except (Refusal, Failure):
        return None
    computed = {name: x for name, x in tensors.items() if graph.value(name).producer}
    if not computed:
        return None
    dump = Dump(original, Shown(computed, f"the runtime {process.runtime.name!r}"), feeds)
    findings, both, remarks = check_dump(dump, judge)
    for node, finding in findings.gravest.items():
        if finding.verdict is not Verdict.NOT_CHECKED:
            findings.backends[node] = process.runtime.name
        if finding.verdict is Verdict.FAULT:
            findings.scenes[node] = original, feeds
    return findings, both, remarks
