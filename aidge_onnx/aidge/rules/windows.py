"""Convolutions and pools. Aidge's have no padding, and no groups but one for each channel."""

import math
from collections.abc import Sequence

import numpy as np

from aidge_onnx import ops
from aidge_onnx.aidge.lowering import Lowering, dims, rule
from aidge_onnx.aidge.rules.movement import reshaped
from aidge_onnx.aidge.spellings import is_mistaken
from aidge_onnx.core.dtypes import FLOAT32, FLOATS, INT64
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.convolution import conv_transpose_window, conv_window
from aidge_onnx.ops.pooling import average_counts, pool_window
from aidge_onnx.ops.window import Window
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.transforms.opsets.rewrites import dtype_of


def _padded(b: Lowering, x: Value | None, before: Sequence[int], after: Sequence[int], fill: float = 0) -> Value:
    pads = [0, 0, *before, 0, 0, *after]
    return x if x and not any(pads) else b(ops.Pad(), x, pads, np.array(fill, dtype_of(x)))


def _by_groups(b: Lowering, op: ops.Conv | ops.ConvTranspose, inputs: Sequence[Value | None]) -> Value:
    def parts(value: Value | None, axis: int) -> Sequence[Value | None]:
        if value is None:
            return [None] * op.group
        return b.several(ops.Split(axis, num_outputs=op.group), [value], [True] * op.group)

    groups = zip(*map(parts, inputs, (1, 0, 0)), strict=False)
    return b(ops.Concat(1), *(b(op.replace(group=1), *group) for group in groups))


@rule(ops.Conv)
def conv(op: ops.Conv, node: Node, b: Lowering) -> Value:
    x, w, bias = operands(node.inputs, 3)
    window, (channels, depth, *_) = conv_window(op, dims(x), dims(w)), dims(w)
    x = _padded(b, x, window.before, window.after)
    op = ops.Conv(window.kernel, window.strides, None, window.dilations, op.group)
    if op.group > 1 and (depth > 1 or is_mistaken(op) or len(window.kernel) > 2):
        return _by_groups(b, op, [x, w, bias])
    if is_mistaken(op):
        deep = ops.Conv(None, (*window.strides, 1), None, (*window.dilations, 1))
        y = b(deep, reshaped(b, x, (*dims(x), 1)), reshaped(b, w, (*dims(w), 1)), bias)
        return reshaped(b, y, dims(node.outputs[0]))
    if 1 < op.group < channels:
        x = b(ops.Gather(1), x, np.arange(op.group, dtype=INT64).repeat(channels // op.group))
        op = op.replace(group=channels)
    if len(window.kernel) > 2:  # without a bias, its kernel adds to the result of the call before
        bias = bias or b.constant(np.zeros(channels), dtype_of(x))
    return b.native(op, x, w, bias)


@rule(ops.ConvTranspose)
def conv_transpose(op: ops.ConvTranspose, node: Node, b: Lowering) -> Value:
    x, w, bias = operands(node.inputs, 3)
    window = conv_transpose_window(op, dims(x), dims(w))
    whole = ops.ConvTranspose(window.kernel, window.strides, None, window.dilations, op.group)
    axes = zip(window.reach(dims(x)[2:]), window.before, window.output, strict=True)
    before, after = [-head for head in window.before], [head + size - reach for reach, head, size in axes]
    grows = max(*before, *after) > 0
    # Without a bias, its kernel adds to the result of the call before.
    inner = bias if bias and not grows else b.constant(np.zeros(dims(w)[1] * op.group), dtype_of(x))
    y = _by_groups(b, whole, [x, w, inner]) if op.group > 1 else b.native(whole, x, w, inner)
    y = _padded(b, y, before, after)
    return b(ops.Add(), y, reshaped(b, bias, [-1] + [1] * len(before))) if bias and grows else y


def _pooled(b: Lowering, op: ops.MaxPool | ops.AveragePool, x: Value | None, window: Window, fill: float) -> Value:
    """Padding takes the place of `ceil_mode` too."""
    axes = zip(window.reach(window.output), window.before, dims(x)[2:], strict=True)
    x = _padded(b, x, window.before, [max(reach - head - size, 0) for reach, head, size in axes], fill)
    return b.native(type(op)(window.kernel, window.strides, None, window.dilations), x)


@rule(ops.MaxPool)
def max_pool(op: ops.MaxPool, node: Node, b: Lowering) -> Value:
    (x,) = node.inputs
    if any(node.outputs[1:]):
        raise Inexpressible("Aidge has no exact form for its indices")
    real = x if dtype_of(x) in FLOATS else b.cast(x, FLOAT32)  # its only integers have 8 bits
    return b.cast(_pooled(b, op, real, pool_window(op, dims(x)), -np.inf), dtype_of(x))


@rule(ops.AveragePool)
def average_pool(op: ops.AveragePool, node: Node, b: Lowering) -> Value:
    (x,) = node.inputs
    y = _pooled(b, op, x, pool_window(op, dims(x)), 0)
    shares = average_counts(op, dims(x)) / math.prod(op.kernel_shape)
    return y if (shares == 1).all() else b(ops.Div(), y, shares.astype(dtype_of(x)))


@rule(ops.GlobalMaxPool, ops.GlobalAveragePool)
def global_pool(op: ops.GlobalMaxPool | ops.GlobalAveragePool, node: Node, b: Lowering) -> Value:
    (x,) = node.inputs
    if len(dims(x)) < 3:
        raise Inexpressible("its input has no spatial axis")
    return b(ops.ReduceMax(), x, list(range(2, len(dims(x))))) if isinstance(op, ops.GlobalMaxPool) else b.native(op, x)
