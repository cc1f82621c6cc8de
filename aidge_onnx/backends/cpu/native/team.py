"""Worker threads. They sleep when idle, are started anew after a fork, and never delay exit."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from ctypes import CFUNCTYPE, c_int64, c_void_p
from functools import cache
from typing import Any, TypeVar

import numpy as np

from aidge_onnx.backends.cpu.native import runner
from aidge_onnx.backends.cpu.native.jit import library
from aidge_onnx.backends.cpu.native.target import current

MOST_THREADS = 256
T = TypeVar("T")


def _immortal(thing: T) -> T:
    """A worker may still be spinning on it while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


@cache
def run_program() -> Callable[[int, int, int, int | None], int]:
    """The native runner. Calling it drops the GIL."""
    address = _immortal(library(runner.run_text(current()), current())).address
    return CFUNCTYPE(c_int64, c_void_p, c_int64, c_void_p, c_void_p)(address)


@cache
def _work() -> Callable[[int, int], None]:
    address = _immortal(library(runner.work_text(current()), current())).address
    return CFUNCTYPE(None, c_void_p, c_int64)(address)


def _give_way() -> Any:
    if sys.platform == "win32":
        return ctypes.windll.kernel32.SwitchToThread
    return ctypes.CDLL(None).sched_yield


class Team:
    """The calling thread and `size - 1` workers. It serves one call at a time; the others run alone meanwhile."""

    def __init__(self, size: int) -> None:
        board = _immortal(np.zeros(runner.COUNTERS + size * runner.LINE, np.int64))
        board[runner.THREADS], board[runner.YIELD] = size, ctypes.cast(_give_way(), c_void_p).value or 0
        self._board, self._busy = board.ctypes.data, threading.Lock()
        self._bells = [threading.Lock() for _ in range(1, size)]
        for thread, bell in enumerate(self._bells, 1):
            with suppress(RuntimeError):  # without its worker, a thread's chunks go to the others
                threading.Thread(target=self._serve, args=(_work(), thread, bell), daemon=True).start()

    def _serve(self, work: Callable[[int, int], None], thread: int, bell: threading.Lock) -> None:
        while bell.acquire():
            work(self._board, thread)

    def run(self, rows: int, count: int, cells: int) -> int:
        if not self._busy.acquire(blocking=False):
            return run_program()(rows, count, cells, None)
        try:
            for bell in self._bells:
                if bell.locked():
                    bell.release()
            return run_program()(rows, count, cells, self._board)
        finally:
            self._busy.release()


@cache
def team(size: int) -> Team:
    return Team(min(size, MOST_THREADS))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=team.cache_clear)
