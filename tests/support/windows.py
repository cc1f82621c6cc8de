"""Strategies for operators on images."""

import numpy as np
from hypothesis import strategies as st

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
