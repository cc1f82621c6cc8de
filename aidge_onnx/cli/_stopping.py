"""Ending a command early: on Ctrl-C, SIGTERM or SIGHUP, and at --timeout."""

from __future__ import annotations

import importlib
import io
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Container
from contextlib import redirect_stdout, suppress
from functools import partial, wraps
from typing import Any

import click

from aidge_onnx.cli._options import timeout_option

_SECONDS_TO_UNWIND = 1.0
_STOPPING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_SIGNALLED = 128


def interruptibly(run: Callable[[], int]) -> int:
    """The status of `run`, in which SIGTERM and SIGHUP act as Ctrl-C does. After a signal it is 128 plus its number."""
    received: list[int] = []
    running = True

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        if running and len(received) == 1:  # a second one must not break off the clearing up
            raise KeyboardInterrupt

    numbers = {number for number in _STOPPING if signal.getsignal(number) != signal.SIG_IGN}  # as under nohup
    _enforce(numbers)
    try:
        for number in numbers:
            signal.signal(number, interrupt)
        status = run()
        running = False
    except KeyboardInterrupt:
        status = _SIGNALLED + signal.SIGINT
    return _SIGNALLED + received[0] if received else status


def _enforce(numbers: Container[int]) -> None:
    """KeyboardInterrupt waits for native code to return, which may be never, so a thread backs it up."""
    ear, bell = socket.socketpair()
    bell.setblocking(False)
    signal.set_wakeup_fd(bell.detach())

    def watch() -> None:
        while (number := ear.recv(1)[0]) not in numbers:
            pass
        time.sleep(_SECONDS_TO_UNWIND)
        from aidge_onnx.system.scratch import remove_scratch_folders

        remove_scratch_folders()
        with suppress(OSError):
            os.write(2, b"\nInterrupted.\n")
        os._exit(_SIGNALLED + number)

    threading.Thread(target=watch, daemon=True).start()


def time_limited(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """Adds --timeout, with which the whole command runs in a worker."""

    @timeout_option
    @wraps(command)
    def limited(*, timeout: float | None, **options: Any) -> int | None:
        if timeout is None:
            return command(**options)
        from aidge_onnx.system.worker import within

        status, output = within(timeout, partial(_captured, command.__module__, options))
        click.echo(output, nl=False)
        return status

    return limited


def _captured(module: str, options: dict[str, Any]) -> tuple[int | None, str]:
    with redirect_stdout(io.StringIO()) as output:
        status = importlib.import_module(module).command.callback(timeout=None, **options)
    return status, output.getvalue()
