"""Which tensor of the model each one of a dump is, and how it is to be read."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.subjects.dump.files import Entry
from aidge_onnx.check.subjects.dump.modules import Modules, batch_norms_after
from aidge_onnx.check.subjects.dump.names import tensor_names
from aidge_onnx.check.subjects.dump.readings import CHANNELS_FIRST, CHANNELS_LAST, Reader, Reading
from aidge_onnx.check.verdict.difference import is_float
from aidge_onnx.core.dtypes import FLOAT64, STRING, Array
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.errors import InputError

ALIKE, _SAME, _ROUNDED, _BEST = 6.0, 20.0, 80.0, 120.0
"""Fits in dB: more than chance, the same tensor, the same but for rounding, and the most that is told apart."""
_LEAD, _SAMPLE, _FEW = 10.0, 4096, 16
_RESHAPES = ops.Reshape | ops.Flatten | ops.Squeeze | ops.Unsqueeze | ops.Identity | ops.Dropout


@dataclass(frozen=True)
class Claim:
    """What the name of an entry says."""

    places: Sequence[str] = ()
    how: str = ""
    is_module: bool = False


def fit(data: Array, wanted: Array) -> float:
    """How far the differences lie below the variation of what is wanted, in dB, on a sample of the elements."""
    if data.shape != wanted.shape:
        return -np.inf
    if STRING in (data.dtype, wanted.dtype) or wanted.dtype.kind == "c" or not wanted.size:
        return _BEST if np.array_equal(data, wanted) else 0.0
    with np.errstate(all="ignore"):
        x, y = (each.ravel()[_sample(each.size)].astype(FLOAT64) for each in (data, wanted))
        both = np.isfinite(x) & np.isfinite(y)
        if np.mean(~both & (x != y) & (np.isnan(x) != np.isnan(y))) > 0.1 or not both.any():
            return 0.0
        noise, signal = np.square(x[both] - y[both]).mean(), y[both].var() or np.square(y[both]).mean()
        return float(np.clip(np.nan_to_num(10 * np.log10(signal / noise)), -_BEST, _BEST)) if noise else _BEST


@cache
def _sample(size: int) -> Array | slice:
    return slice(None) if size <= _SAMPLE else np.sort(np.random.default_rng(0).integers(0, size, _SAMPLE))


class Placing:
    """Values are compared with what onnxruntime computes from the inputs alone.

    They choose among the readings of a tensor, and place one whose name says nothing. They never overrule its name.
    """

    def __init__(self, model: Original, modules: Modules, claims: Mapping[Entry, Claim], feeds: Mapping[str, Data]):
        self.graph, self.modules, self.claims = model.graph, modules, dict(claims)
        self.trace = Trace(model, model.graph, feeds)
        self.reader = Reader(model, self.trace)
        self.tensors = [name for name in tensor_names(self.graph) if isinstance(self.trace[name], np.ndarray)]
        self.placed: dict[str, Reading] = {}
        self.left_out: defaultdict[str, list[str]] = defaultdict(list)
        """The keys, by the reason."""
        self.by_values: set[Entry] = set()
        self.overwritten: list[str] = []
        options = {entry: found for entry in claims if (found := self._by_name(entry))}
        self._votes = self._count_votes(options.values())
        for readings in options.values():
            self._place(self._choose(readings))
        foreign = [entry for entry, claim in self.claims.items() if not claim.places]
        found = [reading for entry in foreign if (reading := self._by_values(entry))]
        for reading in sorted(found, key=self.fit, reverse=True):
            self._place(reading)

    def fit(self, reading: Reading) -> float:
        return fit(reading.data, self.trace[reading.place])

    def _readings(self, entry: Entry, places: Iterable[str]) -> list[Reading]:
        arrays = {name: y for name in places if isinstance(y := self.trace[name], np.ndarray)}
        found = (each for name, y in arrays.items() for each in self.reader.readings(entry, name, y.dtype, y.shape))
        return [each for each in found if not each.is_a_guess or self.fit(each) >= ALIKE]

    def _by_name(self, entry: Entry) -> list[Reading]:
        claim = self.claims[entry]
        if claim.is_module or not claim.places:
            return self._of_module(entry, claim.places)
        place, wanted = claim.places[0], self.trace[claim.places[0]]
        if not isinstance(wanted, np.ndarray):
            self.left_out["the model has a sequence or a map there"].append(entry.key)
            return []
        if found := self._readings(entry, [place]):
            return found
        if entry.is_raw or (entry.is_flat and entry.data.size != wanted.size and (entry.digits or wanted.ndim > 1)):
            unit, size = ("bytes", wanted.nbytes) if entry.is_raw else ("numbers", wanted.size)
            raise InputError(
                f"{entry.key!r} in the dump has the wrong size: {entry.data.size:,} {unit}, "
                f"where {place!r}, {type_of(wanted)}, has {size:,}."
            )
        if is_float(wanted) and entry.data.dtype.kind in "iu" and entry.data.size == wanted.size:
            raise InputError(
                f"{entry.key!r} in the dump holds integers, but the model has no scale for {place!r}. "
                "Check the quantized model that they come from, or save real numbers."
            )
        return [Reading(entry, place, entry.data)]  # its shape or its type is a fault

    def _of_module(self, entry: Entry, places: Sequence[str]) -> list[Reading]:
        if not (found := self._readings(entry, reversed(places))):  # a hook keeps the last call
            self.claims[entry] = Claim()
            return []
        best = max(found, key=self.fit)
        if self._lacks_its_batch_norm(best):
            self.left_out["the file has folded a BatchNorm into that module"].append(entry.key)
            return []
        later = self._readings(entry, [name for place in places for name in self.modules.overwriting(place)])
        overwriter = max(later, key=self.fit, default=best)
        if self.fit(overwriter) >= max(_SAME, self.fit(best) + _LEAD):
            self.overwritten.append(entry.key)
            best = overwriter
        return [each for each in (*found, *later) if each.place == best.place]

    def _lacks_its_batch_norm(self, reading: Reading) -> bool:
        if not self.modules.may_hold_a_batch_norm(reading.place):
            return False
        alike = (entry for entry in self.claims if entry.data.shape == reading.entry.data.shape)
        absent = (entry.key for entry in alike if not self.claims[entry].places)
        if batch_norms_after(reading.entry.key, absent):
            return True
        return self.modules.has_new_weights(reading.place) and self.fit(reading) < _ROUNDED

    def _count_votes(self, options: Iterable[list[Reading]]) -> Counter[tuple[str, int, bool]]:
        """For and against each way of reading, by the tensors that show it. A Transpose could fake a layout."""
        votes: Counter[tuple[str, int, bool]] = Counter()
        for readings in options:
            best, producer = max(readings, key=self.fit), self.trace.producers.get(readings[0].place)
            if (producer and isinstance(producer.op, ops.Transpose)) or (readings[1:] and self.fit(best) < ALIKE):
                continue
            for way in {way for each in readings for way in each.ways}:
                others = [self.fit(each) for each in readings if (way in each.ways) != (way in best.ways)]
                if self.fit(best) > max(others, default=-np.inf) + ALIKE:
                    votes[*_topic(way, best), way in best.ways] += 1
            if not readings[1:] and not best.ways and producer and _shows_layout(best.data):
                votes.update((*_topic(way, best), False) for way in (CHANNELS_LAST, CHANNELS_FIRST))
        return votes

    def _choose(self, readings: list[Reading]) -> Reading:
        """A tensor that alone would fit another way than the rest of the dump is wrong, and is not excused by that."""

        def votes(reading: Reading) -> list[tuple[int, int]]:
            topics = (_topic(way, reading) for way in reading.ways)
            return [(self._votes[*topic, True], self._votes[*topic, False]) for topic in topics]

        is_input = readings[0].place in self.trace.given
        credible = [
            each for each in readings if is_input or all(pro > 1 or (pro and not con) for pro, con in votes(each))
        ]
        if self.fit(best := max(credible or readings, key=self.fit)) >= ALIKE:
            return best
        return max(readings, key=lambda each: sum(pro - con for pro, con in votes(each)))

    def _by_values(self, entry: Entry) -> Reading | None:
        fits: dict[str, tuple[float, Reading]] = {}
        for each in sorted(self._readings(entry, self.tensors), key=lambda each: _is_reshaped(each) or bool(each.ways)):
            if (score := self.fit(each)) > fits.get(root := self._root(each.place), (-np.inf,))[0]:
                fits[root] = score, each
        ranked = sorted(fits.values(), key=lambda pair: pair[0], reverse=True)
        variety = len(np.unique(ranked[0][1].data.ravel()[_sample(ranked[0][1].data.size)])) if ranked else 0
        if variety < 3 or ranked[0][0] < (_SAME if variety >= _FEW else _ROUNDED):
            self.left_out["neither name nor values match a tensor of the model"].append(entry.key)
            return None
        rivals = [each for score, each in ranked if score > ranked[0][0] - _LEAD]
        # Moving elements about gives the same tensor in another layout.
        rivals = [each for each in rivals if len(each.ways) == min(len(other.ways) for other in rivals)]
        rivals = [each for each in rivals if each.place not in self.placed] or rivals[:1]
        if rivals[1:] and self.fit(rivals[1]) >= _ROUNDED:
            raise two_places(entry, [each.place for each in rivals], "values")
        if rivals[1:]:
            self.left_out["the values are near to several tensors of the model"].append(entry.key)
            return None
        self.by_values.add(entry)
        return rivals[0]

    def _root(self, name: str) -> str:
        """The first tensor that has the same elements in the same order."""
        while (node := self.trace.producers.get(name)) and isinstance(node.op, _RESHAPES):
            name = self.trace.original.reads[node][0]
        return name

    def _place(self, reading: Reading) -> None:
        first = self.placed.setdefault(reading.place, reading)
        if first is reading:
            return
        entries = first.entry, reading.entry
        if reading.entry not in self.by_values and fit(reading.data, first.data) < _ROUNDED:
            if all(list(self.claims[e].places) == [reading.place] and not self.claims[e].is_module for e in entries):
                raise InputError(
                    f"{first.entry.key!r} and {reading.entry.key!r} in the dump both stand for {reading.place!r}, "
                    "but they differ. Remove one of them."
                )
            if self.fit(reading) < self.fit(first):  # a right copy must not hide a wrong one
                self.placed[reading.place], reading = reading, first
        self.left_out["another one stands for the same tensor"].append(reading.entry.key)


def two_places(entry: Entry, places: Sequence[str], by: str) -> InputError:
    return InputError(
        f"{entry.key!r} in the dump is ambiguous: by its {by} it fits two places, {places[0]!r} and {places[1]!r}. "
        "Give it the exact name of one, as an .npz can, or remove it."
    )


def _topic(way: str, reading: Reading) -> tuple[str, int]:
    """A dump may have its images channels-last, and its sequences as they are."""
    return way, reading.data.ndim if way in (CHANNELS_LAST, CHANNELS_FIRST) else 0


def _shows_layout(data: Array) -> bool:
    return data.ndim > 2 and data.shape[1] > 1 and max(data.shape[2:]) > 1


def _is_reshaped(reading: Reading) -> bool:
    return reading.data.shape != reading.entry.data.shape
