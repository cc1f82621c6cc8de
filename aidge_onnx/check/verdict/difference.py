"""How far two results are apart."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, FLOATS, NARROW_FLOATS, STRING, Array
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.inputs.files import flattened

Bound: TypeAlias = Array | float
"""How far each element may be off."""
_SAMPLE = 1 << 15


@dataclass(frozen=True)
class Element:
    index: tuple[int, ...]
    ours: Any
    theirs: Any
    allowed: float


@dataclass(frozen=True)
class Difference:
    """A NaN or an infinity that only one side has is an infinite error."""

    output: str
    size: int = 0
    differing: int = 0
    beyond: int = 0
    """How many elements are off by more than is allowed."""
    absolute: float = 0.0
    relative: float = 0.0
    """The largest error over the largest finite magnitude of the other side."""
    share: float = 0.0
    """The largest error as a share of what is allowed."""
    worst: Element | None = None
    mismatch: str = ""
    """Set where the types or shapes differ, so that elements cannot be compared."""
    snr_db: float | None = None
    cosine: float | None = None
    """The signal-to-noise ratio and the cosine of the angle between the two, where two files' floats are compared."""


def measure(name: str, ours: Data, theirs: Data, allowed: Bound = 0.0, exempt: Array | bool = False) -> Difference:
    """The elements that are `exempt` differ, but never by too much."""
    a, b = dense(ours), dense(theirs)
    if _structure(ours) != _structure(theirs):
        mismatch = f"{_describe(ours)} where {_describe(theirs)} is expected"
        size = b.size or 1
        return Difference(name, size, size, 0 if exempt is True else size, np.inf, np.inf, np.inf, mismatch=mismatch)
    if np.array_equal(a, b) or not (differing := int(np.count_nonzero((error := errors(a, b)) > 0))):
        return Difference(name, b.size)
    position = np.argmax(error)
    largest, beyond, most = float(error.flat[position]), differing, np.inf
    if np.ndim(allowed) or allowed or exempt is not False:
        with np.errstate(all="ignore"):
            share = np.asarray(error / allowed)  # NaN where both are 0 or both infinite
        most = float(np.fmax.reduce(share, None, initial=1 if largest == np.inf else 0))
        wrong = (share > 1) & ~np.asarray(exempt) if most > 1 else False
        if beyond := int(np.count_nonzero(wrong)):
            position = np.argmax(np.where(wrong, error, 0))
    index = tuple(map(int, np.unravel_index(position, b.shape)))
    worst = Element(index, _plain(a[index]), _plain(b[index]), float(np.broadcast_to(allowed, b.shape)[index]))
    return Difference(name, b.size, differing, beyond, largest, largest / (peak(b) or 1), most, worst)


def likeness(copy: Array, signal: Array) -> tuple[float, float]:
    """The signal-to-noise ratio in dB, and the cosine. What is not finite must be the same on both sides."""
    x, y = (np.asarray(side, np.result_type(numeric(side), FLOAT64)).ravel() for side in (signal, copy))
    if not (finite := np.isfinite(x) & np.isfinite(y)).all():
        if not np.array_equal(x[~finite], y[~finite], equal_nan=True):
            return -np.inf, 0.0
        x, y = x[finite], y[finite]
    with np.errstate(all="ignore"):
        size, other, noise = (np.sqrt(np.square(np.abs(each)).sum()) for each in (x, y, x - y))
        if not noise:
            return np.inf, 1.0
        cosine = np.real((x * y.conj()).sum()) / size / other if size and other else 0.0
        return float(20 * np.log10(size / noise)), float(np.clip(cosine, -1, 1))


def worst_of(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda difference: (difference.beyond > 0, difference.relative, difference.differing))


