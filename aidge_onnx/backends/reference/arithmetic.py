"""The arithmetic for which NumPy's function does not do, or does otherwise."""

from functools import reduce

import numpy as np

from aidge_onnx.backends.reference.ufuncs import aligned
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT64, FLOATS, INT32, INT64, INTEGERS, NUMBERS, Array
from aidge_onnx.ops.arithmetic import Div, Max, Mean, Min, Mod, Pow, Sum


@register_forward(Div, "reference", FLOATS, inplace=True)
def divide(op: Div, a: Array, b: Array, *, out: Array | None = None) -> Array:
    return np.asarray(np.divide(a, aligned(op, a, b), out=out))


@register_forward(Div, "reference", INTEGERS)
def divide_integers(op: Div, a: Array, b: Array) -> Array:
    b = aligned(op, a, b)
    return np.asarray((a - mod(Mod(fmod=True), a, b)) // b)  # toward zero, where NumPy rounds down


@register_forward(Mod, "reference", NUMBERS)
def mod(op: Mod, a: Array, b: Array) -> Array:
    if b.dtype in INTEGERS and a.size and not b.all():
        raise ValueError("an integer is divided by zero")
    return np.asarray(np.fmod(a, b) if op.fmod else np.mod(a, b))


@register_forward(Pow, "reference", FLOATS | {INT32, INT64})
def power(op: Pow, a: Array, b: Array) -> Array:
    b = aligned(op, a, b)
    if a.dtype not in INTEGERS or b.dtype not in INTEGERS:
        return np.asarray(np.power(a, b, dtype=a.dtype if a.dtype == b.dtype else FLOAT64), a.dtype)
    if ((a == 0) & (b < 0)).any():
        raise ValueError("the integer 0 is raised to a negative power")
    # Unsigned arithmetic wraps as signed does. A negative power rounds to 0, unless the base is 1 or -1.
    whole = np.power(a.astype(np.uint64), b.astype(np.uint64)).astype(a.dtype)
    return np.where((b < 0) & (np.abs(a) != 1), 0, whole)


@register_forward(Sum, "reference", FLOATS)
def sum_(op: Sum, *inputs: Array) -> Array:
    return reduce(np.add, inputs)


@register_forward(Mean, "reference", FLOATS)
def mean(op: Mean, *inputs: Array) -> Array:
    return reduce(np.add, inputs) / len(inputs)


@register_forward(Max, "reference", NUMBERS)
def maximum(op: Max, *inputs: Array) -> Array:
    return reduce(np.maximum, inputs)


@register_forward(Min, "reference", NUMBERS)
def minimum(op: Min, *inputs: Array) -> Array:
    return reduce(np.minimum, inputs)
