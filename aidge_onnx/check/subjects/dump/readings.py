"""The ways in which a saved tensor may be read as one of the model: its element type, its codes and its layout."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.subjects.codes import DEQUANTIZING, QUANTIZING, grids
from aidge_onnx.check.subjects.dump.files import Entry
from aidge_onnx.check.verdict.difference import Bound, is_float, magnitude
from aidge_onnx.core.dtypes import FLOAT16, FLOAT32, FLOAT64, INT8, INT32, INT64, STRING, UINT8, Array, DType
from aidge_onnx.core.node import Node

CHANNELS_LAST, CHANNELS_FIRST = "channels-last", "channels-first, where the model has channels last"
SHIFTED = "codes of the other sign than the model's, 128 apart"
CODES = "integer codes at the model's scales"
REALS = "the real numbers that the model's codes stand for"
ROUNDED = "real numbers that are already rounded to the model's codes"
_ON_THE_GRID = 0.02
"""In steps."""
_OTHER_RAW_TYPES = {FLOAT32: (FLOAT16, FLOAT64), FLOAT16: (FLOAT32,), FLOAT64: (FLOAT32,), INT64: (INT32,)}


@dataclass(frozen=True, eq=False)
class Reading:
    entry: Entry
    place: str
    """The tensor of the model."""
    data: Array
    """As the model has it."""
    ways: frozenset[str] = frozenset()
    """What had to be assumed."""
    blur: Bound = 0.0
    """What saving it has lost."""
    is_a_guess: bool = False
    """A raw file may just as well have the wrong size, unless the values bear this out."""

    def assuming(self, way: str, data: Array) -> Reading:
        return replace(self, data=data, ways=self.ways | {way})


class Reader:
    """`trace` has the scales and zero points."""

    def __init__(self, model: Original, trace: Trace) -> None:
        self.model, self.trace, self.grids = model, trace, grids(model)
        self._readers = {name: node for node in reversed(model.graph.nodes) for name in model.reads[node][:1]}

    def readings(self, entry: Entry, place: str, dtype: DType, shape: Sequence[int]) -> list[Reading]:
        """All that give this type and shape, the plainest first."""
        size, found = math.prod(shape), []
        if entry.data.size == size or entry.is_raw:
            for typed in self._typed(entry, place, dtype, size):
                found += [self._blurred(laid) for laid in _laid_out(typed, tuple(shape))]
        if (codes := self._codes_for(place)) and dtype.kind == "f" and (entry.is_raw or entry.data.dtype.kind in "iu"):
            found += [self._as_codes(each, place, dtype) for each in self._integers(entry, codes, shape)]
        if codes and dtype.kind == "f" and place in self.trace.producers and not self._source_codes(place):
            found += [self._as_codes(each, place, dtype, ROUNDED) for each in self._rounded(entry, codes, shape)]
        if place in self.grids and dtype.kind in "iu" and (entry.is_raw or entry.data.dtype.kind == "f"):
            found += [self._as_reals(each, dtype) for each in self._reals(entry, place, shape)]
        return found

    def zero_point(self, name: str) -> Array | None:
        """Of a tensor of codes."""
        if name not in self.grids or (data := self.trace[name]).dtype.kind not in "iu":
            return None
        return self.grids[name].settings(data, self.trace)[1]

    def _typed(self, entry: Entry, place: str, dtype: DType, size: int) -> Iterator[Reading]:
        data, plain = entry.data, Reading(entry, place, entry.data)
        shifts = place in self.grids and dtype in (INT8, UINT8)
        if entry.is_raw:
            if dtype != STRING and data.size == size * dtype.itemsize:
                yield replace(plain, data=data.view(dtype))
                if shifts:
                    yield plain.assuming(SHIFTED, (data ^ np.uint8(128)).view(dtype))
            for other in _OTHER_RAW_TYPES.get(dtype, ()):
                if size and data.size == size * other.itemsize:
                    yield replace(_converted(replace(plain, data=data.view(other)), dtype), is_a_guess=True)
        elif data.dtype == dtype:
            yield plain
        elif data.dtype.kind == "V" and not is_float(data):  # as .npy holds bfloat16 and the like
            if data.itemsize == dtype.itemsize:
                yield replace(plain, data=data.view(dtype))
        elif STRING in (data.dtype, dtype) or data.dtype.kind == "c":
            return
        elif is_float(np.zeros(0, dtype)):
            if is_float(data) or entry.digits:
                yield _converted(plain, dtype)
        else:
            if _holds(dtype, data) and not (shifts and data.dtype in (INT8, UINT8)):
                yield replace(plain, data=data.astype(dtype))
            if shifts and _holds(dtype, shifted := data.astype(FLOAT64) + (128 if dtype == UINT8 else -128)):
                yield plain.assuming(SHIFTED, shifted.astype(dtype))

    def _blurred(self, reading: Reading) -> Reading:
        digits, data = reading.entry.digits, reading.data
        if digits and is_float(data) and not (digits.are_enough and data.itemsize <= 4):
            return replace(reading, blur=digits.rounding(data))
        narrow_types = {"float16", "bfloat16", "float32"} if data.itemsize > 4 else {"float16", "bfloat16"}
        if narrow := min(reading.ways & narrow_types, default=None):
            info = ml_dtypes.finfo(narrow)
            return replace(reading, blur=float(info.eps) / 2 * magnitude(data) + float(info.smallest_subnormal))
        return reading

    def _codes_for(self, name: str) -> str | None:
        """The codes that a tensor of floats comes from or turns into, by nodes that only move or cut its elements."""
        return self._source_codes(name) or next((n.results[0].name for n in self._way_to_codes(name)[-1:]), None)

    def _source_codes(self, name: str) -> str | None:
        while (node := self.trace.producers.get(name)) and self.model.reads[node]:
            name = self.model.reads[node][0]
            if isinstance(node.op, DEQUANTIZING):
                return name
            if not _keeps_scale(node):
                break
        return None

    def _way_to_codes(self, name: str) -> list[Node]:
        nodes = []
        while node := self._readers.get(name):
            nodes.append(node)
            if isinstance(node.op, QUANTIZING):
                return nodes
            if not _keeps_scale(node):
                break
            name = node.results[0].name
        return []

    def _integers(self, entry: Entry, codes: str, shape: Sequence[int]) -> list[Reading]:
        dtype = self.model.graph.value(codes).dtype
        if dtype is None and self.grids[codes].zero:
            dtype = self.trace[self.grids[codes].zero].dtype
        found = self.readings(entry, codes, dtype, shape) if dtype is not None and dtype.kind in "iu" else []
        return [each for each in found if REALS not in each.ways]

    def _rounded(self, entry: Entry, codes: str, shape: Sequence[int]) -> Iterator[Reading]:
        """A quantized runtime has only the codes of a layer's result, and may save the numbers that they stand for."""
        for reals in self._reals(entry, codes, shape):
            if (dtype := self.trace[codes].dtype).kind in "iu":
                scale, zero = self.grids[codes].settings(self.trace[codes], self.trace)
                if scale.ndim and self.trace[codes].shape != reals.data.shape:
                    continue
                nearest = self._as_reals(reals, dtype).data
                if (np.abs(reals.data / scale + zero - nearest) <= _ON_THE_GRID).all():
                    yield replace(reals, data=nearest)

    def _as_codes(self, codes: Reading, place: str, dtype: DType, way: str = CODES) -> Reading:
        """Where the model has the very same codes, they are compared as such."""
        producer = self.trace.producers.get(place)
        if producer and self._source_codes(place):
            are_the_same = self.model.reads[producer][0] == codes.place
        else:
            between = self._way_to_codes(place)[:-1]
            are_the_same = bool(producer) and all(isinstance(node.op, ops.ReLU | ops.Clip) for node in between)
        if are_the_same:
            return replace(codes.assuming(way, codes.data), is_a_guess=codes.entry.is_raw)
        real, precision = self.grids[codes.place].read(codes.data, self.trace)
        blur = precision.rounding if producer and not self._source_codes(place) else 0.0
        return replace(codes.assuming(way, real.astype(dtype)), place=place, blur=blur, is_a_guess=codes.entry.is_raw)

    def _reals(self, entry: Entry, place: str, shape: Sequence[int]) -> list[Reading]:
        data = entry.data
        if entry.is_raw and data.size == math.prod(shape) * FLOAT32.itemsize:
            data = data.view(FLOAT32)
        fits = data.size == math.prod(shape) and data.dtype.kind == "f" and np.isfinite(data).all()
        return list(_laid_out(Reading(entry, place, data, is_a_guess=entry.is_raw), tuple(shape))) if fits else []

    def _as_reals(self, reals: Reading, dtype: DType) -> Reading:
        scale, zero = self.grids[reals.place].settings(reals.data, self.trace)
        codes = np.clip(np.rint(reals.data / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
        return reals.assuming(REALS, np.asarray(codes, dtype))


def _keeps_scale(node: Node) -> bool:
    moves = ops.Reshape | ops.Transpose | ops.Flatten | ops.Squeeze | ops.Unsqueeze | ops.Identity
    return isinstance(node.op, moves | ops.ReLU | ops.Clip | ops.MaxPool)


def _holds(dtype: DType, numbers: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.array_equal(numbers.astype(dtype).astype(FLOAT64), numbers))


def _converted(reading: Reading, dtype: DType) -> Reading:
    with np.errstate(all="ignore"):
        data = reading.data.astype(dtype)
    return replace(reading, data=data) if reading.entry.digits else reading.assuming(reading.data.dtype.name, data)


def _laid_out(reading: Reading, shape: tuple[int, ...]) -> Iterator[Reading]:
    """Axes of size 1, such as the batch, may be missing or added."""
    data, seen = reading.data, []
    axes = list(range(len(shape)))
    orders = {"": axes}
    if len(shape) > 2 and not reading.entry.is_exact:
        orders[CHANNELS_LAST] = [0, *axes[2:], 1]
    if len(shape) > 3 and not (reading.entry.is_flat or reading.entry.is_exact):
        orders[CHANNELS_FIRST] = [0, axes[-1], *axes[1:-1]]
    for way, order in orders.items():
        long = [axis for axis in order if shape[axis] != 1]
        fits = reading.entry.is_flat or [size for size in data.shape if size != 1] == [shape[axis] for axis in long]
        if fits and long not in seen:
            seen.append(long)
            laid = np.asarray(data.reshape([shape[axis] for axis in order]).transpose(np.argsort(order)), order="C")
            yield reading.assuming(way, laid) if way else replace(reading, data=laid)
