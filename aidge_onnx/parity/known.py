"""Where onnxruntime is known to differ from the specification, which we follow, or where that leaves a result open.

Each entry says which elements it excuses, as narrowly as it can, so that it does not hide a fault beside them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias

import ml_dtypes
import numpy as np

from aidge_onnx.core.dtypes import FLOAT8S, FLOAT64, INTEGERS, NARROW_INTEGERS, STRING, Array
from aidge_onnx.core.types import Data
from aidge_onnx.parity.difference import is_float
from aidge_onnx.parity.original import Evaluation

Excuse: TypeAlias = Callable[[Evaluation, Data, Data], Array | bool]
"""From the node, our result and onnxruntime's: the elements that may differ, or True if even the shape may."""

_KNOWN: list[tuple[list[str], str, Excuse]] = []


def known_differences(evaluation: Evaluation, ours: Data, theirs: Data) -> Iterator[tuple[str, Array | bool]]:
    """The reasons that apply, each with the elements that it excuses."""
    for op_types, reason, excuse in _KNOWN:
        if evaluation.op_type in op_types:
            with np.errstate(all="ignore"):
                excused = excuse(evaluation, ours, theirs)
            if np.any(excused):
                yield reason, excused


def _known(op_types: str, reason: str) -> Callable[[Excuse], Excuse]:
    def add(excuse: Excuse) -> Excuse:
        _KNOWN.append((op_types.split(), reason, excuse))
        return excuse

    return add


@_known("Cast CastLike", "the specification leaves the cast of a float that is out of an integer's range undefined")
def _out_of_range(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    if not (is_float(x := evaluation.input(0)) and theirs.dtype in INTEGERS | NARROW_INTEGERS):
        return False
    limits = ml_dtypes.iinfo(theirs.dtype)
    whole = (np.rint if theirs.dtype in NARROW_INTEGERS else np.trunc)(x.astype(FLOAT64))
    return np.asarray(~((whole >= limits.min) & (whole < limits.max + 1)))


@_known("Cast CastLike", "a tie goes to the even 4-bit or 2-bit integer, and onnxruntime rounds it away from zero")
def _narrow_tie(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    x = evaluation.input(0)
    return is_float(x) and theirs.dtype in NARROW_INTEGERS and np.asarray(x.astype(FLOAT64) % 1 == 0.5)


@_known("Cast CastLike", "onnxruntime departs from the specification's tables beyond the largest float8")
def _beyond_float8(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    if not (is_float(x := evaluation.input(0)) and theirs.dtype in FLOAT8S):
        return False
    if evaluation.attribute("saturate", 1):
        return np.asarray(np.isinf(x.astype(FLOAT64)))
    return np.asarray(np.abs(x.astype(FLOAT64)) > float(ml_dtypes.finfo(theirs.dtype).max))


@_known("Cast CastLike", "the specification does not say how many digits a float has as a string")
def _digits(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    if not (is_float(x := evaluation.input(0)) and theirs.dtype == STRING):
        return False
    try:
        return np.asarray(ours.shape == x.shape and ours.astype(FLOAT64).astype(x.dtype) == x)
    except ValueError:
        return False


@_known("Slice", "with a negative step, onnxruntime reads an end of INT32_MAX or INT64_MAX as the far end")
def _end_of_time(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    ends, steps = evaluation.input(2), evaluation.input(4)
    return steps is not None and ours.size == 0 and bool((np.isin(ends, (2**31 - 1, 2**63 - 1)) & (steps < 0)).any())


@_known("TopK", "with sorted=0 the specification leaves the order open")
def _unsorted(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    axis = evaluation.attribute("axis", -1)
    return not evaluation.attribute("sorted", 1) and np.array_equal(np.sort(ours, axis), np.sort(theirs, axis))
