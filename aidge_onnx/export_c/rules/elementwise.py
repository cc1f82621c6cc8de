import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INTEGERS, SIGNED, DType
from aidge_onnx.core.operator import Operator
from aidge_onnx.export_c.builder import ANY, SINGLE, Builder, rule
from aidge_onnx.export_c.calls import Out, walk
from aidge_onnx.export_c.syntax import Refused
from aidge_onnx.export_c.tensors import Tensor
from aidge_onnx.ops.elementwise import Binary

NUMERIC = SINGLE | INTEGERS
_ORDERED, _WITH_SIGN = NUMERIC | {FLOAT64}, SINGLE | SIGNED
_BY_THEIR_NAMES = (
    *(ops.Ceil, ops.Floor, ops.Round, ops.Reciprocal, ops.Sqrt, ops.Exp, ops.Expm1, ops.Log, ops.Log1p, ops.Erf),
    *(ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan, ops.Sinh, ops.Cosh, ops.Tanh),
    *(ops.Asinh, ops.Acosh, ops.Atanh, ops.Sigmoid, ops.HardSwish, ops.Softplus, ops.Softsign, ops.Mish),
)
_FUNCTIONS: dict[type[Operator], tuple[str, frozenset[DType]]] = {
    **{op_class: (op_class.__name__.lower(), SINGLE) for op_class in _BY_THEIR_NAMES},
    ops.Abs: ("abs", NUMERIC),
    ops.Neg: ("neg", _WITH_SIGN),
    ops.Sign: ("sign", _WITH_SIGN),
    ops.ReLU: ("relu", _WITH_SIGN | {FLOAT64}),
    ops.LeakyReLU: ("leaky negative_slope", SINGLE | {FLOAT64}),
    ops.PRelu: ("leaky", SINGLE),
    ops.ThresholdedRelu: ("threshold alpha", SINGLE),
    ops.Shrink: ("shrink lambd bias", SINGLE),
    ops.Elu: ("elu alpha", SINGLE),
    ops.Selu: ("selu alpha gamma", SINGLE),
    ops.Celu: ("celu alpha", SINGLE),
    ops.HardSigmoid: ("hardsigmoid alpha beta", SINGLE),
    ops.Swish: ("swish alpha", SINGLE),
    ops.Add: ("add", NUMERIC),
    ops.Sub: ("sub", NUMERIC),
    ops.Mul: ("mul", NUMERIC),
    ops.And: ("and", frozenset({BOOL})),
    ops.Or: ("or", frozenset({BOOL})),
    ops.Xor: ("xor", frozenset({BOOL})),
    ops.Not: ("not", frozenset({BOOL})),
    ops.BitwiseAnd: ("and", INTEGERS),
    ops.BitwiseOr: ("or", INTEGERS),
    ops.BitwiseXor: ("xor", INTEGERS),
    ops.BitwiseNot: ("not", INTEGERS),
}
"""The function in kernels/functions.c, and the fields that it takes after the inputs."""
_COMPARISONS: dict[type[Operator], str] = {
    ops.Equal: "equal",
    **dict.fromkeys([ops.Less, ops.Greater], "less"),
    **dict.fromkeys([ops.LessOrEqual, ops.GreaterOrEqual], "atmost"),
}


def aligned(op: Operator, first: Tensor, *others: Tensor) -> list[Tensor]:
    """The operands, shaped for NumPy's broadcasting."""
    if isinstance(op, Binary) and op.axis is not None:
        return [first, others[0].viewed(*op.aligned(first.shape, others[0].shape))]
    return [first, *others]


def function(b: Builder, op: Operator, *inputs: Tensor) -> Tensor:
    name, *fields = _FUNCTIONS[type(op)][0].split()
    return b.apply(name, *aligned(op, *inputs), *(getattr(op, field) for field in fields), to=b.result(*inputs))


for _op_class, (_, _dtypes) in _FUNCTIONS.items():
    rule(_op_class, dtypes=_dtypes, wish="as its result")(function)


