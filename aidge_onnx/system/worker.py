"""Calling a function in a process of its own, so that a crash or a hang costs nothing else.

The pickles here pass only between the two ends of this module; none comes from a user's file. Calls and outcomes
travel as bytes, so a process that only hands them on, as those of a cluster do, never loads onnxruntime.
"""

from __future__ import annotations

import importlib
import math
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Generic, TypeAlias, TypeVar

from aidge_onnx.errors import AidgeError, LimitError
from aidge_onnx.system.plugins import IMPORTED, import_plugin
from aidge_onnx.system.scratch import UNDISTURBED, WITNESSES, remove_scratch_folders
from aidge_onnx.system.streams import guard_streams, point_at_nothing

T = TypeVar("T")
_SECONDS_TO_CLEAR_UP, _SECONDS_BETWEEN_LOOKS = 0.3, 0.1
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"


@dataclass(frozen=True)
class Outcome(Generic[T]):
    pickled: bytes
    seconds: float = 0

    @classmethod
    def failure(cls, error: AidgeError, seconds: float = 0) -> Outcome[T]:
        return cls(pickle.dumps(error), seconds)

    def result(self) -> T:
        """What the function returned. Whatever went wrong is an AidgeError."""
        content: T | AidgeError = pickle.loads(self.pickled)
        if isinstance(content, AidgeError):
            raise content
        return content


@dataclass(frozen=True)
class Work(Generic[T]):
    """A call that takes its surroundings along, so that it can be made from another machine too."""

    pickled: bytes
    timeout: float = math.inf
    folder: Path = field(default_factory=Path.cwd)
    plugins: tuple[str, ...] = field(default_factory=lambda: tuple(IMPORTED))
    variables: dict[str, str] = field(default_factory=lambda: {_NO_TELEMETRY: os.environ.get(_NO_TELEMETRY, "1")})

    @classmethod
    def of(cls, function: Callable[[], T], timeout: float = math.inf) -> Work[T]:
        return cls(pickle.dumps(function), timeout)

    def in_worker(self, is_cancelled: Callable[[], bool] = lambda: False) -> Outcome[T]:
        start = time.monotonic()
        try:
            return Outcome(self._answer(start + self.timeout, is_cancelled), time.monotonic() - start)
        except AidgeError as error:
            return Outcome.failure(error, time.monotonic() - start)

    def _answer(self, deadline: float, is_cancelled: Callable[[], bool]) -> bytes:
        paths = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        command, environment = [sys.executable, "-P", "-m", __name__], os.environ | self.variables
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                env=environment | {"PYTHONPATH": paths},
                start_new_session=True,
            )
            try:
                self._attend(process, deadline, is_cancelled)
            finally:
                answer = _finish(process, log)
        if process.returncode or not answer:
            raise AidgeError(f"The worker process crashed ({_ending(process.returncode)}).")
        return answer

    def _attend(self, process: subprocess.Popen[bytes], deadline: float, is_cancelled: Callable[[], bool]) -> None:
        assert process.stdin
        with suppress(BrokenPipeError):
            pickle.dump((self.folder, self.plugins, self.pickled), process.stdin)
        while process.poll() is None:
            if is_cancelled():
                raise AidgeError("It was cancelled.")
            if time.monotonic() > deadline:
                raise LimitError(f"It did not end within {self.timeout:g} s. Allow more with --timeout.")
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_BETWEEN_LOOKS)


Runner: TypeAlias = Callable[[Sequence[Work[T]]], Generator[tuple[int, Outcome[T]]]]
"""Gives each work's position and outcome as it ends, and stops the others when it is closed."""


def within(timeout: float | None, function: Callable[[], T]) -> T:
    """Call it here, or in a worker if there is a time limit: native code cannot be interrupted."""
    return function() if timeout is None else Work.of(function, timeout).in_worker().result()


def on_this_machine(works: Sequence[Work[T]], at_a_time: int) -> Generator[tuple[int, Outcome[T]]]:
    """A Runner. Each of its threads only waits for a process."""
    executor, closed = ThreadPoolExecutor(at_a_time), threading.Event()
    try:
        positions = {executor.submit(work.in_worker, closed.is_set): position for position, work in enumerate(works)}
        for future in as_completed(positions):
            yield positions[future], future.result()
    finally:
        closed.set()
        executor.shutdown(cancel_futures=True)


def _finish(process: subprocess.Popen[bytes], log: IO[bytes]) -> bytes | None:
    """End the worker, remove the scratch folders that it could not, and return its answer if it gave one."""
    assert process.stdin
    with suppress(OSError, subprocess.TimeoutExpired):
        process.stdin.close()  # which asks it to end
        process.wait(_SECONDS_TO_CLEAR_UP)
    with UNDISTURBED:
        if process.returncode != 0:
            _kill_group(process.pid)
            process.kill()
        process.wait()
        for entry in _entries(log):
            if isinstance(entry, bytes):
                return entry
            shutil.rmtree(entry, ignore_errors=True)
    return None


def _entries(log: IO[bytes]) -> Iterator[Path | bytes]:
    """A worker logs each of its scratch folders, and then its answer. A kill may cut the last entry short."""
    log.seek(0)
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(log)


def _kill_group(worker: int) -> None:
    """A worker leads a group of its own, with whatever it has started."""
    if hasattr(os, "killpg"):
        with suppress(OSError):
            os.killpg(worker, signal.SIGKILL)


def _ending(status: int) -> str:
    return f"exit status {status}" if status >= 0 else signal.strsignal(-status) or f"signal {-status}"


def _end_with_parent() -> None:
    """Wait in a thread for the parent to close its end of our input, as it does however it dies.

    On Windows, loading NumPy or another native library hangs while a thread reads standard input (numpy#24290). So
    the pipe gets another descriptor, and NumPy is loaded first.
    """
    pipe = os.dup(0)
    point_at_nothing(0)
    importlib.import_module("numpy")

    def watch() -> None:
        os.read(pipe, 1)
        remove_scratch_folders()
        _kill_group(os.getpid())
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _serve() -> None:
    try:
        folder, plugins, function = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):  # the parent was interrupted
        return
    guard_streams()
    _end_with_parent()
    with os.fdopen(os.dup(1), "wb") as log:
        os.dup2(2, 1)  # whatever a plugin prints must not end up in the log

        def record(entry: Path | bytes) -> None:
            pickle.dump(entry, log)
            log.flush()

        WITNESSES.append(record)
        try:
            os.chdir(folder)
            for plugin in plugins:
                import_plugin(plugin)
            outcome = pickle.loads(function)()
        except AidgeError as error:
            outcome = error
        except Exception as error:
            outcome = AidgeError(f"The worker process failed: {type(error).__name__}: {error}")
        record(pickle.dumps(outcome))


if __name__ == "__main__":
    _serve()
