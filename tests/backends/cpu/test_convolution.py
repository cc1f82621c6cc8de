import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx import ops
from aidge_onnx.backends.cpu.rules import winograd, winograd_tiles
from tests.support.guard_pages import needs_guard_pages, run_fenced
from tests.support.models import assert_same, one_node, run
from tests.support.native import steps


def layer(shape, filters, kernel, **attributes):
    """Conv, a residual and an activation."""
    random, graph = np.random.default_rng(0), ax.Graph()
    w = random.standard_normal((filters, shape[1], *kernel)) / (shape[1] * np.prod(kernel)) ** 0.5
    y = graph.add(
        ops.Conv(**attributes),
        graph.add_input("x", "float32", shape),
        np.float32(w),
        np.float32(random.random(filters)),
    )
    ax.infer_types(graph)
    graph.add_output(graph.add(ax.LeakyReLU(0.1), graph.add(ops.Add(), y, graph.add_input("r", "float32", y.shape))))
    return graph, {"x": random.standard_normal(shape, np.float32), "r": random.standard_normal(y.shape, np.float32)}


@pytest.fixture
def tilings(monkeypatch):
    chosen, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *arguments: chosen.append(arguments[-1]) or convolve(*arguments))
    return chosen


@pytest.mark.thorough
@needs_guard_pages
@pytest.mark.parametrize(
    ("shape", "filters", "kernel", "attributes"),
    [
        ((2, 70, 17, 22), 67, (3, 3), {"pads": (1, 0, 1, 2)}),
        ((1, 96, 21, 19), 96, (3, 3), {"dilations": (2, 3), "pads": (2, 3, 2, 3)}),
        ((1, 64, 14, 15), 80, (5, 5), {}),
        ((1, 128, 401), 128, (5,), {"dilations": (3,), "pads": (6, 6)}),
        ((1, 192, 3, 130), 192, (1, 7), {}),
    ],
)
def test_winograd_agrees_with_the_plain_sum(shape, filters, kernel, attributes, tilings, monkeypatch):
    monkeypatch.setattr(winograd, "direct_convolution", lambda *_: [])  # so a needless detour computes nothing
    monkeypatch.setattr(winograd_tiles, "_BAND_BYTES", 500_000)
    graph, feeds = layer(shape, filters, kernel, **attributes)
    for at_end in False, True:
        assert_same([*run_fenced(graph, feeds, at_end, threads=2).values()], run(graph, feeds), rtol=1e-5, atol=3e-5)
    assert tilings


@pytest.mark.thorough
@pytest.mark.parametrize("stray", [np.nan, np.inf, -1e20, 9999])
@pytest.mark.parametrize(
    ("shape", "kernel", "attributes", "place"),
    [
        ((1, 64, 24, 24), (3, 3), {}, (0, 5, 9, 9)),
        ((2, 64, 23, 21), (3, 3), {"pads": (1, 1, 1, 1)}, (1, slice(None), 22, 20)),
        ((1, 128, 401), (5,), {"dilations": (3,)}, (0, 127, 0)),
    ],
)
def test_winograd_does_not_spread_an_outlier(shape, kernel, attributes, place, stray, tilings):
    graph, feeds = layer(shape, shape[1], kernel, **attributes)
    scheduler, tame = ax.Scheduler(graph, threads=2), {name: x.copy() for name, x in feeds.items()}
    before = scheduler.forward(tame)
    feeds["x"][place] = stray
    (ours,), (expected,) = scheduler.forward(feeds).values(), run(graph, feeds)
    unread = expected == run(graph, tame)[0]
    assert tilings and 0.9 < unread.mean() < 1
    assert_same(ours[unread], expected[unread], rtol=1e-5, atol=1e-5)
    assert_same(ours, expected, rtol=1e-5, atol=1e-5 * abs(np.nan_to_num(stray, posinf=1, nan=1)))
    assert_same(scheduler.forward(tame), before)  # a result does not depend on the calls before it
    assert [step.backend for step in steps(graph, feeds)] == ["cpu"]


def convolutions(x, *filters):
    graph = ax.Graph()
    y = graph.add_input("x", "float32", x.shape)
    for w in filters:
        y = graph.add(ops.Conv(pads=(1, 1, 1, 1)), y, np.float32(w))
    graph.add_output(y)
    return graph, {"x": np.float32(x)}


