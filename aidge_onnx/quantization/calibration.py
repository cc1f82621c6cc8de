"""Choosing scales from what a graph computes on samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.reference.fixed_point import decode, encode
from aidge_onnx.core.dtypes import FLOAT64, Array, DType
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.fixed_point import WIDEST_EXPONENT, Encoding, bounds_of
from aidge_onnx.quantization.selection import CHOOSING, Scheme, data_inputs, keeps_encoding

Method: TypeAlias = Literal["tuned", "minmax", "mse"]

_UNBOUNDED = -math.inf, math.inf
_EXPONENTS = 6
"""How many are tried, from the one at which nothing saturates down."""
_DOUBT = 2.0
"""Up to its square in samples, the headroom is the whole ratio of their greatest peak to their usual one."""
_SHARES = 0.95 ** np.array([0, 1, 2, 3, 4, 6, 8, 10, 13, 16, 20, 25, 32, 40, 50])
"""Of the full range, that are tried."""
_TAIL, _BULK, _MOST_PARTS = 512, 4096, 8


@dataclass(frozen=True)
class Format:
    dtype: DType
    scheme: Scheme
    method: Method


def bounds_read(value: Value, depth: int = 0) -> tuple[float, float]:
    """Beyond these, a ReLU or a Clip hides a value from all its readers, so it may as well saturate."""
    if value.is_output or not value.uses or depth > 4:
        return _UNBOUNDED
    found = []
    for node, position in value.uses:
        if position == 0 and isinstance(node.op, CHOOSING) and len(node.outputs) == 1:
            found.append(bounds_read(node.results[0], depth + 1))
        else:
            found.append((position == 0 and bounds_of(node.op, node.inputs)) or _UNBOUNDED)
    return min(low for low, _ in found), max(high for _, high in found)


def slope_read(value: Value) -> float:
    """How much its negative numbers count, which is less if only a LeakyReLU reads it."""
    slopes = [abs(node.op.negative_slope) if isinstance(node.op, ops.LeakyReLU) else 1 for node, _ in value.uses]
    return 1 if value.is_output else min(max(slopes, default=1), 1)


def as_read(value: Value, x: Array) -> Array:
    bounds = bounds_read(value)
    return x if bounds == _UNBOUNDED else np.asarray(np.clip(x, *bounds))


@dataclass
class Sketch:
    """Numbers that stand for many more: the greatest and the least as they are, and a draw from the others."""

    parts: list[tuple[Array, Array]] = field(default_factory=list)
    """Numbers, and how many each stands for."""
    peaks: list[float] = field(default_factory=list)
    """Of each sample."""

    def add(self, x: Array) -> None:
        x, random = x.ravel(), np.random.default_rng(len(self.peaks))
        if x.size <= 2 * _TAIL + _BULK:
            self.parts.append((x.astype(FLOAT64), np.ones(x.size)))
        else:
            x = np.sort(x)
            bulk = x[_TAIL:-_TAIL]
            drawn = bulk[((np.arange(_BULK) + random.random(_BULK)) * (bulk.size / _BULK)).astype(int) % bulk.size]
            counts = np.repeat([1, bulk.size / _BULK, 1], [_TAIL, _BULK, _TAIL])
            self.parts.append((np.concatenate([x[:_TAIL], drawn, x[-_TAIL:]], dtype=FLOAT64), counts))
        self.peaks.append(float(np.abs(self.parts[-1][0]).max(initial=0)))
        if sum(numbers.size for numbers, _ in self.parts) > _MOST_PARTS * _BULK:
            self._shrink(random)

    def _shrink(self, random: np.random.Generator) -> None:
        numbers, counts = self.joined()
        order = np.argsort(numbers)
        bulk, ends = order[_TAIL:-_TAIL], np.concatenate([order[:_TAIL], order[-_TAIL:]])
        totals = np.cumsum(counts[bulk])
        share = totals[-1] / (2 * _BULK)
        drawn = bulk[np.searchsorted(totals[:-1], (np.arange(2 * _BULK) + random.random(2 * _BULK)) * share)]
        self.parts = [(numbers[ends], counts[ends]), (numbers[drawn], np.full(drawn.size, share))]

    def joined(self) -> tuple[Array, Array]:
        return np.concatenate([part[0] for part in self.parts]), np.concatenate([part[1] for part in self.parts])

    @property
    def peak(self) -> float:
        return float(np.max(self.peaks))

    @property
    def headroom(self) -> float:
        """By how much other samples may exceed these: more if these are few, and differ among themselves."""
        usual = float(np.median(self.peaks))
        return float(min(self.peak / usual if usual else 1, 2) ** min(_DOUBT / math.sqrt(len(self.peaks)), 1))


def choose_encodings(nodes: Sequence[Node], sketches: dict[Value, Sketch], format: Format) -> dict[str, Encoding]:
    """By name, for each value of these nodes that some scale can cover."""
    groups = {value: [value] for value, sketch in sketches.items() if is_coverable(sketch.peak)}
    owners = {value: value for value in groups}  # the value whose scale each one has
    for node in nodes:
        first, result = data_inputs(node)[0], node.results[0]
        if keeps_encoding(node) and first in owners:
            owners |= dict.fromkeys(node.results, owners[first])
        elif isinstance(node.op, ops.Concat) and format.method == "tuned" and result in owners:
            for x in data_inputs(node):  # what is rounded to the Concat's scale at once is not rounded twice
                old = owners.get(x)
                if old and old is not result and not _is_softmax(old) and len(x.uses) == 1:
                    is_near = sketches[result].peak <= 2 * max(sketches[each].peak for each in groups[old])
                    if is_near or _leads_only_to(old, x):
                        groups[result] += groups.pop(old)
                        owners |= {each: result for each, owner in owners.items() if owner is old}
    chosen = {}
    for owner in dict.fromkeys(owners.values()):
        parts = [_weighted(value, sketches[value], format) for value in groups[owner]]
        chosen[owner] = (
            _for_softmax(format)
            if _is_softmax(owner) and owner.producer in nodes
            else best_encoding(*Sketch(parts).joined(), format)
        )
    return {value.name: chosen[owner] for value, owner in owners.items()}


def _leads_only_to(source: Value, end: Value) -> bool:
    while source is not end and len(source.uses) == 1 and len(source.uses[0][0].results) == 1 and not source.is_output:
        source = source.uses[0][0].results[0]
    return source is end and not end.is_output


def _weighted(value: Value, sketch: Sketch, format: Format) -> tuple[Array, Array]:
    numbers, counts = sketch.joined()
    if format.method != "tuned":
        return numbers, counts
    numbers = np.clip(as_read(value, numbers * sketch.headroom), -(2.0**WIDEST_EXPONENT), 2.0**WIDEST_EXPONENT)
    return numbers, np.where(numbers < 0, counts * slope_read(value) ** 2, counts)


def _is_softmax(value: Value) -> bool:
    return value.producer is not None and isinstance(value.producer.op, ops.Softmax)


def _for_softmax(format: Format) -> Encoding:
    """The one that TFLite and CMSIS-NN demand."""
    limits = np.iinfo(format.dtype)
    return Encoding.of(format.dtype, 2.0**-limits.bits, limits.min)


def best_encoding(numbers: Array, counts: Array, format: Format) -> Encoding:
    """With one scale: the finest at which nothing saturates, or the one with the least squared error."""

    def error(encoding: Encoding) -> float:
        return float(np.sum(np.square(decode(encode(numbers, encoding), encoding, FLOAT64) - numbers) * counts))

    low, high, dtype = float(numbers.min(initial=0)), float(numbers.max(initial=0)), format.dtype
    if format.scheme == "pow2":
        exponent = covering_exponent(max(-low, high), dtype)
        assert exponent is not None
        finest = exponent if format.method == "minmax" else max(exponent - _EXPONENTS + 1, -WIDEST_EXPONENT)
        return min((Encoding.of(dtype, 2.0**each) for each in range(exponent, finest - 1, -1)), key=error)
    if format.method != "minmax":
        high = min(high * _SHARES, key=lambda high: error(_spanning(low, high, dtype))) if high else 0
        low = min(low * _SHARES, key=lambda low: error(_spanning(low, high, dtype))) if low else 0
    return _spanning(low, high, dtype)


def _spanning(low: float, high: float, dtype: DType) -> Encoding:
    limits = np.iinfo(dtype)
    scale = max((high - low) / (limits.max - limits.min), 2.0**-WIDEST_EXPONENT) if high > low else 1
    return Encoding.of(dtype, scale, limits.min + round(-low / scale))


def is_coverable(peak: float) -> bool:
    return peak <= 2.0**WIDEST_EXPONENT


def covering_exponent(peak: float, dtype: DType) -> int | None:
    """The lowest at which nothing up to `peak` saturates."""
    if not is_coverable(peak):
        return None
    return math.ceil(math.log2(max(peak / np.iinfo(dtype).max, 2.0**-WIDEST_EXPONENT)))
