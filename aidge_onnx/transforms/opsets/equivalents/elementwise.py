"""Element-wise operators, and dtypes that an operator did not take yet."""

from functools import reduce

import numpy as np

from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.dtypes import BFLOAT16, FLOAT32, FLOATS, HALVES, INT32, INT64, INTEGERS, DType
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.elementwise import (
    Abs,
    Add,
    And,
    Binary,
    Celu,
    Clip,
    Div,
    Elu,
    Equal,
    Exp,
    Expm1,
    Greater,
    IsInf,
    IsNaN,
    Less,
    Log,
    Log1p,
    Max,
    Min,
    Mish,
    Mul,
    Or,
    Pow,
    ReLU,
    Softplus,
    Sub,
    Sum,
    Tanh,
    Where,
    Xor,
)
from aidge_onnx.ops.movement import Unsqueeze
from aidge_onnx.transforms.opsets.rewrites import Draft, Results, dtype_of, rewrite, shape_of

NARROW = {dtype for dtype in INTEGERS if dtype.itemsize <= 2}


@rewrite(*Binary.__subclasses__(), Equal, Less, Greater, And, Or, Xor)
def broadcast_at_an_axis(op: Binary, node: Node, b: Draft) -> Results | None:
    if op.axis is None:
        return None
    x, y = node.inputs
    rank, own = len(shape_of(x)), len(shape_of(y))
    missing = list(range(own, rank - op.axis % max(rank, 1))) if own else []
    return b.again(node, [x, b(Unsqueeze(), y, missing) if missing else y], axis=None)


@rewrite(Sum)
def pairwise_sum(op: Sum, node: Node, b: Draft) -> Value | None:
    return reduce(lambda total, x: b(Add(), total, x), node.inputs)


@rewrite(Pow)
def exponent_like_base(op: Pow, node: Node, b: Draft) -> Results | None:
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


@rewrite(Add, Sub, Mul, Div)
def narrow_arithmetic(op: Operator, node: Node, b: Draft) -> Results | None:
    """The cast back wraps around as the arithmetic does."""
    return in_wider(node, b, INT32) if dtype_of(node.inputs[0]) in NARROW else None


@rewrite(ReLU, Clip, Max, Min, Equal, Less, Greater, IsInf, IsNaN)
def narrow_selection(op: Operator, node: Node, b: Draft) -> Results | None:
    return in_wider(node, b, FLOAT32) if dtype_of(node.inputs[0]) in NARROW | HALVES else None


@rewrite(ReLU)
def integer_relu(op: ReLU, node: Node, b: Draft) -> Value:
    return b(Max(), node.inputs[0], 0)


@rewrite(Clip)
def clip_by_max_and_min(op: Clip, node: Node, b: Draft) -> Value:
    x, low, high = operands(node.inputs, 3)
    if dtype_of(x) in FLOATS:
        largest = float(np.finfo(dtype_of(x)).max) if dtype_of(x).kind == "f" else np.inf
        return b(Min(), b(Max(), x, low or -largest), high or largest)
    x = b(Max(), x, low) if low else x
    return b(Min(), x, high) if high else b(Identity(), x)


@rewrite(Max, Min)
def integer_extremes(op: Operator, node: Node, b: Draft) -> Value | None:
    beats = Greater() if isinstance(op, Max) else Less()
    if dtype_of(node.inputs[0]) not in {INT32, INT64}:
        return None
    return reduce(lambda best, x: b(Where(), b(beats, x, best), x, best), node.inputs)


@rewrite(Mish, Celu)
def by_older_activations(op: Mish | Celu, node: Node, b: Draft) -> Value | None:
    """ONNX's own bodies for these take a dozen nodes."""
    (x,) = node.inputs
    if isinstance(op, Mish):
        return b(Mul(), x, b(Tanh(), b(Softplus(), x))) if dtype_of(x) != BFLOAT16 else None
    return b(Mul(), b(Elu(), b(Div(), x, op.alpha)), op.alpha) if op.alpha > 0 and dtype_of(x) != BFLOAT16 else None


@rewrite(Expm1)
def expm1(op: Expm1, node: Node, b: Draft) -> Value:
    """Near 0 it is 2t / (1 - t), where t is tanh(x / 2)."""
    (x,) = node.inputs
    t = b(Tanh(), b(Mul(), x, 0.5))
    near = b(Div(), b(Add(), t, t), b(Sub(), 1, t))
    return b(Where(), b(Less(), b(Abs(), x), 1), near, b(Sub(), b(Exp(), x), 1))


@rewrite(Log1p)
def log1p(op: Log1p, node: Node, b: Draft) -> Value:
    """Near 0, a factor of x / ((1 + x) - 1) undoes the rounding of 1 + x."""
    (x,) = node.inputs
    total = b(Add(), x, 1)
    logarithm = b(Log(), total)
    mended = b(Mul(), logarithm, b(Div(), x, b(Sub(), total, 1)))
    near = b(Where(), b(Equal(), total, 1), x, mended)
    return b(Where(), b(Less(), b(Abs(), x), 0.5), near, logarithm)
