"""Calling a function in another process, so that a crash or a hang costs nothing else.

The pickles here pass only between the two ends of this module; none comes from a user's file. Calls and outcomes
travel as bytes, so a process that only hands them on, as those of a cluster do, never loads onnxruntime.
"""

from __future__ import annotations

import gc
import importlib
import math
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any, Generic, TypeAlias, TypeVar

from aidge_onnx.errors import AidgeError, LimitError
from aidge_onnx.system.locks import new_lock
from aidge_onnx.system.plugins import IMPORTED, import_plugin
from aidge_onnx.system.scratch import UNDISTURBED, WITNESSES, remove_scratch_folders
from aidge_onnx.system.streams import guard_streams, point_at_nothing

T = TypeVar("T")
_SECONDS_TO_CLEAR_UP, _SECONDS_BETWEEN_LOOKS = 0.3, 0.1
_SECONDS_TO_EXIT, _SECONDS_IDLE = 5, 5
_MOST_CALLS, _MOST_BYTES = 200, 1 << 30
"""A worker that has made so many calls, or once held so much memory, is spent: caches and leaks end with it."""
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_Call: TypeAlias = tuple[Path, tuple[str, ...], bytes]
"""A folder, plugins and a pickled function."""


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

    def in_worker(self) -> Outcome[T]:
        """In a process that does nothing else."""
        with closing(Workers()) as workers:
            return workers.run(self)


class _Crash(AidgeError):
    """The worker ended without an answer."""


class _Worker:
    """A process that makes one call after another."""

    def __init__(self, variables: Mapping[str, str], purpose: object) -> None:
        self.purpose, self.is_ready, self.is_spent = purpose, True, False
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**environment(), **variables},
            start_new_session=True,
        )
        self._answers: SimpleQueue[tuple[bytes, bool] | None] = SimpleQueue()
        self._scratch: list[Path] = []
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def answer(self, work: Work[T], is_cancelled: Callable[[], bool]) -> bytes:
        deadline = time.monotonic() + work.timeout
        self.is_ready = False
        self._send((work.folder, work.plugins, work.pickled))
        while not is_cancelled():
            if (left := deadline - time.monotonic()) <= 0:
                raise LimitError(f"It did not end within {work.timeout:g} s. Allow more with --timeout.")
            has_ended = self._process.poll() is not None  # a child of it may keep the pipe open
            try:
                message = self._answers.get(timeout=min(left, _SECONDS_BETWEEN_LOOKS))
            except Empty:
                if not has_ended:
                    continue
                message = None
            if message is None:
                raise _Crash(f"The worker process crashed ({ending(self._process.wait())}).")
            pickled, self.is_spent = message
            self.is_ready = True
            return pickled
        raise AidgeError("It was cancelled.")

    def close(self) -> None:
        """End the process, and remove the scratch folders that it could not."""
        assert self._process.stdin
        try:
            if self.is_ready:
                self._send(None)
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_SECONDS_TO_EXIT)
        finally:
            with suppress(OSError, subprocess.TimeoutExpired):
                self._process.stdin.close()  # which breaks off its call
                self._process.wait(_SECONDS_TO_CLEAR_UP)
            with UNDISTURBED:
                if self._process.returncode != 0:
                    kill_group(self._process.pid)
                    self._process.kill()
                self._process.wait()
                self._listener.join(_SECONDS_TO_CLEAR_UP)
                for folder in self._scratch:
                    shutil.rmtree(folder, ignore_errors=True)

    def _send(self, call: _Call | None) -> None:
        assert self._process.stdin
        with suppress(OSError):  # it has died, as the listener will find
            pickle.dump(call, self._process.stdin)
            self._process.stdin.flush()

    def _listen(self) -> None:
        """A worker tells of each of its scratch folders, and then gives its answer."""
        assert self._process.stdout
        with self._process.stdout as pipe:
            for message in _messages(pipe):
                if isinstance(message, Path):
                    self._scratch.append(message)
                else:
                    self._scratch.clear()
                    self._answers.put(message)
        self._process.wait()
        self._answers.put(None)