@rule(ops.Gelu, wish="as its result")
def gelu(b: Builder, op: ops.Gelu, x: Tensor) -> Tensor:
    return b.apply("gelutanh" if op.approximate == "tanh" else "gelu", x, to=b.result(x))


@rule(ops.Div, ops.Mod, dtypes=NUMERIC - {np.dtype("uint64")}, wish="as its result")
def divide(b: Builder, op: ops.Div | ops.Mod, *inputs: Tensor) -> Tensor:
    name, y = "div" if isinstance(op, ops.Div) else "fmod" if op.fmod else "mod", b.result(*inputs)
    if y.dtype == FLOAT32:
        return b.apply(name, *aligned(op, *inputs), to=y)
    operands = [x.broadcast(y.shape) for x in aligned(op, *inputs)]
    b.call(f"divide_{name}_{y.word}", walk(y, *operands), *operands, Out(y), overwrites=True, can_fail=True)
    return y


@rule(ops.Pow, wish="as its result")
def power(b: Builder, op: ops.Pow, x: Tensor, exponent: Tensor) -> Tensor:
    y, (_, exponent) = b.result(x, exponent), aligned(op, x, exponent)
    if not exponent.is_constant:
        return b.apply("pow", x, exponent, to=y)
    if (exponent.array == 2).all():
        return b.apply("square", x, to=y)
    if (exponent.array.astype(FLOAT32) != exponent.array).any():
        raise Refused("its exponent is no float32")
    return b.apply("pow", x, exponent.array, to=y)


@rule(ops.Sum, ops.Mean, ops.Max, ops.Min, dtypes=NUMERIC, wish="as its result")
def joined(b: Builder, op: Operator, total: Tensor, *others: Tensor) -> Tensor:
    name, y = op.op_type.lower() if isinstance(op, ops.Max | ops.Min) else "add", b.result(total, *others)
    for x in others:
        total = b.apply(name, total, x, to=y)
    return b.apply("div", y, len(others) + 1, to=y) if others and isinstance(op, ops.Mean) else total


@rule(ops.Clip, dtypes=_ORDERED, wish="as its result")
def clip(b: Builder, op: ops.Clip, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    limits = np.iinfo(x.dtype) if x.dtype in INTEGERS else np.finfo(x.dtype)
    limits = np.finfo(FLOAT16) if b.widens else limits
    bounds = low.viewed() if low else limits.min, high.viewed() if high else limits.max
    return b.apply("clip", x, *bounds, to=b.result(x))


@rule(*_COMPARISONS, dtypes=_ORDERED | {BOOL}, wish="as its result")
def compare(b: Builder, op: Operator, *inputs: Tensor) -> Tensor:
    operands = aligned(op, *inputs)[:: -1 if isinstance(op, ops.Greater | ops.GreaterOrEqual) else 1]
    return b.each(f"compare_{_COMPARISONS[type(op)]}_{inputs[0].word}", b.result(*inputs), *operands)


@rule(ops.IsNaN, wish="as its result")
def is_nan(b: Builder, op: ops.IsNaN, x: Tensor) -> Tensor:
    return b.each("compare_unequal_f32", b.result(x), x, x)


@rule(ops.IsInf, wish="as its result")
def is_inf(b: Builder, op: ops.IsInf, x: Tensor) -> Tensor:
    sought = np.inf if op.detect_positive else -np.inf if op.detect_negative else np.nan
    x = b.apply("abs", x) if op.detect_positive and op.detect_negative else x
    return b.each("compare_equal_f32", b.result(x), x, b.constant(sought, dtype=FLOAT32))


@rule(ops.Where, dtypes=frozenset({BOOL}), wish="as its result")
def where(b: Builder, op: ops.Where, condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    return b.each(f"where_{chosen.word}", b.result(chosen, other, condition), condition, chosen, other)


@rule(ops.Dropout, dtypes=ANY, wish="as its result")
def dropout(b: Builder, op: ops.Dropout, x: Tensor, *settings: Tensor | None) -> tuple[Tensor, Tensor]:
    return x, b.constant(1, dtype=x.dtype if op.float_mask else BOOL).broadcast(x.shape)
