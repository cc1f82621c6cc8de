"""Programs at other sizes than they were compiled with, against the reference kernels and against guard pages."""

import zlib

import pytest

import aidge_onnx as ax
from tests.support.guard_pages import fencing, needs_guard_pages
from tests.support.models import assert_same
from tests.support.open_graphs import OpenGraph

pytestmark = needs_guard_pages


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


@pytest.mark.parametrize("number", range(5))
def test_random_graph_over_a_stream_of_sizes(number, target):
    drawn = OpenGraph(seed=zlib.crc32(target.encode()) + number)
    check_stream(drawn.graph, list(drawn.stream(8)))
