"""Running a graph as users do, but with every buffer against a page that cannot be touched."""

import ctypes
import mmap
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.backends.cpu.loops import weights
from aidge_onnx.runtime import frame, room
from tests.support.models import assert_same

PAGE = mmap.PAGESIZE
needs_guard_pages = pytest.mark.skipif(sys.platform == "win32", reason="guard pages are made with mprotect")


def fenced(sizes, at_end):
    """One mapping with a buffer of each size, flush against a guard page at its end or its start; and their offsets."""
    spans = [-(-size // PAGE) * PAGE for size in sizes]
    memory = np.frombuffer(mmap.mmap(-1, sum(spans) + PAGE * (len(spans) + 1)), np.uint8)
    memory[:] = 0xFF  # NaN, so that reading what was never written shows too
    guards = np.cumsum([0, *(span + PAGE for span in spans)]).tolist()
    for guard in guards:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), PAGE, 0) == 0
    return memory, [
        guard + PAGE + (span - size) * at_end for guard, span, size in zip(guards, spans, sizes, strict=False)
    ]


def fenced_copy(array, at_end):
    memory, (start,) = fenced([array.nbytes], at_end)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@contextmanager
def fencing(at_end):
    """Meanwhile, each buffer is as small as its call allows, and lies against a guard page."""
    arenas, init = {}, frame.Frame.__init__

    def init_fenced(self, program, room, *others):
        buffers = list(dict.fromkeys(room.allocation.buffers.values()))
        arenas["latest"], offsets = fenced([buffer.size for buffer in buffers], at_end)
        for buffer, offset in zip(buffers, offsets, strict=True):
            buffer.offset = offset
        init(self, program, room, *others)

    def empty_fenced(shape, dtype):
        return fenced_copy(np.zeros(shape, dtype), at_end)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frame.Frame, "__init__", init_fenced)
        patch.setattr(frame, "_arena", lambda size: arenas["latest"])
        patch.setattr(frame, "np", SimpleNamespace(**vars(np) | {"empty": empty_fenced}))
        patch.setattr(weights, "_aligned_copy", lambda array, origin: fenced_copy(array, at_end))
        patch.setattr(room, "capacity", lambda need, before: need)
        patch.setattr(room.Room, "holds", lambda self, binding: (binding.table[self._slots] == self._sizes).all())
        yield lambda feeds: {name: fenced_copy(x, at_end) for name, x in feeds.items()}


def run_fenced(graph, feeds, at_end, threads=1):
    """The outputs of a first call, which a second must repeat, since that takes a shorter way."""
    with fencing(at_end) as fence:
        scheduler = ax.Scheduler(graph, threads=threads)
        first, second = (scheduler.forward(fence(feeds)) for _ in range(2))
    assert_same(second, first)
    return first


def outcome(scheduler, feeds):
    try:
        return scheduler.forward(feeds)
    except ax.AidgeError:
        return None


def check_stream(graph, stream):
    reference, plain = ax.Scheduler(graph, "reference"), ax.Scheduler(graph, threads=1)
    results = [outcome(plain, feeds) for feeds in stream]
    for feeds, result in zip(stream, results, strict=True):
        assert_same(result, outcome(reference, feeds), rtol=1e-4, atol=5e-5)
    for at_end in False, True:
        with fencing(at_end) as fence:
            scheduler = ax.Scheduler(graph, threads=1 + 2 * at_end)
            # Neither the place in memory, nor the threads, nor what came in between changes a bit.
            assert_same([outcome(scheduler, fence(feeds)) for feeds in stream + stream[:3]], results + results[:3])
