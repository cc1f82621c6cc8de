import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import BOOL, FLOAT8S, FLOATS, INTEGERS, Array
from aidge_onnx.ops.logic import BitShift, IsInf, Where


@register_forward(BitShift, "reference", INTEGERS)
def bit_shift(op: BitShift, a: Array, b: Array) -> Array:
    return np.asarray(a << b if op.direction == "LEFT" else a >> b)


@register_forward(IsInf, "reference", FLOATS | FLOAT8S)
def is_inf(op: IsInf, x: Array) -> Array:
    return np.asarray(np.isinf(x) & np.where(np.signbit(x), op.detect_negative, op.detect_positive))


@register_forward(Where, "reference", [BOOL])
def where(op: Where, condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)