class Workers:
    """Processes that are used again, each until it dies, runs out of time or is spent. Threads may share them."""

    def __init__(self) -> None:
        self._idle: SimpleQueue[_Worker] = SimpleQueue()

    def run(self, work: Work[T], is_cancelled: Callable[[], bool] = lambda: False, batch: str = "") -> Outcome[T]:
        """Only the works of one `batch` share a process, since it imports each plugin once."""
        start, purpose = time.monotonic(), (batch, work.plugins, work.variables)
        try:
            if used := self._take(purpose):
                with suppress(_Crash):  # an earlier call may be to blame, so a new process gets to try
                    return Outcome(self._ask(used, work, is_cancelled), time.monotonic() - start)
            return Outcome(self._ask(_Worker(work.variables, purpose), work, is_cancelled), time.monotonic() - start)
        except AidgeError as error:
            return Outcome.failure(error, time.monotonic() - start)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()

    def _take(self, purpose: object) -> _Worker | None:
        with suppress(Empty):
            while (worker := self._idle.get_nowait()).purpose != purpose:
                worker.close()
            return worker
        return None

    def _ask(self, worker: _Worker, work: Work[T], is_cancelled: Callable[[], bool]) -> bytes:
        try:
            return worker.answer(work, is_cancelled)
        finally:
            if worker.is_ready and not worker.is_spent:
                self._idle.put(worker)
            else:
                worker.close()


Runner: TypeAlias = Callable[[Sequence[Work[T]]], Generator[tuple[int, Outcome[T]]]]
"""Gives each work's position and outcome as it ends, and stops the others when it is closed."""


def within(timeout: float | None, function: Callable[[], T]) -> T:
    """Call it here, or in a worker if there is a time limit: native code cannot be interrupted."""
    return function() if timeout is None else Work.of(function, timeout).in_worker().result()


def on_this_machine(works: Sequence[Work[T]], at_a_time: int) -> Generator[tuple[int, Outcome[T]]]:
    """A Runner. Each of its threads only waits for a process."""
    executor, closed, workers = ThreadPoolExecutor(at_a_time), threading.Event(), Workers()
    try:
        positions = {executor.submit(workers.run, work, closed.is_set): at for at, work in enumerate(works)}
        for future in as_completed(positions):
            yield positions[future], future.result()
    finally:
        closed.set()
        executor.shutdown(cancel_futures=True)
        workers.close()


def _messages(pipe: IO[bytes]) -> Iterator[Any]:
    """Until the other end is closed. A kill may cut the last one short."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


def environment() -> dict[str, str]:
    """For a process that is to find the same modules as this one."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)}


def kill_group(worker: int) -> None:
    """A worker leads a group of its own, with whatever it has started."""
    if hasattr(os, "killpg"):
        with suppress(OSError):
            os.killpg(worker, signal.SIGKILL)


def ending(status: int) -> str:
    return f"exit status {status}" if status >= 0 else signal.strsignal(-status) or f"signal {-status}"


def _calls() -> Iterator[_Call]:
    """What the parent sends. A thread reads it, and ends all once the pipe closes, as it does however the parent dies.

    On Windows, loading NumPy or another native library hangs while a thread reads standard input (numpy#24290). So
    the pipe gets another descriptor, and NumPy is loaded first.
    """
    pipe = os.fdopen(os.dup(0), "rb")
    point_at_nothing(0)
    importlib.import_module("numpy")
    calls: SimpleQueue[_Call | None] = SimpleQueue()

    def watch() -> None:
        for call in _messages(pipe):
            calls.put(call)
        remove_scratch_folders()
        kill_group(os.getpid())
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    call = calls.get()
    with suppress(Empty):
        while call:
            yield call
            call = calls.get(timeout=_SECONDS_IDLE)


def _make(folder: Path, plugins: Sequence[str], function: bytes) -> tuple[bytes, bool]:
    """The pickled outcome, and whether the call broke off in a way that nothing was prepared for."""
    try:
        os.chdir(folder)
        for plugin in plugins:
            import_plugin(plugin)
        return pickle.dumps(pickle.loads(function)()), False
    except AidgeError as error:
        return pickle.dumps(error), False
    except Exception as error:
        return pickle.dumps(AidgeError(f"The worker process failed: {type(error).__name__}: {error}")), True


def _peak_bytes() -> int:
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _serve() -> None:
    guard_streams()
    with os.fdopen(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)  # whatever a plugin prints must not end up in the pipe
        lock = new_lock()

        def tell(message: Path | tuple[bytes, bool]) -> None:
            with lock, suppress(BrokenPipeError):  # the parent has died, and this process is about to
                pickle.dump(message, pipe)
                pipe.flush()

        WITNESSES.append(tell)
        for count, call in enumerate(_calls(), 1):
            outcome, is_upset = _make(*call)
            tell((outcome, is_upset or count >= _MOST_CALLS or _peak_bytes() > _MOST_BYTES))
            gc.collect()  # graphs and sessions hang in cycles
            if count == 1:
                gc.freeze()  # the libraries, which need not be searched again


if __name__ == "__main__":
    _serve()
