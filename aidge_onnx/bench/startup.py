"""The time to a first result and the peak memory, each in a new process that imports one runtime only."""

import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from aidge_onnx.errors import AidgeError
from aidge_onnx.system.scratch import scratch_folder
from aidge_onnx.system.streams import point_at_nothing
from aidge_onnx.system.worker import Work

_CALLS = 3


@dataclass(frozen=True)
class Startup:
    seconds: float
    """From opening the file to the first outputs. For us, that includes loading LLVM."""
    import_seconds: float
    """Before that: starting Python and importing the runtime."""
    peak_bytes: int | None


def startups(model: str | os.PathLike[str], feeds: Mapping[str, Any], backend: str, threads: int) -> dict[str, Startup]:
    """Ours with an empty kernel cache ("cold") and with a full one ("cached"), and that of "onnxruntime"."""
    found = {}
    with scratch_folder() as cache:
        for name, runtime in {"cold": backend, "cached": backend, "onnxruntime": None}.items():
            work = Work.of(partial(_measure, os.fspath(model), dict(feeds), runtime, threads, time.time()))
            variables = work.variables | {"AIDGE_ONNX_CACHE": str(cache)}
            outcome = replace(work, variables=variables, plugins=work.plugins if runtime else ()).in_worker()
            with suppress(AidgeError):
                found[name] = outcome.result()
    return found


def _measure(model: str, feeds: dict[str, Any], backend: str | None, threads: int, start: float) -> Startup:
    point_at_nothing(2)  # the runtimes have given their warnings already
    if backend is None:
        import onnxruntime as ort

        opened, options = time.time(), ort.SessionOptions()
        options.intra_op_num_threads = threads
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        run, arguments = session.run, [None, feeds]
    else:
        from aidge_onnx import Scheduler, load_onnx

        opened = time.time()
        run, arguments = Scheduler(load_onnx(model), backend, threads).forward, [feeds]
    run(*arguments)
    seconds = time.time() - opened
    for _ in range(_CALLS - 1):
        run(*arguments)
    return Startup(seconds, opened - start, _peak_bytes())


def _peak_bytes() -> int | None:
    if sys.platform == "linux":  # there, getrusage counts the parent's peak too
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) << 10
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None
