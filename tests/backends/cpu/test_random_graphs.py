"""Generated code against the reference kernels, with every buffer against a page that cannot be touched."""

import ctypes
import mmap
import subprocess
import sys
import zlib

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.backends.cpu.loops import weights
from aidge_onnx.runtime import stage
from tests.support.models import assert_same
from tests.support.native import assert_all_native
from tests.support.random_graphs import RandomGraph

PAGE = mmap.PAGESIZE
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="guard pages are made with mprotect")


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


def run_fenced(graph, feeds, at_end, monkeypatch, threads=1):
    allocate, arenas = stage.allocate, []

    def allocate_fenced(*arguments):
        allocation = allocate(*arguments)
        buffers = list(dict.fromkeys(allocation.buffers.values()))
        memory, offsets = fenced([buffer.size for buffer in buffers], at_end)
        for buffer, offset in zip(buffers, offsets, strict=True):
            buffer.offset = offset
        arenas.append(memory)
        return allocation

    with monkeypatch.context() as patch:
        patch.setattr(stage, "allocate", allocate_fenced)
        patch.setattr(stage, "_aligned", lambda size: arenas[-1])
        patch.setattr(stage, "_WORTH_ADDRESSING", 1 << 60)
        patch.setattr(stage.Stage, "is_native", property(lambda _: False, lambda *_: None), raising=False)
        patch.setattr(weights, "_aligned", lambda array: fenced_copy(array, at_end))
        scheduler = ax.Scheduler(graph, threads=threads)
        return scheduler.forward({name: fenced_copy(x, at_end) for name, x in feeds.items()})


@pytest.mark.parametrize("number", range(24))
def test_random_graph(number, target, monkeypatch):
    drawn = RandomGraph(seed=zlib.crc32(target.encode()) + number)
    expected = ax.Scheduler(drawn.graph, "reference").forward(drawn.feeds)
    results = [run_fenced(drawn.graph, drawn.feeds, at_end, monkeypatch, 1 + 2 * at_end) for at_end in (False, True)]
    assert_same(results[0], expected, rtol=1e-4, atol=2e-5)
    assert_same(results[1], results[0])  # neither the place in memory nor the threads change a bit
    assert_all_native(drawn.graph, drawn.feeds)


@pytest.mark.parametrize("index", [4, -5, 2**31, -(2**63), 2**63 - 1])
@pytest.mark.parametrize("op", [ax.ops.Gather(1), ax.ops.GatherElements(1)], ids=repr)
def test_an_index_out_of_range_is_reported_and_never_followed(op, index, monkeypatch):
    graph = ax.Graph()
    graph.add_output(
        graph.add(op, graph.add_input("x", "float32", [3, 4]), graph.add_input("i", "int64", [3, 2]), name="pick")
    )
    feeds = {"x": np.ones((3, 4), np.float32), "i": np.array([[0, 1], [index, 2], [3, -4]])}
    for at_end in False, True:
        with pytest.raises(ax.AidgeError, match="'pick'"):
            run_fenced(graph, feeds, at_end, monkeypatch)


def test_the_guard_pages_catch_a_stray_read():
    code = f"import runpy; m, (i,) = runpy.run_path({__file__!r})['fenced']([8], True); m[i + 7]; print(1); m[i + 8]"
    done = subprocess.run([sys.executable, "-uc", code], capture_output=True, check=False)
    assert (done.stdout.strip(), done.returncode < 0) == (b"1", True)
