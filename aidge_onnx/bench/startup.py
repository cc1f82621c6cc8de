"""The time to a first result and the peak memory, each in a new process that imports one runtime only."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from aidge_onnx.system.plugins import IMPORTED, import_plugin
from aidge_onnx.system.scratch import scratch_folder

_CALLS = 3


@dataclass(frozen=True)
class Startup:
    seconds: float
    """From opening the file to the first outputs. For us, that includes loading LLVM."""
    import_seconds: float
    """Before that: starting Python and importing the runtime."""
    peak_bytes: int | None


def startups(model: str | os.PathLike[str], feeds: Mapping[str, Any], backend: str, threads: int) -> dict[str, Startup]:
    """Ours with an empty kernel cache ("cold") and with a full one ("cached"), and that of "onnxruntime".

    Nothing is measured for inputs that NumPy cannot store.
    """
    if not all(isinstance(x, np.ndarray) and x.dtype.isbuiltin == 1 and x.dtype.kind != "O" for x in feeds.values()):
        return {}
    found = {}
    with scratch_folder() as folder:
        np.savez(Path(folder, "inputs.npz"), *feeds.values())
        job = {
            "model": os.fspath(model),
            "folder": str(folder),
            "names": list(feeds),
            "threads": threads,
            "plugins": IMPORTED,
        }
        environment = os.environ | {"AIDGE_ONNX_CACHE": str(folder), "PYTHONPATH": os.pathsep.join(sys.path)}
        for name in "cold", "cached", "onnxruntime":
            request = json.dumps(job | {"backend": None if name == "onnxruntime" else backend, "start": time.time()})
            command = [sys.executable, "-m", __name__]
            done = subprocess.run(command, input=request, env=environment, capture_output=True, text=True, check=False)
            if done.returncode == 0:
                found[name] = Startup(*json.loads(done.stdout.splitlines()[-1]))
    return found


def _measure(
    model: str, folder: str, names: list[str], threads: int, plugins: list[str], backend: str | None, start: float
) -> None:
    feeds = dict(zip(names, np.load(Path(folder, "inputs.npz")).values(), strict=True))
    if backend is None:
        import onnxruntime as ort

        opened, options = time.time(), ort.SessionOptions()
        options.intra_op_num_threads = threads
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        run, arguments = session.run, [None, feeds]
    else:
        from aidge_onnx import Scheduler, load_onnx

        for plugin in plugins:
            import_plugin(plugin)
        opened = time.time()
        run, arguments = Scheduler(load_onnx(model), backend, threads).forward, [feeds]
    run(*arguments)
    seconds = time.time() - opened
    for _ in range(_CALLS - 1):
        run(*arguments)
    print(json.dumps([seconds, opened - start, _peak_bytes()]))


def _peak_bytes() -> int | None:
    if sys.platform == "linux":  # there, getrusage counts the parent's peak too
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) << 10
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


if __name__ == "__main__":
    _measure(**json.load(sys.stdin))
