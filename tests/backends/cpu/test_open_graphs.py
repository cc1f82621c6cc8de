"""Programs at other sizes than they were compiled with, against the reference kernels and against guard pages."""

import zlib

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.runtime.scheduler import watched
from tests.support.guard_pages import check_stream, needs_guard_pages
from tests.support.models import assert_same
from tests.support.open_graphs import OpenGraph

pytestmark = needs_guard_pages


@pytest.mark.parametrize("number", [0, *(pytest.param(n, marks=pytest.mark.thorough) for n in range(1, 5))])
def test_random_graph_over_a_stream_of_sizes(number, target):
    drawn = OpenGraph(seed=zlib.crc32(target.encode()) + number)
    check_stream(drawn.graph, list(drawn.stream(8)))


@pytest.mark.thorough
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


def check_generated(graph, stream):
    """The tables that generated code makes at each size must be those that NumPy makes."""
    scheduler, reference, backends = ax.Scheduler(graph), ax.Scheduler(graph, "reference"), set()
    for feeds in stream:
        assert_same(scheduler.forward(feeds), reference.forward(feeds), rtol=1e-6, atol=1e-6)
    watched(scheduler, stream[-1], lambda step, results: backends.add(step.backend))
    assert backends == {"cpu"}


@pytest.mark.thorough
@pytest.mark.parametrize(
    "coordinates",
    ["asymmetric", "align_corners", "tf_half_pixel_for_nn", "half_pixel_symmetric", "pytorch_half_pixel", "half_pixel"],
)
def test_resize_finds_its_coordinates_at_each_size(coordinates):
    graph, numbers = ax.Graph(), np.random.default_rng(0)
    x, size = graph.add_input("x", "float32", ["n"]), graph.add(ax.ops.Shape(), graph.add_input("like", "bool", ["m"]))
    manners = [{"nearest_mode": mode} for mode in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")]
    for fields in *manners, {"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": True}:
        op = ax.ops.Resize(coordinate_transformation_mode=coordinates, **fields)
        graph.add_output(graph.add(op, x, None, None, size))
        graph.add_output(graph.add(op, x, None, np.float32([0.7])))
    sizes = [(5, 9), (40, 7), (2, 1), (3001, 1000), *numbers.integers(3, 100, (60, 2)), (31, 93)]
    check_generated(graph, [{"x": numbers.random(n, np.float32), "like": np.ones(m, bool)} for n, m in sizes])


@pytest.mark.parametrize("count_include_pad", [False, True])
def test_average_pool_counts_its_taps_at_each_size(count_include_pad):
    graph, numbers = ax.Graph(), np.random.default_rng(0)
    x, fields = graph.add_input("x", "float32", [1, 2, "h", "w"]), {"count_include_pad": count_include_pad}
    for placing in (
        {"pads": (2, 0, 1, 1), "strides": (2, 1), "ceil_mode": True},
        {"pads": (1, 1, 2, 0), "dilations": (2, 3), "strides": (3, 2), "ceil_mode": True},
        {"auto_pad": "SAME_LOWER", "strides": (2, 3)},
    ):
        graph.add_output(graph.add(ax.ops.AveragePool(kernel_shape=(3, 2), **fields, **placing), x))
    check_generated(graph, [{"x": numbers.random((1, 2, h, 40 - h), np.float32)} for h in range(12, 30)])