def errors(a: Array, b: Array) -> Array:
    """For each element. NaN equals NaN."""
    if b.dtype == STRING:
        return np.asarray(a != b, FLOAT32)
    with np.errstate(all="ignore"):
        x, y = numeric(a), numeric(b)
        error = np.asarray(x - y)
        error = np.asarray(np.abs(error, out=None if error.dtype.kind == "c" else error))
    if not is_float(b):  # even float64 loses the last bits of a large integer
        return np.asarray(np.maximum(error, a != b))
    if not np.isfinite(error.max(initial=0)):
        error[np.isnan(error)] = np.inf
        error[(x == y) | (np.isnan(x) & np.isnan(y))] = 0
    return error


def is_float(data: Data) -> bool:
    return isinstance(data, np.ndarray) and (data.dtype in FLOATS | NARROW_FLOATS or data.dtype.kind == "c")


def numeric(array: Array) -> Array:
    """The same numbers in a type that NumPy can calculate with."""
    return array if array.dtype.kind == "c" else np.asarray(array, FLOAT64 if _is_wide(array) else FLOAT32)


def magnitude(array: Array) -> Array:
    """Absolute values, with 0 for what is not finite."""
    size = np.asarray(np.abs(numeric(array)))
    if not np.isfinite(size.max(initial=0)):
        size[~np.isfinite(size)] = 0
    return size


def peak(array: Array) -> float:
    return 0.0 if array.dtype == STRING else float(magnitude(array).max(initial=0))


def dense(data: Data) -> Array:
    """A tensor itself, or all the elements of a sequence or a map in a row."""
    if isinstance(data, np.ndarray):
        return data
    row = np.concatenate([part.ravel() for _, part in flattened("", data)] or [np.zeros(0)])
    if row.dtype.kind == "U":
        return row.astype(STRING)
    return row.astype(FLOAT32) if row.dtype == FLOAT64 and _holds_maps(data) else row


def _is_wide(array: Array) -> bool:
    return array.itemsize >= 4 and array.dtype != FLOAT32


def _holds_maps(data: Data) -> bool:
    return isinstance(data, dict) or (isinstance(data, list) and any(isinstance(item, dict) for item in data))


def _structure(data: Data) -> Any:
    if isinstance(data, list):
        return list(map(_structure, data))
    return list(data) if isinstance(data, dict) else type_of(data)


def _describe(data: Data) -> str:
    if isinstance(data, list):
        return f"a sequence of {len(data)} ({', '.join(map(_describe, data[:4]))}{', ...' if len(data) > 4 else ''})"
    return f"a map with the keys {list(data)!r:.80}" if isinstance(data, dict) else str(type_of(data) or "nothing")


def _plain(element: Any) -> Any:
    """With the digits that its own type needs."""
    if isinstance(element, str):
        return element
    array = np.asarray(element)
    if array.dtype.kind == "c":
        return str(array)
    return float(str(numeric(array)[()])) if is_float(array) else array.item()


def relative_gap(ours: Data, theirs: Data) -> float:
    """The largest error of an element, over its size or that of a smallish one. A mask or an outlier hides nothing."""
    if (difference := measure("", ours, theirs)).mismatch or not difference.differing:
        return difference.relative
    a, b = dense(ours), dense(theirs)
    if b.dtype == STRING:
        return np.inf
    size = magnitude(b)
    smallish, limits = _smallish(size), np.finfo(size.dtype)
    near_one = 4 * limits.eps * min(1.0, size.max())  # as a probability that is all but 0 has it
    near_one = max(near_one, limits.tiny)  # subnormal numbers have lost their digits
    with np.errstate(all="ignore"):
        return float(
            np.nan_to_num((errors(a, b) - near_one) / (size + smallish), nan=np.inf, posinf=np.inf).max(initial=0)
        )


def _smallish(size: Array) -> float:
    """Well above what cancelling leaves of a few elements, but not far above the elements that are near those."""
    if not (sample := size[size > 0]).size:
        return 1.0
    sample = sample[:: sample.size // _SAMPLE + 1]
    most = 32 * float(np.quantile(sample, 0.02, method="lower"))
    with np.errstate(over="ignore"):
        return min(most, 2 * float(np.quantile(sample[sample <= most], 0.5, method="lower")))
