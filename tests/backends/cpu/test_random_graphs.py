"""Generated code against the reference kernels, with every buffer against a page that cannot be touched."""

import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.runtime import executable
from tests.support.guard_pages import needs_guard_pages, run_fenced
from tests.support.models import assert_same
from tests.support.native import assert_all_native
from tests.support.random_graphs import RandomGraph

pytestmark = needs_guard_pages


@pytest.mark.parametrize("number", [*range(6), *(pytest.param(n, marks=pytest.mark.thorough) for n in range(6, 24))])
def test_random_graph(number, target, monkeypatch):
    drawn = RandomGraph(seed=zlib.crc32(target.encode()) + number)
    expected = ax.Scheduler(drawn.graph, "reference").forward(drawn.feeds)
    results = [run_fenced(drawn.graph, drawn.feeds, at_end, 1 + 2 * at_end) for at_end in (False, True)]
    monkeypatch.setattr(executable, "_WORTH_ADDRESSING", 0)  # as for large tensors, which stay in the caller's arrays
    results += [run_fenced(drawn.graph, drawn.feeds, at_end) for at_end in (False, True)]
    assert_same(results[0], expected, rtol=1e-4, atol=2e-5)
    assert_same(results, results[:1] * 4)  # neither the place in memory nor the threads change a bit
    assert_all_native(drawn.graph, drawn.feeds)


@pytest.mark.parametrize("index", [4, -5, 2**31, -(2**63), 2**63 - 1])
@pytest.mark.parametrize("op", [ax.ops.Gather(1), ax.ops.GatherElements(1)], ids=repr)
def test_an_index_out_of_range_is_reported_and_never_followed(op, index):
    graph = ax.Graph()
    graph.add_output(
        graph.add(op, graph.add_input("x", "float32", [3, 4]), graph.add_input("i", "int64", [3, 2]), name="pick")
    )
    feeds = {"x": np.ones((3, 4), np.float32), "i": np.array([[0, 1], [index, 2], [3, -4]])}
    for at_end in False, True:
        with pytest.raises(ax.AidgeError, match="'pick'"):
            run_fenced(graph, feeds, at_end)


def test_the_guard_pages_catch_a_stray_read():
    code = "from tests.support.guard_pages import *; m, (i,) = fenced([8], True); m[i + 7]; print(1); m[i + 8]"
    done = subprocess.run([sys.executable, "-uc", code], capture_output=True, cwd=Path(__file__).parents[3])
    assert (done.stdout.strip(), done.returncode < 0) == (b"1", True)
