"""Winograd's convolution of codes gives the very sums of the plain one."""

import math
from dataclasses import replace

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.backends.cpu import compiler
from aidge_onnx.backends.cpu.native.target import current
from aidge_onnx.backends.cpu.rules import winograd_integers, winograd_tiles
from aidge_onnx.backends.cpu.rules.words import WordFormat
from tests.support.guard_pages import fencing, needs_guard_pages
from tests.support.models import assert_same, parse, run

pytestmark = needs_guard_pages
thorough = pytest.mark.thorough


@pytest.fixture(autouse=True)
def points(monkeypatch):
    """Of each tile that is used, where even the smallest layer is thought to gain."""
    target, chosen, convolve = replace(current(), has_dot=False, has_amx=False), [], winograd_integers.convolve
    monkeypatch.setattr(compiler, "current", lambda: target)
    monkeypatch.setattr(WordFormat, "of", lambda _: WordFormat(np.dtype("int16"), np.dtype("int8"), 2))
    monkeypatch.setattr(winograd_integers, "_PRODUCTS_PER_LANE", 1e-3)
    monkeypatch.setattr(winograd_tiles, "_BAND_BYTES", 50_000)

    def noted(*arguments):
        chosen.append(math.prod(t.points for t in arguments[-1]))
        return convolve(*arguments)

    monkeypatch.setattr(winograd_integers, "convolve", noted)
    return chosen


def codes(random, dtype, shape):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def assert_exact(shape, images, zero, w, w_zero, **attributes):
    graph = ax.Graph()
    inputs = graph.add_input("x", zero.dtype, shape), w, graph.add_input("zero", zero.dtype, []), w_zero
    graph.add_output(graph.add(ax.ops.ConvInteger(**attributes), *inputs))
    stream = [{"x": x, "zero": np.asarray(zero)} for x in images]
    expected = list(map(ax.Scheduler(graph, "reference").forward, stream))
    for at_end in False, True:
        with fencing(at_end) as fence:
            scheduler = ax.Scheduler(graph, threads=1 + at_end)
            assert_same([scheduler.forward(fence(feeds)) for feeds in stream], expected)


@pytest.mark.parametrize(
    ("shape", "kernel", "dtype", "attributes"),
    [
        ((2, 18, 11, 14), (3, 3), np.uint8, {"pads": (1, 0, 1, 2)}),
        pytest.param((1, 16, 13, 12), (3, 2), np.int8, {"dilations": (2, 3), "pads": (2, 3, 2, 3)}, marks=thorough),
        pytest.param((1, 20, 41), (5,), np.int8, {"dilations": (3,), "pads": (6, 6)}, marks=thorough),
        pytest.param((1, 16, 2, 9, 10), (1, 3, 3), np.uint8, {}, marks=thorough),
        pytest.param((1, 16, 3, 30), (1, 4), np.uint8, {}, marks=thorough),
    ],
)
def test_any_window_and_zero_points(shape, kernel, dtype, attributes, points):
    random = np.random.default_rng(0)
    x, w = codes(random, dtype, shape), codes(random, dtype, (19, shape[1], *kernel))
    assert_exact(shape, [x], x.flat[0], w, codes(random, dtype, 19), **attributes)
    assert points


@thorough
def test_images_of_any_size(points):
    random = np.random.default_rng(0)
    images = [codes(random, np.uint8, (1, 16, *sides)) for sides in ((12, 16), (17, 11), (1, 2), (23, 29))]
    w = codes(random, np.int8, (16, 16, 3, 3))
    assert_exact([1, 16, "h", "w"], images, np.uint8(9), w, np.int8(0), pads=[1] * 4)
    assert len(points) > 2


@pytest.mark.parametrize(
    ("inputs", "side", "most_points"),
    [(58, 3, 24), *(pytest.param(*case, marks=thorough) for case in [(56, 3, 36), (240, 3, 16), (16, 5, 0)])],
)
def test_tiles_are_no_larger_than_the_extreme_codes_allow(inputs, side, most_points, points):
    signs = np.array([1, 1, 0, 0, 1, 1] * 2, np.uint8)  # those under which an evaluated tile grows most
    patterns = np.ones((12, 12), np.uint8), signs[:, None] == signs
    images = [np.broadcast_to(np.uint8(255) * x, (1, inputs, 12, 12)).copy() for x in patterns]
    w = np.zeros((16, inputs, side, side), np.uint8)
    assert_exact(images[0].shape, images, np.uint8(0), w, np.uint8(255), pads=[1] * 4)
    assert max(points, default=0) == most_points


def test_a_normalisation_after_it_takes_no_scratch_that_is_used_again(points):
    text = """g (uint8[8, 16, 8, 4] x) => (float[8, 16, 8, 4] y) {
        sums = ConvInteger<pads = [1, 1, 1, 1]>(x, w)
        reals = Cast<to = 1>(sums)
        y = LayerNormalization<axis = 1>(reals, scale)
    }"""
    random = np.random.default_rng(0)
    model = parse(text, w=codes(random, np.int8, (16, 16, 3, 3)), scale=np.ones((16, 8, 4), np.float32))
    feeds = {"x": codes(random, np.uint8, (8, 16, 8, 4))}
    assert_same(run(model, feeds, "cpu"), run(model, feeds), atol=1e-5)
    assert points
