"""Element-wise operators, and dtypes that an operator did not take yet."""

from functools import reduce

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import BFLOAT16, FLOAT32, FLOATS, HALVES, INT32, INT64, INTEGERS, DType
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.elementwise import Binary
from aidge_onnx.transforms.opsets.rewrites import Draft, Results, dtype_of, rewrite, shape_of

NARROW = {dtype for dtype in INTEGERS if dtype.itemsize <= 2}


@rewrite(*Binary.__subclasses__(), ops.Equal, ops.Less, ops.Greater, ops.And, ops.Or, ops.Xor)
def broadcast_at_an_axis(op: Binary, node: Node, b: Draft) -> Results | None:
    if op.axis is None:
        return None
    x, y = node.inputs
    rank, own = len(shape_of(x)), len(shape_of(y))
    missing = list(range(own, rank - op.axis % max(rank, 1))) if own else []
    return b.again(node, [x, b(ops.Unsqueeze(), y, missing) if missing else y], axis=None)


@rewrite(ops.Sum)
def pairwise_sum(op: ops.Sum, node: Node, b: Draft) -> Value | None:
    return reduce(lambda total, x: b(ops.Add(), total, x), node.inputs)


@rewrite(ops.Pow)
def exponent_like_base(op: ops.Pow, node: Node, b: Draft) -> Results | None:
    x, exponent = node.inputs
    dtype, data = dtype_of(x), b.data(exponent)
    if dtype not in FLOATS or dtype_of(exponent) == dtype:
        return None
    with np.errstate(all="ignore"):
        if data is not None and np.array_equal(data.astype(dtype), data):
            return b.again(node, [x, data.astype(dtype)])
    wide = [b.cast(value, np.dtype("float64")) for value in node.inputs]
    return [b.cast(b(op, *wide), dtype)]


def in_wider(node: Node, b: Draft, wide: DType, inputs: int | None = None) -> Results:
    """The node on its first `inputs` cast to `wide`, with the first result cast back unless it has its own dtype."""
    widened = [value and b.cast(value, wide) for value in node.inputs[:inputs]]
    first, *rest = b.several(node.op, [*widened, *node.inputs[len(widened) :]], node.outputs)
    return [first and b.cast(first, dtype_of(node.outputs[0])), *rest]


@rewrite(ops.Add, ops.Sub, ops.Mul, ops.Div)
def narrow_arithmetic(op: Operator, node: Node, b: Draft) -> Results | None:
    """The cast back wraps around as the arithmetic does."""
    return in_wider(node, b, INT32) if dtype_of(node.inputs[0]) in NARROW else None


@rewrite(ops.ReLU, ops.Clip, ops.Max, ops.Min, ops.Equal, ops.Less, ops.Greater, ops.IsInf, ops.IsNaN)
def narrow_selection(op: Operator, node: Node, b: Draft) -> Results | None:
    return in_wider(node, b, FLOAT32) if dtype_of(node.inputs[0]) in NARROW | HALVES else None


@rewrite(ops.ReLU)
def integer_relu(op: ops.ReLU, node: Node, b: Draft) -> Value:
    return b(ops.Max(), node.inputs[0], 0)


@rewrite(ops.Clip)
def clip_by_max_and_min(op: ops.Clip, node: Node, b: Draft) -> Value:
    x, low, high = operands(node.inputs, 3)
    if dtype_of(x) in FLOATS:
        largest = float(np.finfo(dtype_of(x)).max) if dtype_of(x).kind == "f" else np.inf
        return b(ops.Min(), b(ops.Max(), x, low or -largest), high or largest)
    x = b(ops.Max(), x, low) if low else x
    return b(ops.Min(), x, high) if high else b(ops.Identity(), x)


@rewrite(ops.Max, ops.Min)
def integer_extremes(op: Operator, node: Node, b: Draft) -> Value | None:
    beats = ops.Greater() if isinstance(op, ops.Max) else ops.Less()
    if dtype_of(node.inputs[0]) not in {INT32, INT64}:
        return None
    return reduce(lambda best, x: b(ops.Where(), b(beats, x, best), x, best), node.inputs)


@rewrite(ops.Mish, ops.Celu)
def by_older_activations(op: ops.Mish | ops.Celu, node: Node, b: Draft) -> Value | None:
    """ONNX's own bodies for these take a dozen nodes."""
    (x,) = node.inputs
    if isinstance(op, ops.Mish):
        return b(ops.Mul(), x, b(ops.Tanh(), b(ops.Softplus(), x))) if dtype_of(x) != BFLOAT16 else None
    return (
        b(ops.Mul(), b(ops.Elu(), b(ops.Div(), x, op.alpha)), op.alpha)
        if op.alpha > 0 and dtype_of(x) != BFLOAT16
        else None
    )


@rewrite(ops.Expm1)
def expm1(op: ops.Expm1, node: Node, b: Draft) -> Value:
    """Near 0 it is 2t / (1 - t), where t is tanh(x / 2)."""
    (x,) = node.inputs
    t = b(ops.Tanh(), b(ops.Mul(), x, 0.5))
    near = b(ops.Div(), b(ops.Add(), t, t), b(ops.Sub(), 1, t))
    return b(ops.Where(), b(ops.Less(), b(ops.Abs(), x), 1), near, b(ops.Sub(), b(ops.Exp(), x), 1))


@rewrite(ops.Log1p)
def log1p(op: ops.Log1p, node: Node, b: Draft) -> Value:
    """Near 0, a factor of x / ((1 + x) - 1) undoes the rounding of 1 + x."""
    (x,) = node.inputs
    total = b(ops.Add(), x, 1)
    logarithm = b(ops.Log(), total)
    mended = b(ops.Mul(), logarithm, b(ops.Div(), x, b(ops.Sub(), total, 1)))
    near = b(ops.Where(), b(ops.Equal(), total, 1), x, mended)
    return b(ops.Where(), b(ops.Less(), b(ops.Abs(), x), 0.5), near, logarithm)


@rewrite(ops.Dropout)
def dropout_that_drops_nothing(op: ops.Dropout, node: Node, b: Draft) -> Results | None:
    (x, ratio), (_, mask) = operands(node.inputs, 2), operands(node.outputs, 2)
    if op.is_random(node.inputs):
        return None
    y = b(ops.Dropout(), x, ratio if b.data(ratio) is not None else None)
    return [y, b(ops.Expand(), b.constant(1, dtype_of(mask)), b(ops.Shape(), x))] if mask and mask.is_used else [y]
