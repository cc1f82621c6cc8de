"""The operators that are one NumPy function, element by element."""

import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import BOOL, FLOAT8S, FLOATS, INTEGERS, NUMBERS, SIGNED, STRING, Array, DType
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops import arithmetic, logic, unary
from aidge_onnx.ops.arithmetic import Binary

_UFUNCS: dict[type[Operator], tuple[np.ufunc, frozenset[DType]]] = {
    arithmetic.Add: (np.add, NUMBERS),
    arithmetic.Sub: (np.subtract, NUMBERS),
    arithmetic.Mul: (np.multiply, NUMBERS),
    logic.Equal: (np.equal, NUMBERS | {BOOL, STRING}),
    logic.Less: (np.less, NUMBERS),
    logic.Greater: (np.greater, NUMBERS),
    logic.LessOrEqual: (np.less_equal, NUMBERS),
    logic.GreaterOrEqual: (np.greater_equal, NUMBERS),
    logic.And: (np.logical_and, frozenset({BOOL})),
    logic.Or: (np.logical_or, frozenset({BOOL})),
    logic.Xor: (np.logical_xor, frozenset({BOOL})),
    logic.Not: (np.logical_not, frozenset({BOOL})),
    logic.BitwiseAnd: (np.bitwise_and, INTEGERS),
    logic.BitwiseOr: (np.bitwise_or, INTEGERS),
    logic.BitwiseXor: (np.bitwise_xor, INTEGERS),
    logic.BitwiseNot: (np.invert, INTEGERS),
    logic.IsNaN: (np.isnan, FLOATS | FLOAT8S),
    unary.Abs: (np.absolute, NUMBERS),
    unary.Neg: (np.negative, FLOATS | SIGNED),
    unary.Sign: (np.sign, NUMBERS),
    unary.Ceil: (np.ceil, FLOATS),
    unary.Floor: (np.floor, FLOATS),
    unary.Round: (np.rint, FLOATS),
    unary.Reciprocal: (np.reciprocal, FLOATS),
    unary.Sqrt: (np.sqrt, FLOATS),
    unary.Exp: (np.exp, FLOATS),
    unary.Expm1: (np.expm1, FLOATS),
    unary.Log: (np.log, FLOATS),
    unary.Log1p: (np.log1p, FLOATS),
    unary.Sin: (np.sin, FLOATS),
    unary.Cos: (np.cos, FLOATS),
    unary.Tan: (np.tan, FLOATS),
    unary.Asin: (np.arcsin, FLOATS),
    unary.Acos: (np.arccos, FLOATS),
    unary.Atan: (np.arctan, FLOATS),
    unary.Sinh: (np.sinh, FLOATS),
    unary.Cosh: (np.cosh, FLOATS),
    unary.Tanh: (np.tanh, FLOATS),
    unary.Asinh: (np.arcsinh, FLOATS),
    unary.Acosh: (np.arccosh, FLOATS),
    unary.Atanh: (np.arctanh, FLOATS),
}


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
