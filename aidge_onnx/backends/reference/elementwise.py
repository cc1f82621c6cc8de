"""Most of these are one NumPy function. The kernels after the table are for where that does otherwise than ONNX."""

import math
from functools import cache, reduce

import ml_dtypes
import numpy as np
from numpy.polynomial.hermite import hermvander

from aidge_onnx import ops
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import (
    BOOL,
    FLOAT8S,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    NUMBERS,
    SIGNED,
    STRING,
    Array,
    DType,
)
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops.axes import scalar
from aidge_onnx.ops.elementwise import Binary

_UFUNCS: dict[type[Operator], tuple[np.ufunc, frozenset[DType]]] = {
    ops.Add: (np.add, NUMBERS),
    ops.Sub: (np.subtract, NUMBERS),
    ops.Mul: (np.multiply, NUMBERS),
    ops.Equal: (np.equal, NUMBERS | {BOOL, STRING}),
    ops.Less: (np.less, NUMBERS),
    ops.Greater: (np.greater, NUMBERS),
    ops.LessOrEqual: (np.less_equal, NUMBERS),
    ops.GreaterOrEqual: (np.greater_equal, NUMBERS),
    ops.And: (np.logical_and, frozenset({BOOL})),
    ops.Or: (np.logical_or, frozenset({BOOL})),
    ops.Xor: (np.logical_xor, frozenset({BOOL})),
    ops.Not: (np.logical_not, frozenset({BOOL})),
    ops.BitwiseAnd: (np.bitwise_and, INTEGERS),
    ops.BitwiseOr: (np.bitwise_or, INTEGERS),
    ops.BitwiseXor: (np.bitwise_xor, INTEGERS),
    ops.BitwiseNot: (np.invert, INTEGERS),
    ops.IsNaN: (np.isnan, FLOATS | FLOAT8S),
    ops.Abs: (np.absolute, NUMBERS),
    ops.Neg: (np.negative, FLOATS | SIGNED),
    ops.Sign: (np.sign, NUMBERS),
    ops.Ceil: (np.ceil, FLOATS),
    ops.Floor: (np.floor, FLOATS),
    ops.Round: (np.rint, FLOATS),
    ops.Reciprocal: (np.reciprocal, FLOATS),
    ops.Sqrt: (np.sqrt, FLOATS),
    ops.Exp: (np.exp, FLOATS),
    ops.Expm1: (np.expm1, FLOATS),
    ops.Log: (np.log, FLOATS),
    ops.Log1p: (np.log1p, FLOATS),
    ops.Sin: (np.sin, FLOATS),
    ops.Cos: (np.cos, FLOATS),
    ops.Tan: (np.tan, FLOATS),
    ops.Asin: (np.arcsin, FLOATS),
    ops.Acos: (np.arccos, FLOATS),
    ops.Atan: (np.arctan, FLOATS),
    ops.Sinh: (np.sinh, FLOATS),
    ops.Cosh: (np.cosh, FLOATS),
    ops.Tanh: (np.tanh, FLOATS),
    ops.Asinh: (np.arcsinh, FLOATS),
    ops.Acosh: (np.arccosh, FLOATS),
    ops.Atanh: (np.arctanh, FLOATS),
}
_END = 6  # from here on, erf rounds to 1
_POINTS_PER_UNIT = 256


def aligned(op: Binary, a: Array, b: Array) -> Array:
    """The second operand, shaped for NumPy's broadcasting."""
    return b if op.axis is None else b.reshape(op.aligned(a.shape, b.shape))


def _register(op_class: type[Operator], ufunc: np.ufunc, dtypes: frozenset[DType]) -> None:
    def of_one(op: Operator, x: Array, *, out: Array | None = None) -> Array:
        return np.asarray(ufunc(x, out=out))

    def of_two(op: Operator, a: Array, b: Array, *, out: Array | None = None) -> Array:
        return np.asarray(ufunc(a, aligned(op, a, b) if isinstance(op, Binary) else b, out=out))

    kernel = of_one if ufunc.nin == 1 else of_two
    kernel.__name__ = ufunc.__name__
    register_forward(op_class, "reference", dtypes, inplace=True)(kernel)


for _op_class, (_ufunc, _dtypes) in _UFUNCS.items():
    _register(_op_class, _ufunc, _dtypes)


@register_forward(ops.Div, "reference", FLOATS, inplace=True)
def divide(op: ops.Div, a: Array, b: Array, *, out: Array | None = None) -> Array:
    return np.asarray(np.divide(a, aligned(op, a, b), out=out))


