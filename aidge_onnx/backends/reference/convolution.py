import math

import numpy as np

from aidge_onnx.backends.reference.operands import expect_shape
from aidge_onnx.backends.reference.resize import sample
from aidge_onnx.backends.reference.window import overlap_add, patches
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOATS, NUMBERS, Array
from aidge_onnx.core.limits import check_size
from aidge_onnx.ops.convolution import Col2Im, Conv, ConvTranspose, DeformConv, conv_transpose_window, conv_window
from aidge_onnx.ops.window import Window, sliding_window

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


@register_forward(DeformConv, "reference", FLOATS)
def deform_conv(
    op: DeformConv, x: Array, w: Array, offset: Array, bias: Array | None = None, mask: Array | None = None
) -> Array:
    window, groups = conv_window(op, x.shape, w.shape), op.offset_group
    rank, taps, area = x.ndim - 2, math.prod(window.kernel), math.prod(window.output)
    if groups < 1 or x.shape[1] % groups:
        raise ValueError(f"offset_group={groups} does not divide {x.shape[1]} channels")
    expect_shape("offset", offset, (len(x), groups * taps * rank, *window.output))
    expect_shape("mask", mask, (len(x), groups * taps, *window.output))
    # The channels of one offset group are sampled together, as an image of their own.
    images = x.reshape(len(x) * groups, x.shape[1] // groups, *x.shape[2:])
    offset = offset.reshape(len(images), taps, rank, area)
    tap, position = (np.indices(sizes, x.dtype).reshape(rank, -1) for sizes in (window.kernel, window.output))
    coordinates = [
        tap[i, :, None] * window.dilations[i] + position[i] * window.strides[i] - window.before[i] + offset[:, :, i]
        for i in range(rank)
    ]
    columns = sample(images, coordinates)
    if mask is not None:
        columns = columns * mask.reshape(len(images), 1, taps, area)
    depth = math.prod(w.shape[1:])
    y = w.reshape(op.group, len(w) // op.group, depth) @ columns.reshape(len(x), op.group, depth, area)
    return add_bias(y.reshape(len(x), len(w), *window.output), bias)


@register_forward(Col2Im, "reference", NUMBERS)
def col2im(op: Col2Im, x: Array, image_shape: Array, block_shape: Array) -> Array:
    sizes = tuple(image_shape.tolist())
    window = sliding_window(op, sizes, block_shape.tolist())
    channels = x.shape[1] // math.prod(window.kernel)
    expect_shape("input", x, (len(x), channels * math.prod(window.kernel), math.prod(window.output)))
    return overlap_add(x.reshape(len(x), channels, *window.kernel, *window.output), window, sizes)


def add_bias(y: Array, bias: Array | None) -> Array:
    """Add to each channel of `y`, in place."""
    expect_shape("bias", bias, y.shape[1:2])
    if bias is not None:
        y += bias.reshape(-1, *[1] * (y.ndim - 2))
    return y
