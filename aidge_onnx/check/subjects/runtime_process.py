"""A runtime in a process of its own, which is started again after a crash or a hang."""

from __future__ import annotations

import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
import numpy as np
import onnx
from onnx import ModelProto

from aidge_onnx.check.oracle.session import CPU
from aidge_onnx.check.subjects import serve, standalone
from aidge_onnx.check.subjects.runtimes import Runtime, find_runtime
from aidge_onnx.check.verdict.difference import is_float
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.types import Data
from aidge_onnx.errors import AidgeError, InputError, printable
from aidge_onnx.system.scratch import scratch_folder
from aidge_onnx.system.worker import ending, environment, kill_group

PATIENCE = 20.0
"""The seconds that a runtime gets for the smallest call."""
_SECONDS_TO_START = 120
_WITHIN_THIS_ENVIRONMENT = """import pickle, pathlib, onnx
function = pickle.loads(pathlib.Path(__file__).with_name("function").read_bytes())
def load(path, options): return function(onnx.load(path))
"""
_GUARD = "import os, signal, sys; sys.stdin.read(); os.killpg(int(sys.argv[1]), signal.SIGKILL)"


class Refusal(Exception):
    """The runtime says that it does not take the model."""


class Failure(Exception):
    """It crashed, hung, raised an error while running, or gave something else than the outputs."""


class Hang(Failure):
    pass


class RuntimeProcess:
    def __init__(self, runtime: Runtime, folder: Path, python: str | None, options: dict[str, Any]) -> None:
        self.runtime, self.options, self._folder, self._python = runtime, options | runtime.options, folder, python
        self.version = ""
        self._process: subprocess.Popen[bytes] | None = None
        self._guard: threading.Thread | None = None
        self._lines: SimpleQueue[bytes] = SimpleQueue()
        self._files = (folder / f"input_{number}.npy" for number in itertools.count())
        shutil.copyfile(serve.__file__, folder / "serve.py")  # so that none of our folders is on its path
        if runtime.function and not python:
            (folder / "function").write_bytes(_pickled(runtime))
        text = _WITHIN_THIS_ENVIRONMENT if runtime.function and not python else self.adapter_text()
        (folder / "runtime_adapter.py").write_text(text, "utf-8")

    def adapter_text(self) -> str:
        return standalone.adapter_text(self.runtime.function) if self.runtime.function else self.runtime.adapter_text

    def run(
        self,
        model: ModelProto | Path,
        feeds: Mapping[str, Data],
        like: Mapping[str, Data],
        seconds: float,
        alone: bool,
        with_others: bool = False,
    ) -> dict[str, Data]:
        """Its outputs under the names of those in `like`, and `with_others` whatever else it gives.

        `alone` says that the model is a part of another.
        """
        self.start()
        if isinstance(model, ModelProto):
            onnx.save(model, path := self._folder / "part.onnx")
        else:
            path = model.absolute()
        options = self.options | {"outputs": list(like), "alone": alone}
        answer = self._ask(
            {"model": str(path), "feeds": serve.stored(dict(feeds), self._files), "options": options}, seconds
        )
        if "refusal" in answer:
            raise Refusal(_gist(answer["refusal"].replace(str(path), "the model")))
        if "error" in answer:
            raise Failure(f"the runtime raises {_gist(answer['error'])}")
        outputs = serve.restored(answer["outputs"])
        if isinstance(outputs, list | np.ndarray):
            raise InputError(
                f"The runtime {self.runtime.name!r} gives its outputs without their names. "
                "Its function must return a dict, such as dict(zip(names, outputs))."
            )
        if missing := [name for name in like if not isinstance(outputs, dict) or name not in outputs]:
            raise Failure(f"the runtime gives no output {missing[0]!r}")
        asked = {name: _read_as(outputs[name], expected, self.runtime.loose_types) for name, expected in like.items()}
        return {**outputs, **asked} if with_others else asked

    def start(self) -> None:
        if self._process:
            return
        name, python = self.runtime.name, self._python or sys.executable
        with (self._folder / "log").open("wb") as log:
            try:
                self._process = subprocess.Popen(
                    [python, str(self._folder / "serve.py")],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env={"ORT_DISABLE_TELEMETRY": "1", **(os.environ if self._python else environment())},
                    start_new_session=True,
                )
            except OSError as error:
                raise InputError(f"Cannot start the Python {python!r}: {error.strerror}.") from error
        self._lines = SimpleQueue()
        threading.Thread(target=_listen, args=(self._process, self._lines), daemon=True).start()
        self._guard = threading.Thread(target=_guard, args=(self._process,), daemon=True)
        self._guard.start()
        try:
            greeting = self._ask(self.options, _SECONDS_TO_START)
        except Failure as failure:
            last = (self._folder / "log").read_text(errors="replace").strip().rpartition("\n")[2]
            greeting = {"error": last or str(failure), "missing": last.startswith("ModuleNotFoundError")}
        if "error" in greeting:
            self.stop()
            needs = "numpy" if "'numpy'" in greeting["error"] else self.runtime.install
            pip = f"{shlex.quote(python)} -m pip" if self._python else "pip"
            advice = f" Install it with: {pip} install {needs}" if greeting["missing"] and needs else ""
            raise InputError(f"The runtime {name!r} does not start: {_gist(greeting['error'])}.{advice}")
        self.version = printable(str(greeting["version"]))

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            kill_group(process.pid)
            process.kill()
            process.wait()
            if self._guard and self._guard.is_alive():
                self._guard.join()
            assert process.stdin
            with suppress(OSError):
                process.stdin.close()

    def _ask(self, request: Mapping[str, Any], seconds: float) -> dict[str, Any]:
        process = self._process
        assert process and process.stdin
        with suppress(OSError):  # it has died, as its silence will show
            process.stdin.write(f"{json.dumps(request)}\n".encode())
            process.stdin.flush()
        try:
            line = self._lines.get(timeout=seconds)
        except Empty:
            self.stop()
            raise Hang(f"the runtime hangs: no answer within {seconds:.0f} s (--patience allows more)") from None
        if not line.endswith(b"\n"):
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            self.stop()
            raise Failure(f"the runtime crashes ({ending(process.returncode)})")
        try:
            return dict(json.loads(line))
        except ValueError:
            self.stop()
            raise Failure("what was started is no Python") from None