@register_forward(ops.Div, "reference", INTEGERS)
def divide_integers(op: ops.Div, a: Array, b: Array) -> Array:
    b = aligned(op, a, b)
    return np.asarray((a - mod(ops.Mod(fmod=True), a, b)) // b)  # toward zero, where NumPy rounds down


@register_forward(ops.Mod, "reference", NUMBERS)
def mod(op: ops.Mod, a: Array, b: Array) -> Array:
    if b.dtype in INTEGERS and a.size and not b.all():
        raise ValueError("an integer is divided by zero")
    return np.asarray(np.fmod(a, b) if op.fmod else np.mod(a, b))


@register_forward(ops.Pow, "reference", FLOATS | {INT32, INT64})
def power(op: ops.Pow, a: Array, b: Array) -> Array:
    b = aligned(op, a, b)
    if a.dtype not in INTEGERS or b.dtype not in INTEGERS:
        return np.asarray(np.power(a, b, dtype=a.dtype if a.dtype == b.dtype else FLOAT64), a.dtype)
    if ((a == 0) & (b < 0)).any():
        raise ValueError("the integer 0 is raised to a negative power")
    # Unsigned arithmetic wraps as signed does. A negative power rounds to 0, unless the base is 1 or -1.
    whole = np.power(a.astype(np.uint64), b.astype(np.uint64)).astype(a.dtype)
    return np.where((b < 0) & (np.abs(a) != 1), 0, whole)


@register_forward(ops.Sum, "reference", FLOATS)
def sum_(op: ops.Sum, *inputs: Array) -> Array:
    return reduce(np.add, inputs)


@register_forward(ops.Mean, "reference", FLOATS)
def mean(op: ops.Mean, *inputs: Array) -> Array:
    return reduce(np.add, inputs) / len(inputs)


@register_forward(ops.Max, "reference", NUMBERS)
def maximum(op: ops.Max, *inputs: Array) -> Array:
    return reduce(np.maximum, inputs)


@register_forward(ops.Min, "reference", NUMBERS)
def minimum(op: ops.Min, *inputs: Array) -> Array:
    return reduce(np.minimum, inputs)


@register_forward(ops.BitShift, "reference", INTEGERS)
def bit_shift(op: ops.BitShift, a: Array, b: Array) -> Array:
    return np.asarray(a << b if op.direction == "LEFT" else a >> b)


@register_forward(ops.IsInf, "reference", FLOATS | FLOAT8S)
def is_inf(op: ops.IsInf, x: Array) -> Array:
    return np.asarray(np.isinf(x) & np.where(np.signbit(x), op.detect_negative, op.detect_positive))


@register_forward(ops.Where, "reference", [BOOL])
def where(op: ops.Where, condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@register_forward(ops.ReLU, "reference", FLOATS | SIGNED, inplace=True)
def relu(op: ops.ReLU, x: Array) -> Array:
    return np.where(x < 0, 0, x)


@register_forward(ops.LeakyReLU, "reference", FLOATS, inplace=True)
def leaky_relu(op: ops.LeakyReLU, x: Array) -> Array:
    return np.where(x < 0, x * op.negative_slope, x)


@register_forward(ops.PRelu, "reference", NUMBERS)
def prelu(op: ops.PRelu, x: Array, slope: Array) -> Array:
    return np.where(x < 0, x * aligned(op, x, slope), x)


@register_forward(ops.ThresholdedRelu, "reference", FLOATS, inplace=True)
def thresholded_relu(op: ops.ThresholdedRelu, x: Array) -> Array:
    return np.where(x > op.alpha, x, 0)


@register_forward(ops.Clip, "reference", NUMBERS, inplace=True)
def clip(op: ops.Clip, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    limits = ml_dtypes.iinfo(x.dtype) if x.dtype in INTEGERS else ml_dtypes.finfo(x.dtype)
    lowest = limits.min if low is None else scalar(low, "min")
    highest = limits.max if high is None else scalar(high, "max")
    raised = np.where(x < lowest, lowest, x)
    return np.where(raised > highest, highest, raised)


@register_forward(ops.Shrink, "reference", NUMBERS, inplace=True)
def shrink(op: ops.Shrink, x: Array) -> Array:
    return np.where(x < -op.lambd, x + op.bias, np.where(x > op.lambd, x - op.bias, 0)).astype(x.dtype)


@register_forward(ops.Elu, "reference", FLOATS, inplace=True)
def elu(op: ops.Elu | ops.Selu, x: Array) -> Array:
    return np.where(x < 0, op.alpha * np.expm1(x), x)


@register_forward(ops.Selu, "reference", FLOATS, inplace=True)
def selu(op: ops.Selu, x: Array) -> Array:
    return op.gamma * elu(op, x)


@register_forward(ops.Celu, "reference", FLOATS, inplace=True)
def celu(op: ops.Celu, x: Array) -> Array:
    return np.asarray(np.maximum(0, x) + np.minimum(0, op.alpha * np.expm1(x / op.alpha)))


@register_forward(ops.Sigmoid, "reference", FLOATS, inplace=True)
def sigmoid(op: ops.Sigmoid, x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


@register_forward(ops.HardSigmoid, "reference", FLOATS, inplace=True)
def hard_sigmoid(op: ops.HardSigmoid, x: Array) -> Array:
    return np.clip(op.alpha * x + op.beta, 0, 1)


@register_forward(ops.Swish, "reference", FLOATS, inplace=True)
def swish(op: ops.Swish | ops.SwiGLU, x: Array) -> Array:
    return np.asarray(x / (1 + np.exp(-op.alpha * x)))


@register_forward(ops.HardSwish, "reference", FLOATS, inplace=True)
def hard_swish(op: ops.HardSwish, x: Array) -> Array:
    return np.asarray(x * np.clip(x * (1 / 6) + 0.5, 0, 1))


@register_forward(ops.Softplus, "reference", FLOATS, inplace=True)
def softplus(op: ops.Softplus | ops.Mish, x: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


@register_forward(ops.Softsign, "reference", FLOATS, inplace=True)
def softsign(op: ops.Softsign, x: Array) -> Array:
    return np.asarray(x / (1 + np.abs(x)))


@register_forward(ops.Mish, "reference", FLOATS, inplace=True)
def mish(op: ops.Mish, x: Array) -> Array:
    return np.asarray(x * np.tanh(softplus(op, x)))


@register_forward(ops.Gelu, "reference", FLOATS, inplace=True)
def gelu(op: ops.Gelu | ops.GeGLU, x: Array) -> Array:
    if op.approximate == "tanh":
        return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))
    return np.asarray(0.5 * x * (1 + erf(x * math.sqrt(0.5))))


@register_forward(ops.GeGLU, "reference", FLOATS)
@register_forward(ops.SwiGLU, "reference", FLOATS)
def gated(op: ops.GeGLU | ops.SwiGLU, gate: Array, x: Array) -> Array:
    if gate.shape != x.shape:
        raise ValueError(f"its inputs must have one shape, not {list(gate.shape)} and {list(x.shape)}")
    return np.asarray((gelu(op, gate) if isinstance(op, ops.GeGLU) else swish(op, gate)) * x)


@register_forward(ops.Erf, "reference", NUMBERS, inplace=True)
def error_function(op: ops.Erf, x: Array) -> Array:
    return erf(x) if x.dtype in FLOATS else erf(x.astype(FLOAT64)).astype(x.dtype)


@register_forward(ops.Dropout, "reference", FLOATS | FLOAT8S)
def dropout(
    op: ops.Dropout, x: Array, ratio: Array | None = None, training: Array | None = None
) -> tuple[Array, Array]:
    kept = np.broadcast_to(True, x.shape)
    if training is not None and training.item():
        rate = 0.5 if ratio is None else float(ratio.item())
        if not 0 <= rate < 1:
            raise ValueError(f"its ratio must be at least 0 and below 1, not {rate}")
        kept = np.random.default_rng(None if op.seed is None else op.seed % 2**64).random(x.shape) >= rate
        x = np.asarray(x.astype(np.float64) * kept / (1 - rate), x.dtype)
    return x, kept.astype(x.dtype) if op.float_mask else kept


@cache
def _coefficients(dtype: DType) -> Array:
    """A row for each power, from the highest, and a column for each point."""
    degree = 6 if dtype == FLOAT64 else 3
    grid = np.arange(_END * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    # The derivative n + 1 of erf is its first times (-1)^n times the Hermite polynomial n.
    slope, hermite = 2 / math.sqrt(math.pi) * np.exp(-(grid**2)), hermvander(grid, degree).T
    rows = [slope * (-1) ** n * hermite[n] / math.factorial(n + 1) for n in reversed(range(degree))]
    return np.array([*rows, [math.erf(point) for point in grid]], dtype)


def erf(x: Array) -> Array:
    """NumPy lacks it: a short Taylor series around the nearest point of a grid. For float32 or float64."""
    magnitude = np.minimum(np.abs(x), _END)
    nearest = np.rint(np.fmin(magnitude, _END) * _POINTS_PER_UNIT)  # fmin drops NaN, which the offset keeps
    point, offset = nearest.astype(np.intp), magnitude - nearest / _POINTS_PER_UNIT
    total = np.zeros_like(x)
    for row in _coefficients(x.dtype):
        total *= offset
        total += row.take(point)
    return np.asarray(np.copysign(total, x))
