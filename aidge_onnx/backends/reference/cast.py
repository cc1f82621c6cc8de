"""Cast. NumPy and ml_dtypes do the ordinary cases; this file is mostly about where they differ from ONNX."""

import re
from decimal import Decimal

import ml_dtypes
import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import (
    ALL_DTYPES,
    BFLOAT16,
    BOOL,
    FLOAT8S,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT64,
    INTEGERS,
    NARROW_FLOATS,
    NARROW_INTEGERS,
    STRING,
    Array,
    DType,
    as_dtype,
    dtype_name,
)
from aidge_onnx.core.types import Data
from aidge_onnx.ops.cast import Cast, CastLike, Convert

_CASTABLE = {dtype for dtype in ALL_DTYPES if dtype.kind != "c"}
_E8M0 = as_dtype("float8_e8m0fnu")
_NUMBER = re.compile(r"\s*[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)\s*", re.IGNORECASE | re.ASCII)


@register_forward(CastLike, "reference", _CASTABLE)
def cast_like(op: CastLike, x: Array, like: Array) -> Array:
    return cast(Cast(like.dtype, op.saturate, op.round_mode, op.infinity_to_nan), x)


@register_forward(Cast, "reference", _CASTABLE)
def cast(op: Cast, x: Array) -> Array:
    to = op.to
    if to not in _CASTABLE:
        raise ValueError(f"ONNX has no cast to {dtype_name(to)}")
    if x.dtype == to and to not in FLOAT8S:  # saturation changes an infinite float8
        return x
    x = _parse(x, to) if x.dtype == STRING else _native(x)
    if to == STRING:
        return _format(x)
    if to == BOOL:
        return np.asarray(x != 0)
    if to in NARROW_INTEGERS:
        return _to_narrow_integer(x, to)
    if to in INTEGERS:
        return _truncate(x, to) if x.dtype.kind == "f" else x.astype(to)
    if to == _E8M0:
        return _to_power_of_two(op, x.astype(FLOAT64))
    if to in NARROW_FLOATS or to == BFLOAT16:
        return _to_narrow_float(op, _float32_for_rounding(x))
    return x.astype(to)


def _native(x: Array) -> Array:
    """The same numbers, in a type of NumPy's own."""
    if x.dtype in NARROW_INTEGERS:
        return x.astype(INT8)
    return x.astype(FLOAT32) if x.dtype in NARROW_FLOATS or x.dtype == BFLOAT16 else x


def _truncate(x: Array, to: DType) -> Array:
    """Toward zero. ONNX leaves a float out of range undefined, and processors differ.

    So that every backend and machine agrees, it saturates at 64 bits, then wraps; NaN gives 0.
    """
    x = x.astype(FLOAT32) if x.itemsize < 4 else x
    whole = np.where(np.abs(x) < 2.0**63, x, 0).astype(INT64)
    whole = np.where(x >= 2.0**63, 2**63 - 1, np.where(x <= -(2.0**63), -(2**63), whole)).astype(to)
    if to == np.uint64:
        high = np.where((x >= 2.0**63) & (x < 2.0**64), x, 0).astype(to)
        return np.where(x >= 2.0**64, ~to.type(0), np.where(x >= 2.0**63, high, whole))
    return whole


def _to_narrow_integer(x: Array, to: DType) -> Array:
    """By ONNX's note on 4-bit integers: ties go to even, and the low bits are kept. NaN and infinity give 0."""
    if x.dtype.kind == "f":
        x = np.fmod(np.rint(np.where(np.isfinite(x), x, 0)), 256)
    limits = ml_dtypes.iinfo(to)  # its versions disagree on what does not fit, so it is given only what does
    return np.asarray((x.astype(INT16) - limits.min) % 2**limits.bits + limits.min, INT8).astype(to)


def _float32_for_rounding(x: Array) -> Array:
    """Round to odd, after which a second rounding to fewer bits gives what a single one would have."""
    if x.dtype.kind in "iu" and x.itemsize == 8:  # first keep 53 bits, the last of them sticky
        low = x & x.dtype.type(0x7FF)
        x = np.where(np.abs(x.astype(FLOAT64)) >= 2.0**53, (x - low) | (low != 0).astype(x.dtype) << 11, x)
    elif x.itemsize < 4 or x.dtype == FLOAT32:
        return x.astype(FLOAT32)
    exact = x.astype(FLOAT64)
    near = exact.astype(FLOAT32)
    bits = near.view(np.uint32) - (np.abs(near) > np.abs(exact))
    return np.asarray(bits | (near != exact), np.uint32).view(FLOAT32)


def _to_narrow_float(op: Cast, x: Array) -> Array:
    if op.to in FLOAT8S and op.saturate:
        if op.infinity_to_nan and op.to.name.endswith("fnuz"):
            x = np.where(np.isinf(x), np.nan, x)
        largest = float(ml_dtypes.finfo(op.to).max)
        x = np.clip(x, -largest, largest)
    return x.astype(op.to)


def _to_power_of_two(op: Cast, x: Array) -> Array:
    magnitude = np.abs(x)
    fraction, exponent = np.frexp(magnitude)  # the fraction is in [0.5, 1)
    rounds_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[op.round_mode]
    below, above = magnitude < 2.0**-127, magnitude > 2.0**127
    code = np.where(below, 0, np.where(above, 254, exponent + 126 + rounds_up))
    invalid = np.isnan(x) if op.saturate else np.isnan(x) | below | above
    return np.where(invalid, 255, code).astype(np.uint8).view(_E8M0)


def _parse(x: Array, to: DType) -> Array:
    texts = x.ravel().tolist()
    if (bad := next((text for text in texts if not _NUMBER.fullmatch(text)), None)) is not None:
        raise ValueError(f"the string {bad!r:.40} is not a number")
    if to not in INTEGERS | NARROW_INTEGERS:
        return np.array([float(text) for text in texts], FLOAT64).reshape(x.shape)
    numbers = [Decimal(text) for text in texts]  # a float would round integers above 2**53
    if not all(number.is_finite() and -(2**63) <= number < 2**64 for number in numbers):
        raise ValueError("a string is not a number that fits an integer")
    return np.array([int(number) % 2**64 for number in numbers], np.uint64).reshape(x.shape)


def _format(x: Array) -> Array:
    """Plain decimals, with the fewest digits that read back as the same number."""
    if x.dtype.kind != "f":
        texts = [str(int(number)) for number in x.flat]
    else:
        special = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}
        wide = x.astype(FLOAT32) if x.itemsize < 4 else x
        texts = [special.get(text, text) for text in (np.format_float_positional(v, trim="-") for v in wide.flat)]
    return np.array(texts, STRING).reshape(x.shape)


@register_forward(Convert, "reference")
def convert(op: Convert, x: Data) -> Data:
    """What it does to the numbers. Moving them is the scheduler's work."""
    return x if op.to is None or op.to == x.dtype else cast(Cast(op.to), x)
