"""Fixed-point arithmetic on int64. All of it rounds to nearest with ties to even, as QuantizeLinear does."""

from __future__ import annotations

import math

import numpy as np

from aidge_onnx.core.dtypes import FLOAT64, INT64, Array, DType

ROUNDING = "to nearest, ties to even"
_BITS = 61
"""What is left of int64 after a sign, and room to add and to round."""
_FRACTION_BITS = 32
_SLOPE_BITS = 15


def to_fixed(x: Array, exponent: int, dtype: DType) -> Array:
    return saturate(np.rint(np.ldexp(x.astype(FLOAT64), -exponent)), dtype)


def to_float(x: Array, exponent: int) -> Array:
    return np.asarray(np.ldexp(x.astype(FLOAT64), exponent))


def saturate(x: Array, dtype: DType) -> Array:
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(x, limits.min, limits.max), dtype)


def divide(x: Array, divisor: Array | int) -> Array:
    """By a positive divisor."""
    quotient, remainder = np.divmod(x, divisor)
    return np.asarray(quotient + (2 * remainder + (quotient & 1) > divisor))


def rescale(x: Array, old: int, new: int) -> Array:
    """From one exponent to another, as int64. What would overflow that stays too large for any tensor."""
    x, shift = x.astype(INT64, copy=False), min(abs(old - new), _BITS)
    if old >= new:
        return np.asarray(np.clip(x, -(1 << _BITS - shift), 1 << _BITS - shift) << shift)
    return np.asarray((x + ((1 << shift - 1) - 1) + ((x >> shift) & 1)) >> shift)


def total(terms: list[tuple[Array, int]], exponent: int) -> Array:
    """The sum of tensors with their exponents, rounded once, to `exponent`."""
    common = max(min(own for _, own in terms), exponent - _FRACTION_BITS)
    return rescale(np.asarray(sum(rescale(x, own, common) for x, own in terms)), common, exponent)


def as_multiplier(slope: float) -> tuple[int, int]:
    """A multiplier and an exponent that come nearest to a slope."""
    mantissa, exponent = math.frexp(slope)
    return round(math.ldexp(mantissa, _SLOPE_BITS)), exponent - _SLOPE_BITS
