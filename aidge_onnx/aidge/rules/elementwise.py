"""Element-wise operators, and the dtypes that a kernel lacks."""

import numpy as np

from aidge_onnx import ops
from aidge_onnx.aidge.lowering import Lowering, dims, rule
from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.dtypes import FLOAT64, FLOATS, INT32, INT64
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.cast import Cast
from aidge_onnx.ops.elementwise import ReLU
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.transforms.opsets.rewrites import Results, dtype_of

_WIDER = {np.dtype(name): INT32 for name in ("bool", "int8", "uint8", "int16", "uint16")} | {np.dtype("uint32"): INT64}
_BLIND_TO_SIGN = ops.Transpose, ops.Pad, ops.Where, ops.Equal, ops.Add, ops.Sub, ops.Mul
"""These give the same bits for uint64 as for int64."""
_SAME_WHEN_WIDER = (
    *_BLIND_TO_SIGN,
    *(ops.Div, ops.Neg, ops.Abs, ReLU, ops.Max, ops.Min, ops.MatMul),
    *(ops.Less, ops.Greater, ops.LessOrEqual, ops.GreaterOrEqual, ops.ReduceSum, ops.ReduceMax, ops.ReduceMin),
)


@rule(Operator)
def in_wider_integers(op: Operator, node: Node, b: Lowering) -> Value | None:
    """The cast back wraps around as the arithmetic does."""
    first = 1 if isinstance(op, ops.Where) else 0
    if not isinstance(op, _SAME_WHEN_WIDER) or not node.outputs[0]:
        return None
    dtype = dtype_of(node.inputs[first])
    wide = INT64 if dtype == np.uint64 and isinstance(op, _BLIND_TO_SIGN) else _WIDER.get(dtype)
    if wide is None:
        return None
    inputs = [b.cast(x, wide) if x and x.dtype == dtype and i >= first else x for i, x in enumerate(node.inputs)]
    return b.cast(b(op, *inputs), dtype_of(node.outputs[0]))


@rule(Cast)
def cast(op: Cast, node: Node, b: Lowering) -> Value:
    """Its other fields bear only on dtypes that Aidge lacks."""
    return b.native(Cast(op.to), *node.inputs)


@rule(ops.Where, ops.Max, ops.Min)
def selection(op: Operator, node: Node, b: Lowering) -> Value:
    """Of scalars, Aidge makes a vector."""
    if dims(node.outputs[0]):
        return b.native(op, *node.inputs)
    return b(ops.Squeeze(), b.native(op, *(b(ops.Reshape(), x, [1]) for x in node.inputs)))


@rule(ops.Selu)
def selu(op: ops.Selu, node: Node, b: Lowering) -> Value:
    return b(ops.Mul(), b(ops.Elu(op.alpha), *node.inputs), op.gamma)


@rule(ops.Dropout)
def dropout(op: ops.Dropout, node: Node, b: Lowering) -> Results:
    x, (_, mask) = node.inputs[0], operands(node.outputs, 2)
    return [b(Identity(), x), mask and b.constant(np.ones(mask.tensor.dims, mask.dtype))]


@rule(ops.Clip)
def clip(op: ops.Clip, node: Node, b: Lowering) -> Value:
    x, *bounds = node.inputs
    return b.native(op, x, *b.settings(bounds))


@rule(ops.Div)
def division(op: ops.Div, node: Node, b: Lowering) -> Value:
    x, y = node.inputs
    if dtype_of(y) not in FLOATS and (divisors := b.data(y)) is not None and not divisors.all():
        raise Inexpressible("it divides an integer by 0, which would end the process")
    return b.native(op, x, y)


@rule(ops.Pow)
def power(op: ops.Pow, node: Node, b: Lowering) -> Value:
    if len({value.dtype for value in node.reads()}) > 1:
        raise Inexpressible("Aidge's Pow takes one dtype")
    return b.native(op, *node.inputs)


@rule(ops.Sqrt)
def square_root(op: ops.Sqrt, node: Node, b: Lowering) -> Value:
    (x,) = node.inputs
    if dtype_of(x) != FLOAT64:
        return b.native(op, x)
    return b(ops.Where(), b(ops.Less(), x, 0), np.float64("nan"), b(ops.Pow(), x, 0.5))


@rule(ops.Abs)
def absolute(op: ops.Abs, node: Node, b: Lowering) -> Value:
    (x,) = node.inputs
    return b(ops.Max(), x, b(ops.Neg(), x)) if dtype_of(x) == INT64 else b.native(op, x)


@rule(ops.Sign)
def sign(op: ops.Sign, node: Node, b: Lowering) -> Value:
    (x,) = node.inputs
    dtype = dtype_of(x)
    rest = x if dtype.kind == "u" else b(ops.Where(), b(ops.Less(), x, 0), np.array(-1, dtype), x)
    return b(ops.Where(), b(ops.Greater(), x, 0), 1, rest)


@rule(ops.Softplus)
def softplus(op: ops.Softplus, node: Node, b: Lowering) -> Value:
    """ONNX's own body overflows."""
    (x,) = node.inputs
    return b(ops.Add(), b(ops.Max(), x, 0), b(ops.Log1p(), b(ops.Exp(), b(ops.Neg(), b(ops.Abs(), x)))))


@rule(ops.Mean)
def mean(op: ops.Mean, node: Node, b: Lowering) -> Value:
    return b(ops.Div(), b(ops.Sum(), *node.inputs), len(node.inputs))


@rule(ops.Or)
def either(op: ops.Or, node: Node, b: Lowering) -> Value:
    return b(ops.Not(), b(ops.And(op.axis), *(b(ops.Not(), x) for x in node.inputs)))


@rule(ops.Xor)
def unequal(op: ops.Xor, node: Node, b: Lowering) -> Value:
    return b(ops.Not(), b(ops.Equal(op.axis), *node.inputs))


@rule(ops.IsNaN)
def is_nan(op: ops.IsNaN, node: Node, b: Lowering) -> Value:
    return b(ops.Not(), b(ops.Equal(), *node.inputs, *node.inputs))


@rule(ops.IsInf)
def is_infinite(op: ops.IsInf, node: Node, b: Lowering) -> Value:
    (x,) = node.inputs
    high, low = np.inf if op.detect_positive else np.nan, -np.inf if op.detect_negative else np.nan
    return b(ops.Or(), b(ops.Equal(), x, high), b(ops.Equal(), x, low))
