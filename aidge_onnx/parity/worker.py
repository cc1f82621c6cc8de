"""Calling a function in a process of its own, so that a crash or a hang costs nothing else.

The pickles here pass only between the two ends of this module; none comes from a user's file.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from aidge_onnx.core.errors import AidgeError, LimitError
from aidge_onnx.core.plugins import IMPORTED, import_plugin
from aidge_onnx.core.scratch import remove_scratch_folders

T = TypeVar("T")
_SECONDS_TO_CLEAR_UP = 0.5
_RUNNING: set[subprocess.Popen[bytes]] = set()


@dataclass(frozen=True)
class Work(Generic[T]):
    """A call that takes its folder and plugins along, so that it can be made from another machine too."""

    function: Callable[[], T]
    timeout: float | None = None
    folder: Path = field(default_factory=Path.cwd)
    plugins: tuple[str, ...] = field(default_factory=lambda: tuple(IMPORTED))

    def in_worker(self) -> T:
        """What the function returns. Whatever goes wrong is an AidgeError."""
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)}
        command = [sys.executable, "-P", "-m", __name__]
        with tempfile.TemporaryFile() as answer:
            process = subprocess.Popen(
                command, 0, stdin=subprocess.PIPE, stdout=answer, env=environment, start_new_session=True
            )
            self._attend(process)
            answer.seek(0)
            if process.returncode or not (pickled := answer.read()):
                raise AidgeError(f"The worker process crashed ({_ending(process.returncode)}).")
        outcome: T | AidgeError = pickle.loads(pickled)
        if isinstance(outcome, AidgeError):
            raise outcome
        return outcome

    def _attend(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin
        _RUNNING.add(process)
        with process:
            try:
                with suppress(BrokenPipeError):
                    pickle.dump((self.folder, self.plugins, pickle.dumps(self.function)), process.stdin)
                process.wait(self.timeout)
            except subprocess.TimeoutExpired:
                raise LimitError(f"It did not end within {self.timeout:g} s. Allow more with --timeout.") from None
            finally:
                _stop(process)
                _RUNNING.discard(process)


def within(timeout: float | None, function: Callable[[], T]) -> T:
    """Call it here, or in a worker if there is a time limit: native code cannot be interrupted."""
    return function() if timeout is None else Work(function, timeout).in_worker()


def stop_workers() -> None:
    for process in list(_RUNNING):
        _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Closing its input lets it clear up first."""
    with suppress(OSError, subprocess.TimeoutExpired):
        if process.stdin:
            process.stdin.close()
        process.wait(_SECONDS_TO_CLEAR_UP)
    process.kill()


def _ending(status: int) -> str:
    return f"exit status {status}" if status >= 0 else signal.strsignal(-status) or f"signal {-status}"


def _end_with_parent() -> None:
    os.read(0, 1)  # returns when the parent closes its end, however it dies
    remove_scratch_folders()
    if hasattr(os, "killpg"):  # it leads a group of its own, with whatever it has started
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def _serve() -> None:
    try:
        folder, plugins, function = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):  # the parent was interrupted
        return
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # whatever a plugin prints must not end up in the answer
        try:
            os.chdir(folder)
            for plugin in plugins:
                import_plugin(plugin)
            outcome = pickle.loads(function)()
        except AidgeError as error:
            outcome = error
        except Exception as error:
            outcome = AidgeError(f"The worker process failed: {type(error).__name__}: {error}")
        pickle.dump(outcome, answer)


if __name__ == "__main__":
    _serve()
