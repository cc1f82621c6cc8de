"""Programs at other sizes than they were compiled with, against the reference kernels and against guard pages."""

import zlib

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.runtime.scheduler import watched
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


@pytest.mark.parametrize(("kernel", "dilation", "pad"), [((3, 3), 1, 1), ((3, 3), 2, 0), ((1, 5), 1, 2), ((5,), 3, 9)])
def test_winograd_over_a_stream_of_sizes(kernel, dilation, pad):
    graph, numbers, rank = ax.Graph(), np.random.default_rng(0), len(kernel)
    x, w = graph.add_input("x", "float32", ["n", 48, *"hw"[:rank]]), numbers.normal(0, 0.03, (40, 48, *kernel))
    y = graph.add(ax.ops.Conv(dilations=[dilation] * rank, pads=[pad] * 2 * rank), x, w.astype(np.float32))
    graph.add_output(graph.add(ax.ReLU(), y))
    sizes = (
        [(2, 5, 6), (3, 41, 29), (2, 7, 23), (5, 6, 6), (2, 32, 17)]
        if rank == 2
        else [(2, 5), (3, 997), (2, 2), (2, 61)]
    )
    stream = [{"x": numbers.random((n, 48, *size), np.float32)} for n, *size in sizes]
    stream[2]["x"][0, :, 1] = 40  # which takes the detour
    check_stream(graph, stream)
    scheduler, detours = ax.Scheduler(graph), []
    scheduler.forward(stream[0])
    watched(scheduler, stream[1], lambda step, results: detours.extend(launch.detour for launch in step.launches))
    assert any(detours)
