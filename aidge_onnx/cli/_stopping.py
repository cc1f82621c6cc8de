"""Ending a command early: on Ctrl-C, and at --timeout."""

from __future__ import annotations

import importlib
import io
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial, wraps
from typing import Any

import click

from aidge_onnx.cli._comparing import timeout_option

_SECONDS_TO_UNWIND = 1.0


def enforce_interrupts(status: int) -> None:
    """KeyboardInterrupt waits for native code to return, which may be never, so a thread backs it up."""
    ear, bell = socket.socketpair()
    bell.setblocking(False)
    signal.set_wakeup_fd(bell.detach())

    def watch() -> None:
        while ear.recv(1)[0] != signal.SIGINT:
            pass
        time.sleep(_SECONDS_TO_UNWIND)
        from aidge_onnx.core.scratch import remove_scratch_folders

        remove_scratch_folders()
        os.write(2, b"\nInterrupted.\n")
        os._exit(status)

    threading.Thread(target=watch, daemon=True).start()


def time_limited(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """Adds --timeout, with which the whole command runs in a worker."""

    @timeout_option
    @wraps(command)
    def limited(*, timeout: float | None, **options: Any) -> int | None:
        if timeout is None:
            return command(**options)
        from aidge_onnx.parity.worker import within

        status, output = within(timeout, partial(_captured, command.__module__, options))
        click.echo(output, nl=False)
        return status

    return limited


def _captured(module: str, options: dict[str, Any]) -> tuple[int | None, str]:
    with redirect_stdout(io.StringIO()) as output:
        status = importlib.import_module(module).command.callback(timeout=None, **options)
    return status, output.getvalue()
