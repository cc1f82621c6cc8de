"""Strategies and checks for the operators of neural networks."""

import numpy as np
import pytest
from hypothesis import strategies as st

import aidge_onnx as ax
from tests.support.models import assert_same, one_node, run, run_ort

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def integers(count, low, high):
    return st.lists(st.integers(low, high), min_size=count, max_size=count)


@st.composite
def windows(draw, *, dilate=True, auto_pad=True):
    """Spatial sizes, and the attributes of a window that fits them, with pads below the kernel's size."""
    rank = draw(st.integers(1, 3))
    kernel, strides = draw(integers(rank, 1, 4)), draw(integers(rank, 1, 3))
    attributes = {"kernel_shape": kernel, "strides": strides}
    padding = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])) if auto_pad else "NOTSET"
    if padding == "NOTSET":
        attributes["pads"] = [draw(st.integers(0, k - 1)) for k in kernel * 2]
    else:
        attributes["auto_pad"] = padding
    if padding.startswith("SAME"):  # where onnxruntime keeps to the specification
        attributes["strides"] = list(map(min, strides, kernel))
    elif dilate:
        attributes["dilations"] = draw(integers(rank, 1, 2))
    extents = [(k - 1) * d + 1 for k, d in zip(kernel, attributes.get("dilations", [1] * rank), strict=True)]
    return [extent + draw(st.integers(0, 6)) for extent in extents], attributes


def counting(*shape):
    """1, 2, 3 and so on."""
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def floats(values):
    return np.array(values, np.float32)


def fixed_node(op_type, inputs, opset=21, **attributes):
    """A model of one node, all of whose inputs but the first are weights, and its feeds."""
    return one_node(op_type, inputs, opset, constants=range(1, len(inputs)), **attributes)


def assert_planned_like_ort(model, feeds, backend, rtol=1e-4, atol=1e-5):
    """The results are onnxruntime's, and their shapes were known on loading."""
    graph, expected = ax.load_onnx(model), run_ort(model, feeds)
    assert [value.shape for value in graph.outputs] == [y.shape for y in expected]
    assert_same(run(graph, feeds, backend), expected, rtol, atol)


def assert_refused(model, feeds, backend, cause):
    with pytest.raises(ax.AidgeError, match=cause) as caught:
        run(model, feeds, backend)
    assert "'node'" in str(caught.value)
