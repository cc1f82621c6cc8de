import math
from collections.abc import Sequence
from dataclasses import replace

from aidge_onnx.backends.backward import register_backward
from aidge_onnx.backends.reference.window import overlap_add, patches
from aidge_onnx.core.dtypes import Array
from aidge_onnx.ops.convolution import Conv, ConvTranspose, conv_transpose_window, conv_window


@register_backward(Conv, "reference")
def conv(
    op: Conv, dy: Array, x: Array, w: Array, bias: Array | None = None, *, wanted: Sequence[bool]
) -> tuple[Array | None, ...]:
    """Forward, each group is a product of matrices: y = filters @ columns."""
    window = conv_window(op, x.shape, w.shape)
    width, depth, area = len(w) // op.group, math.prod(w.shape[1:]), math.prod(window.output)
    grouped = dy.reshape(len(x), op.group, width, area)
    dx = dw = None
    if wanted[0]:
        d_columns = w.reshape(op.group, width, depth).mT @ grouped
        dx = overlap_add(d_columns.reshape(*x.shape[:2], *window.kernel, *window.output), window, x.shape[2:])
    if wanted[1]:
        columns = patches(x, window).reshape(len(x), op.group, depth, area)
        dw = (grouped @ columns.mT).sum(0).reshape(w.shape)
    return dx, dw, grouped.sum((0, 3)).ravel()


@register_backward(ConvTranspose, "reference")
def conv_transpose(op: ConvTranspose, dy: Array, x: Array, w: Array, bias: Array | None = None) -> tuple[Array, ...]:
    """It is the transpose of a convolution that takes `dy` to the shape of `x`."""
    window = replace(conv_transpose_window(op, x.shape, w.shape), output=x.shape[2:])
    width, depth, area = len(w) // op.group, math.prod(w.shape[1:]), math.prod(x.shape[2:])
    columns = patches(dy, window).reshape(len(x), op.group, depth, area)
    dx = w.reshape(op.group, width, depth) @ columns
    dw = (x.reshape(len(x), op.group, width, area) @ columns.mT).sum(0)
    return dx.reshape(x.shape), dw.reshape(w.shape), dy.sum((0, *range(2, dy.ndim)))
