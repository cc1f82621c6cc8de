import math

import numpy as np

from aidge_onnx.backends.reference.window import overlap_add, patches
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOATS, Array
from aidge_onnx.core.limits import check_size
from aidge_onnx.ops.convolution import Conv, ConvTranspose, conv_transpose_window, conv_window
from aidge_onnx.ops.window import Window

_BAND_BYTES = 8 << 20


@register_forward(Conv, "reference", FLOATS)
def conv(op: Conv, x: Array, w: Array, bias: Array | None = None) -> Array:
    return add_bias(convolve(x, w, conv_window(op, x.shape, w.shape), op.group), bias)


def convolve(x: Array, w: Array, window: Window, group: int) -> Array:
    """Each group's filters times its patches. Patches repeat the input, so they are copied a band of rows at a time."""
    depth, row = math.prod(w.shape[1:]), math.prod(window.output[1:])
    filters = w.reshape(group, len(w) // group, depth)
    views = patches(x, window)
    y = np.empty((len(x), group, len(w) // group, window.output[0] * row), x.dtype)
    rows = max(1, _BAND_BYTES // max(1, len(x) * group * depth * row * x.itemsize))
    for top in range(0, window.output[0], rows):
        band = views[(*[slice(None)] * x.ndim, slice(top, top + rows))]
        check_size(band.shape, band.itemsize)
        columns = np.ascontiguousarray(band).reshape(len(x), group, depth, band.shape[x.ndim] * row)
        np.matmul(filters, columns, out=y[..., top * row : (top + rows) * row])
    return y.reshape(len(x), len(w), *window.output)


@register_forward(ConvTranspose, "reference", FLOATS)
def conv_transpose(op: ConvTranspose, x: Array, w: Array, bias: Array | None = None) -> Array:
    window = conv_transpose_window(op, x.shape, w.shape)
    check_size(shape := (len(x), op.group * w.shape[1], *window.kernel, *x.shape[2:]), x.itemsize)
    filters = w.reshape(op.group, len(w) // op.group, math.prod(w.shape[1:]))
    columns = filters.mT @ x.reshape(len(x), op.group, len(w) // op.group, math.prod(x.shape[2:]))
    return add_bias(overlap_add(columns.reshape(shape), window, window.output), bias)


def add_bias(y: Array, bias: Array | None) -> Array:
    """Add to each channel of `y`, in place."""
    if bias is not None:
        if bias.shape != y.shape[1:2]:
            raise ValueError(f"its bias must have the shape [{y.shape[1]}], not {list(bias.shape)}")
        y += bias.reshape(-1, *[1] * (y.ndim - 2))
    return y
