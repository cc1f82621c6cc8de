"""Element-wise operators. One joins the fuser with a line: its class, its dtypes and its formula."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import mul

import ml_dtypes

from aidge_onnx import ops
from aidge_onnx.backends.attention import scales_scores
from aidge_onnx.backends.cpu.builder import Builder, Declined, constant, single
from aidge_onnx.backends.cpu.loops.tensor import Tensor, apply, filled
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.code import Reg, where
from aidge_onnx.backends.cpu.rulebook import MOVABLE, SINGLES, rule
from aidge_onnx.core.dtypes import BOOL, FLOAT32, FLOATS, HALVES, INTEGERS, NUMBERS, SIGNED, DType
from aidge_onnx.core.operator import Operator

_MOST_INPUTS = 16
_LARGEST_ROOT = 1024
_BOOLS = frozenset({BOOL})
_POWERS: dict[float, Callable[[Reg], Reg]] = {
    -1: lambda x: 1 / x,
    0.5: lambda x: where(x.equals(-math.inf), math.inf, m.sqrt(x) + 0),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}


def formula(
    op_class: type[Operator], dtypes: frozenset[DType], function: Callable[..., Reg], *, rounds: bool = False
) -> None:
    """`function(op, *registers)` is the operator on one vector of each input."""

    @rule(op_class, dtypes=dtypes, elementwise=True)
    def elementwise(b: Builder, op: Operator, *inputs: Tensor) -> Tensor:
        if getattr(op, "axis", None) is not None or len(inputs) > _MOST_INPUTS or (rounds and not b.target.rounds):
            raise Declined
        if None in inputs or (op_class is not ops.Where and len({x.dtype for x in inputs}) > 1):
            raise Declined
        return apply(partial(function, op), *inputs, dtype=FLOAT32 if b.result.dtype in HALVES else b.result.dtype)


def relu(x: Reg) -> Reg:
    return m.at_least(x, 0)


def leaky(x: Reg, slope: Reg | float) -> Reg:
    return where(x < 0, x * slope, x)


def elu(x: Reg, alpha: float) -> Reg:
    return where(x < 0, alpha * m.expm1_of_negative(x), x)


def gelu(x: Reg, approximate: str = "none") -> Reg:
    if approximate == "tanh":
        return 0.5 * x * (1 + m.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + m.erf(x * math.sqrt(0.5)))


def hard_sigmoid(x: Reg, alpha: float, beta: float) -> Reg:
    return m.clip(alpha * x + beta, 0, 1)


def _divide(a: Reg, b: Reg) -> Reg:
    if a.dtype not in INTEGERS:
        return a / b
    safe = ~b.equals(0) & ~b.equals(-1) if a.dtype in SIGNED else b > 0  # either could trap
    a.code.require(safe)
    return a / where(safe, b, 1)


formula(ops.ReLU, FLOATS | SIGNED, lambda op, x: relu(x))
formula(ops.LeakyReLU, FLOATS, lambda op, x: leaky(x, op.negative_slope))
formula(ops.PRelu, FLOATS, lambda op, x, slope: leaky(x, slope))
formula(ops.ThresholdedRelu, FLOATS, lambda op, x: where(x > op.alpha, x, 0))
formula(ops.HardSigmoid, FLOATS, lambda op, x: hard_sigmoid(x, op.alpha, op.beta))
formula(ops.HardSwish, FLOATS, lambda op, x: x * hard_sigmoid(x, 1 / 6, 0.5))
formula(ops.Softsign, FLOATS, lambda op, x: x / (1 + abs(x)))
formula(ops.Sigmoid, SINGLES, lambda op, x: m.sigmoid(x))
formula(ops.Swish, SINGLES, lambda op, x: x * m.sigmoid(op.alpha * x))
formula(ops.Softplus, SINGLES, lambda op, x: m.softplus(x))
formula(ops.Mish, SINGLES, lambda op, x: x * m.tanh(m.softplus(x)))
formula(ops.Elu, SINGLES, lambda op, x: elu(x, op.alpha))
formula(ops.Selu, SINGLES, lambda op, x: op.gamma * elu(x, op.alpha))
formula(ops.Gelu, SINGLES, lambda op, x: gelu(x, op.approximate))

formula(ops.Abs, NUMBERS, lambda op, x: abs(x))
formula(ops.Neg, FLOATS | SIGNED, lambda op, x: -x)
formula(ops.Sign, FLOATS | SIGNED, lambda op, x: where(x > 0, 1, where(x < 0, -1, x + 0)))
formula(ops.Ceil, FLOATS, lambda op, x: x.intrinsic("ceil"), rounds=True)
formula(ops.Floor, FLOATS, lambda op, x: x.intrinsic("floor"), rounds=True)
formula(ops.Round, FLOATS, lambda op, x: m.rint(x), rounds=True)
formula(ops.Reciprocal, FLOATS, lambda op, x: 1 / x)
formula(ops.Sqrt, FLOATS, lambda op, x: m.sqrt(x))
formula(ops.Exp, SINGLES, lambda op, x: m.exp(x))
formula(ops.Log, SINGLES, lambda op, x: m.log(x))
formula(ops.Sin, SINGLES, lambda op, x: m.sine(x))
formula(ops.Cos, SINGLES, lambda op, x: m.sine(x, quarters=1))
formula(ops.Tanh, SINGLES, lambda op, x: m.tanh(x))
formula(ops.Erf, SINGLES, lambda op, x: m.erf(x))

formula(ops.Add, NUMBERS, lambda op, a, b: a + b)
formula(ops.Sub, NUMBERS, lambda op, a, b: a - b)
formula(ops.Mul, NUMBERS, lambda op, a, b: a * b)
formula(ops.Sum, FLOATS, lambda op, first, *others: sum(others, first))
formula(ops.Mean, FLOATS, lambda op, first, *others: sum(others, first) / (1 + len(others)))
formula(ops.Max, NUMBERS, lambda op, *inputs: reduce(m.maximum, inputs))
formula(ops.Min, NUMBERS, lambda op, *inputs: reduce(m.minimum, inputs))

formula(ops.Equal, NUMBERS | _BOOLS, lambda op, a, b: a.equals(b))
formula(ops.Less, NUMBERS, lambda op, a, b: a < b)
formula(ops.LessOrEqual, NUMBERS, lambda op, a, b: a <= b)
formula(ops.Greater, NUMBERS, lambda op, a, b: a > b)
formula(ops.GreaterOrEqual, NUMBERS, lambda op, a, b: a >= b)
formula(ops.IsNaN, FLOATS, lambda op, x: m.is_nan(x))
formula(ops.Not, _BOOLS, lambda op, x: ~x)
formula(ops.And, _BOOLS, lambda op, a, b: a & b)
formula(ops.Or, _BOOLS, lambda op, a, b: a | b)
formula(ops.Xor, _BOOLS, lambda op, a, b: a ^ b)
formula(ops.BitwiseNot, INTEGERS, lambda op, x: ~x)
formula(ops.BitwiseAnd, INTEGERS, lambda op, a, b: a & b)
formula(ops.BitwiseOr, INTEGERS, lambda op, a, b: a | b)
formula(ops.BitwiseXor, INTEGERS, lambda op, a, b: a ^ b)
formula(ops.Where, _BOOLS, lambda op, condition, yes, no: where(condition, yes, no))


@rule(ops.Div, dtypes=NUMBERS, elementwise=True)
def divide(b: Builder, op: ops.Div, x: Tensor, divisor: Tensor) -> Tensor:
    """Dividing the scores of attention would take half as long as summing them, so they are multiplied."""
    if getattr(op, "axis", None) is not None or x.dtype != divisor.dtype:
        raise Declined
    if x.dtype == FLOAT32 and divisor.weights and divisor.size == 1 and scales_scores(b.node):
        number = constant(divisor).item()
        if 1 <= number <= _LARGEST_ROOT:
            return apply(mul, x, filled(1 / number, FLOAT32, divisor.shape))
    return apply(_divide, x, divisor)


@rule(ops.Clip, dtypes=NUMBERS, elementwise=True)
def clip(b: Builder, op: ops.Clip, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    limits = ml_dtypes.iinfo(x.dtype) if x.dtype in INTEGERS else ml_dtypes.finfo(x.dtype)
    for bound, limit, clamp in (low, limits.min, m.at_least), (high, limits.max, m.at_most):
        if bound is None or bound.weights:
            number = limit if bound is None else constant(single(bound)).item()
            if math.isnan(number):
                raise Declined
            x = apply(lambda x, limited=clamp, number=number: limited(x, number), x)
        else:
            x = apply(clamp, x, b.viewable(single(bound)).reshaped())
    return x


@rule(ops.Pow, dtypes=FLOATS, elementwise=True)
def power(b: Builder, op: ops.Pow, x: Tensor, exponent: Tensor) -> Tensor:
    if op.axis is not None or (function := _POWERS.get(float(constant(single(exponent)).item()))) is None:
        raise Declined
    return apply(function, x.broadcast(b.result.dims))


@rule(ops.Dropout, dtypes=MOVABLE, elementwise=True)
def dropout(b: Builder, op: ops.Dropout, x: Tensor, *settings: Tensor | None) -> Tensor:
    if op.is_random(b.node.inputs) or x.dtype not in FLOATS or any(given and given.size != 1 for given in settings):
        raise Declined
    return x