@contextmanager
def open_runtime(
    runtime: object, python: str | os.PathLike[str] | None = None, precision: str = "float32", provider: str = CPU
) -> Iterator[RuntimeProcess]:
    """One that is open already is lent as it is, so that many checks can share it."""
    if isinstance(runtime, RuntimeProcess):
        yield runtime
        return
    found = find_runtime(runtime, elsewhere=python is not None)
    with scratch_folder() as folder, ExitStack() as stack:
        options = {"precision": precision, "provider": provider}
        process = RuntimeProcess(found, folder, _interpreter(Path(python)) if python else None, options)
        stack.callback(process.stop)
        process.start()
        yield process


def _interpreter(path: Path) -> str:
    """The folder of an environment stands for its Python."""
    inside = (path / name for name in ("bin/python", "Scripts/python.exe", "python.exe"))
    return str(next((each for each in inside if each.is_file()), path))


def _listen(process: subprocess.Popen[bytes], lines: SimpleQueue[bytes]) -> None:
    assert process.stdout
    with process.stdout as pipe:
        for line in pipe:
            lines.put(line)
    lines.put(b"")


def _guard(process: subprocess.Popen[bytes]) -> None:
    """End the runtime's whole group when it dies, or this process does.

    That takes a third process, since a runtime may hang with Python's global lock held. And a child that outlived a
    crash would keep the pipe open, so that the crash passed for a hang.
    """
    if hasattr(os, "killpg"):
        command = [sys.executable, "-I", "-S", "-c", _GUARD, str(process.pid)]
        nowhere = subprocess.DEVNULL
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True
        ) as guard:
            process.wait()
            kill_group(process.pid)
            guard.kill()


def _pickled(runtime: Runtime) -> bytes:
    """By value, since the module of a plugin, a test or a notebook cannot be imported by its name."""
    module = sys.modules.get(getattr(runtime.function, "__module__", ""))
    with ExitStack() as stack:
        if module and module.__name__ not in ("__main__", "functools"):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return bytes(cloudpickle.dumps(runtime.function))
        except Exception as error:
            raise AidgeError(
                f"The runtime {runtime.name!r} cannot be sent to its own process: {error}. "
                "Make what it needs inside its function."
            ) from error


def _read_as(data: Data, expected: Data, loosely: bool) -> Data:
    if not isinstance(expected, np.ndarray) or not (isinstance(data, np.ndarray) or _is_plain(data)):
        return data
    x = data if isinstance(data, np.ndarray) else _from_plain(data, expected)
    if loosely and x.size == expected.size and (x.squeeze().shape == expected.squeeze().shape or not x.size):
        x = x.reshape(expected.shape)
    if loosely and x.dtype.kind != "O" and expected.dtype.kind != "O":
        with np.errstate(all="ignore"):
            typed = x.astype(expected.dtype)
        return typed if (is_float(x) and is_float(expected)) or np.array_equal(typed, x) else x
    return x


def _is_plain(data: object) -> bool:
    """Python's own numbers or text, alone or in lists, as `tolist` gives them."""
    return all(map(_is_plain, data)) if isinstance(data, list) else type(data) in (bool, int, float, str)


def _from_plain(data: object, expected: Array) -> Array:
    """They have no dtype, so they get the expected one wherever it holds them."""
    try:
        x = np.asarray(data)
    except ValueError as error:
        raise Failure("the runtime gives lists of uneven lengths for a tensor") from error
    if x.dtype.kind in "UO":
        return x.astype(object)
    with np.errstate(all="ignore"):
        typed = x.astype(expected.dtype) if expected.dtype.kind != "O" else x
    if not x.size and not expected.size:  # an empty list has lost its later axes
        return typed.reshape(expected.shape)
    return typed if is_float(expected) or np.array_equal(typed, x) else x


def _gist(message: str) -> str:
    return printable(" ".join(message.split()).rstrip("."))[-300:]