def test_a_hole_stays_exactly_zero_through_several_layers(tilings):
    random = np.random.default_rng(0)
    x = random.random((1, 32, 40, 40))
    x[..., 9:22, 7:30] = 0
    model = convolutions(x, *random.standard_normal((3, 32, 32, 3, 3)) / 17)
    (ours,), (expected,) = run(*model, "cpu"), run(*model)
    assert len(tilings) == 3 and (expected == 0).any()
    assert_same(ours == 0, expected == 0)
    assert_same(ours, expected, atol=1e-5)


DESIGNED = {
    "counting": lambda w: np.ones_like(w),
    "whole numbers": lambda w: np.rint(w * 40) / 8,
    "one channel each": lambda w: w * np.eye(32)[:, :, None, None],
    "causal": lambda w: w * (np.arange(9) != 8).reshape(3, 3),
    "one filter that picks": lambda w: np.concatenate([w[1:], [np.eye(32 * 9)[4].reshape(32, 3, 3) / 3]]),
    "one zero": lambda w: w * (np.arange(w.size).reshape(w.shape) != 77),
    "a channel that some ignore": lambda w: w * (np.add.outer(np.arange(32), np.arange(32)) > 9)[:, :, None, None],
    "one huge weight": lambda w: np.where(np.arange(w.size).reshape(w.shape) == 0, 1e6, w),
}


@pytest.mark.parametrize("design", DESIGNED)
def test_designed_filters_are_summed_directly(design, tilings):
    random = np.random.default_rng(0)
    x, w = random.integers(0, 2, (1, 32, 40, 40)), random.standard_normal((32, 32, 3, 3))
    ax.Scheduler(convolutions(x, w)[0]).memory_plan()
    assert len(tilings) == 1
    model = convolutions(x, DESIGNED[design](w))
    (ours,), (expected,) = run(*model, "cpu"), run(*model)
    assert len(tilings) == 1
    assert_same(ours == 0, expected == 0)


def test_winograd_needs_little_memory_besides_its_input_and_output(tilings):
    x = np.broadcast_to(np.float32(0), (1, 16, 2160, 3840))
    graph, _ = convolutions(x, np.random.default_rng(0).standard_normal((16, 16, 3, 3)))
    assert ax.Scheduler(graph).memory_plan().peak_bytes < 2.3 * x.nbytes
    assert tilings


@pytest.mark.parametrize("constants", [(), (1,)])
@pytest.mark.parametrize("stray", [np.inf, np.nan])
def test_a_transposed_convolution_reads_a_weight_only_where_it_applies(stray, constants, backend):
    model = one_node("ConvTranspose", [np.float32([[[1, 2]]]), np.float32([[[stray, 1, 3]]])], constants=constants)
    assert_same(run(*model, backend), [np.float32([[[stray, stray, 5, 6]]])])


@pytest.mark.parametrize(
    ("shape", "filters", "kernel", "attributes"),
    [
        ((1, 3, 40, 45), 24, (7, 7), {"strides": (2, 2)}),
        ((1, 8, 9, 70), 1, (3, 9), {}),
        ((1, 1, 1000), 1, (64,), {"strides": (2,)}),
        ((1, 700, 5, 5), 300, (1, 1), {}),
        ((2, 5, 4, 6, 7), 9, (2, 3, 2), {"pads": (1, 1, 0, 0, 1, 1)}),
    ],
)
def test_a_layer_is_one_step(shape, filters, kernel, attributes, target):
    graph, feeds = layer(shape, filters, kernel, **attributes)
    assert_same(run(graph, feeds, "cpu", threads=2), run(graph, feeds), rtol=1e-5, atol=1e-5)
    assert [step.kernel for step in steps(graph, feeds)] == ["Conv+Add+LeakyRelu"]


def test_integer_sums_stay_exact_beyond_float32():
    graph = ax.Graph()
    graph.add_output(
        graph.add(ops.MatMulInteger(), graph.add_input("x", "uint8", [3, 1001]), np.full((1001, 9), 127, np.int8))
    )
    assert_same(
        run(graph, {"x": np.full((3, 1001), 255, np.uint8)}, "cpu")[0], np.full((3, 9), 1001 * 127 * 255, np.int32)
    )
