"""Element-wise operators, and dtypes that an operator did not take yet."""

from functools import reduce

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import BOOL, FLOAT32, FLOATS, HALVES, INT32, INTEGERS, DType
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.arithmetic import Binary
from aidge_onnx.ops.axes import operands
from aidge_onnx.transforms.rules import Builder, Results, dtype_of, rewrite, shape_of

_NARROW = {dtype for dtype in INTEGERS if dtype.itemsize <= 2}


@rewrite(*Binary.__subclasses__(), ops.Equal, ops.Less, ops.Greater, ops.And, ops.Or, ops.Xor)
def broadcast_at_an_axis(node: Node, b: Builder) -> Results | None:
    assert isinstance(node.op, Binary)
    if node.op.axis is None:
        return None
    x, y = node.inputs
    rank, own = len(shape_of(x)), len(shape_of(y))
    missing = list(range(own, rank - node.op.axis % max(rank, 1))) if own else []
    return b.again(node, [x, b(ops.Unsqueeze(), y, missing) if missing else y], axis=None)


@rewrite(ops.Sum)
def pairwise_sum(node: Node, b: Builder) -> Value | None:
    return reduce(lambda total, x: b(ops.Add(), total, x), node.inputs)


@rewrite(ops.Pow)
def exponent_like_base(node: Node, b: Builder) -> Results | None:
    x, exponent = node.inputs
    dtype, data = dtype_of(x), b.data(exponent)
    if dtype not in FLOATS or dtype_of(exponent) == dtype:
        return None
    with np.errstate(all="ignore"):
        if data is not None and np.array_equal(data.astype(dtype), data):
            return b.again(node, [x, data.astype(dtype)])
    wide = [b.cast(value, np.dtype("float64")) for value in node.inputs]
    return [b.cast(b(node.op, *wide), dtype)]


def _in_wider(node: Node, b: Builder, wide: DType, inputs: int | None = None) -> Results:
    """The node on its first `inputs` cast to `wide`, with the first result cast back unless it has its own dtype."""
    widened = [value and b.cast(value, wide) for value in node.inputs[:inputs]]
    first, *rest = b.several(node.op, [*widened, *node.inputs[len(widened) :]], node.outputs)
    return [first and b.cast(first, dtype_of(node.outputs[0])), *rest]


@rewrite(ops.Add, ops.Sub, ops.Mul, ops.Div)
def narrow_arithmetic(node: Node, b: Builder) -> Results | None:
    """The cast back wraps around as the arithmetic does."""
    return _in_wider(node, b, INT32) if dtype_of(node.inputs[0]) in _NARROW else None


@rewrite(ops.ReLU, ops.Clip, ops.Max, ops.Min, ops.Equal, ops.Less, ops.Greater, ops.IsInf, ops.IsNaN)
def narrow_selection(node: Node, b: Builder) -> Results | None:
    return _in_wider(node, b, FLOAT32) if dtype_of(node.inputs[0]) in _NARROW | HALVES else None


@rewrite(ops.MaxPool, ops.TopK)
def narrow_search(node: Node, b: Builder) -> Results | None:
    return _in_wider(node, b, FLOAT32, 1) if dtype_of(node.inputs[0]) in _NARROW else None


@rewrite(ops.Pad)
def pad_booleans(node: Node, b: Builder) -> Value | None:
    x, pads, fill, axes = operands(node.inputs, 4)
    if dtype_of(x) not in _NARROW | {BOOL}:
        return None
    return b.cast(b(node.op, b.cast(x, FLOAT32), pads, fill and b.cast(fill, FLOAT32), axes), dtype_of(x))


@rewrite(ops.ReduceMax, ops.ReduceMin)
def any_and_all(node: Node, b: Builder) -> Value | None:
    x, axes = operands(node.inputs, 2)
    return b(ops.Greater(), b(node.op, b.cast(x, FLOAT32), axes), 0) if dtype_of(x) == BOOL else None


@rewrite(ops.ReLU)
def integer_relu(node: Node, b: Builder) -> Value:
    return b(ops.Max(), node.inputs[0], 0)


@rewrite(ops.Clip)
def clip_by_max_and_min(node: Node, b: Builder) -> Value:
    x, low, high = operands(node.inputs, 3)
    if dtype_of(x) in FLOATS:
        largest = float(np.finfo(dtype_of(x)).max) if dtype_of(x).kind == "f" else np.inf
        return b(ops.Min(), b(ops.Max(), x, low or -largest), high or largest)
    x = b(ops.Max(), x, low) if low else x
    return b(ops.Min(), x, high) if high else b(ops.Identity(), x)


@rewrite(ops.Max, ops.Min)
def integer_extremes(node: Node, b: Builder) -> Value | None:
    beats = ops.Greater() if isinstance(node.op, ops.Max) else ops.Less()
    if dtype_of(node.inputs[0]) not in INTEGERS:
        return None
    return reduce(lambda best, x: b(ops.Where(), b(beats, x, best), x, best), node.inputs)


@rewrite(ops.Expm1)
def expm1(node: Node, b: Builder) -> Value:
    """Near 0 it is 2t / (1 - t), where t is tanh(x / 2)."""
    (x,) = node.inputs
    t = b(ops.Tanh(), b(ops.Mul(), x, 0.5))
    near = b(ops.Div(), b(ops.Add(), t, t), b(ops.Sub(), 1, t))
    return b(ops.Where(), b(ops.Less(), b(ops.Abs(), x), 1), near, b(ops.Sub(), b(ops.Exp(), x), 1))


@rewrite(ops.Log1p)
def log1p(node: Node, b: Builder) -> Value:
    """Near 0, a factor of x / ((1 + x) - 1) undoes the rounding of 1 + x."""
    (x,) = node.inputs
    total = b(ops.Add(), x, 1)
    logarithm = b(ops.Log(), total)
    mended = b(ops.Mul(), logarithm, b(ops.Div(), x, b(ops.Sub(), total, 1)))
    near = b(ops.Where(), b(ops.Equal(), total, 1), x, mended)
    return b(ops.Where(), b(ops.Less(), b(ops.Abs(), x), 0.5), near, logarithm)
