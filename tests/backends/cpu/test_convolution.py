import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx import ops
from aidge_onnx.backends.cpu.rules import winograd
from tests.support.models import assert_same, run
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
    monkeypatch.setattr(winograd, "_BAND_BYTES", 500_000)
    graph, feeds = layer(shape, filters, kernel, **attributes)
    assert_same(run(graph, feeds, "cpu", threads=2), run(graph, feeds), rtol=1e-5, atol=3e-5)
    assert tilings


@pytest.mark.parametrize("stray", [np.nan, np.inf])
def test_winograd_does_not_spread_what_is_not_finite(stray, tilings):
    graph, feeds = layer((1, 64, 24, 24), 64, (3, 3))
    feeds["x"][0, 5, 9, 9] = stray
    (ours,) = run(graph, feeds, "cpu")
    assert tilings
    assert (~np.isfinite(ours)).sum() == 64 * 3 * 3
    assert_same(ours, run(graph, feeds)[0], rtol=1e-5, atol=3e-5)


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
