"""What a narrow type may make of a tensor, and the words for what it loses."""

from __future__ import annotations

import numpy as np

from aidge_onnx.check.verdict.difference import likeness, numeric
from aidge_onnx.check.verdict.side_by_side.counterpart import Counterpart
from aidge_onnx.core.dtypes import Array

_MASK, _NARROW_MASK, _LOWEST_HALF = 1e8, 1e4, -65504
_SATURATED_DB, _ERASED_DB = 10, 3
"""With less signal-to-noise than this, a range is too small for its tensor, or a step too large."""


def expected(ours: Array, theirs: Counterpart, constant: bool = False) -> Array:
    """Our numbers as the other side's type can hold them, but for rounding."""
    precision, x, y = theirs.precision, numeric(ours), numeric(theirs.data)
    if precision.quantized:
        return np.asarray(np.clip(x, precision.low, precision.high), ours.dtype)
    # A number that stands for infinity, as in a mask, is as good as any other that does.
    masks = ((x <= -_MASK) & (y <= -_NARROW_MASK)) | ((np.abs(x / _LOWEST_HALF - 1) < 0.01) & (y == -np.inf))
    return np.asarray(np.where(masks | (constant & (x >= _MASK) & (y >= _NARROW_MASK)), y, x), ours.dtype)


def taken_over(ours: Array, theirs: Counterpart) -> Array:
    """Their input or weight, as far as it is a rounding of ours. What is wrong in it then shows in its readers."""
    centre, rounding = expected(ours, theirs, constant=True), theirs.precision.rounding
    with np.errstate(invalid="ignore"):
        near = np.clip(numeric(theirs.data), centre - rounding, centre + rounding)
    return np.asarray(np.where(np.isnan(near), centre, near), ours.dtype)


def overflows(ours: Array, theirs: Counterpart) -> bool:
    return bool((np.isfinite(expected(ours, theirs)) & ~np.isfinite(numeric(theirs.data))).any())


def saturates(ours: Array, theirs: Counterpart) -> bool:
    precision = theirs.precision
    margin = 2 * precision.rounding
    return precision.quantized and bool(((ours < precision.low - margin) | (ours > precision.high + margin)).any())


def is_cut_off(ours: Array, theirs: Counterpart) -> bool:
    """Whether saturation takes much of the tensor."""
    return ours.shape == theirs.data.shape and likeness(expected(ours, theirs), ours)[0] < _SATURATED_DB


def is_erased(ours: Array, theirs: Counterpart) -> bool:
    """Whether the steps are so large that rounding takes half of the tensor."""
    return likeness(theirs.data, expected(ours, theirs))[0] < _ERASED_DB
