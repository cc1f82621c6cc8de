"""A dump as the other side of a check: its tensors under the names of the model, and what was assumed for that."""

from __future__ import annotations

import difflib
import math
import os
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence

import numpy as np

from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.subjects.dump.files import DumpSource, Entry, Shown, read_dump
from aidge_onnx.check.subjects.dump.modules import Modules
from aidge_onnx.check.subjects.dump.names import Names
from aidge_onnx.check.subjects.dump.placing import ALIKE, Claim, Placing, fit, two_places
from aidge_onnx.check.subjects.dump.readings import CODES, Reader, Reading
from aidge_onnx.check.verdict.difference import Bound, errors
from aidge_onnx.check.verdict.side_by_side.counterpart import Counterpart
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data
from aidge_onnx.errors import InputError, first_few
from aidge_onnx.inputs.source import checked


class Dump:
    """`given` are the inputs that the user gave, if any. Those in the dump outrank them: they are what it came of."""

    noun = "the dump"

    def __init__(self, model: Original, source: DumpSource, given: Mapping[str, Data] | None) -> None:
        self.model, self.graph, self.names, self.modules = model, model.graph, Names(model.graph), Modules(model)
        self.description = f"the dump {os.fspath(source)!r}" if isinstance(source, str | os.PathLike) else "the dump"
        if isinstance(source, Shown):
            self.description, self.noun = source.description, "the program"
        entries, self._other_files = read_dump(source)
        weights = model.weights[self.graph]
        self._weights = [entry.key for entry in entries if entry.key in weights]
        self.claims = {entry: self._claim(entry) for entry in entries if entry.key not in weights}
        self._replaced: list[str] = []
        placings = (Placing(model, self.modules, self.claims, feeds) for feeds in self._feeds(given))
        self.placing = max(placings, key=lambda each: sum(max(0, each.fit(x)) for x in each.placed.values()))
        self.feeds, self.placed = dict(self.placing.trace.given), self.placing.placed
        if self.placed.keys() <= self.feeds.keys():
            raise self._nothing_matches()

    def __contains__(self, name: str) -> bool:
        return name in self.placed

    def counterparts(self, name: str) -> list[Counterpart]:
        reading = self.placed[name]
        is_known = name in self.feeds and not np.array_equal(self.feeds[name], reading.data)  # with all its digits
        blur = 0.0 if is_known else reading.blur
        return [Counterpart(reading.data, is_saved=True, blur=blur, zero_point=self.placing.reader.zero_point(name))]

    def noise(self, name: str, known: Container[str]) -> Bound:
        return 0.0

    def release(self, name: str) -> None:
        """The report still needs it."""

    def output(self, name: str) -> Data:
        return self.placed[name].data

    @property
    def narrow_type(self) -> str | None:
        """The 16-bit float in which it has results that the model has in a wider one."""
        ways = {way for name, reading in self.placed.items() if name not in self.feeds for way in reading.ways}
        return next((name for name in ("bfloat16", "float16") if name in ways), None)

    def remarks(self) -> Iterator[str]:
        """All that was assumed, and all that was left out."""
        assumed: defaultdict[str, list[str]] = defaultdict(list)
        for name, reading in self.placed.items():
            entry = reading.entry
            if how := "by their values" if entry in self.placing.by_values else self.claims[entry].how:
                verb = "Matched" if how.startswith("by") else "Taken to be named"
                assumed[f"{verb} {how}"].append(f"{entry.key!r} is {name!r}")
            for way in sorted(reading.ways):
                assumed[f"Read as {way}"].append(repr(entry.key))
            if not entry.is_flat and entry.data.ndim != reading.data.ndim:
                assumed["Taken to differ by axes of size 1, such as the batch"].append(repr(entry.key))
            if entry.digits and np.any(reading.blur):
                assumed[f"Allowed the rounding of printing {entry.digits}"].append(repr(entry.key))
        lists = {
            "Taken to be overwritten in place by a later node": self.placing.overwritten,
            "Inputs that differ from those given, and are used in their place": self._replaced,
            **{f"Left out, since {why}": keys for why, keys in self.placing.left_out.items()},
            "Left out, since weights are not compared": self._weights,
            "Not read, since they are of no known form": self._other_files,
        }
        if inputs := [repr(name) for name in self.feeds if name in self.placed]:
            yield f"The dump holds the inputs {first_few(inputs)}."
        for what, items in (assumed | {what: list(map(repr, keys)) for what, keys in lists.items() if keys}).items():
            yield f"{what}: {first_few(items, 2)}."

    def _claim(self, entry: Entry) -> Claim:
        (places, how), of_module = self.names.find(entry.key), self.modules.results(entry.key)
        if of_module and not entry.is_exact:  # the module `relu` need not have made the tensor `relu`
            claim = Claim(list(dict.fromkeys([*places, *of_module])), "as PyTorch's modules", is_module=True)
            return Claim(places, how) if list(claim.places) == places and len(places) == 1 else claim
        if not places:
            places, how = self.names.find(entry.key, numbered=True)
        if places[1:]:
            raise two_places(entry, places, "name")
        if places and entry.damage:
            raise InputError(entry.damage)
        return Claim(places, how)

    def _feeds(self, given: Mapping[str, Data] | None) -> list[dict[str, Data]]:
        """There are several if only the later tensors can tell how the dump's inputs are to be read."""
        reader, choices = Reader(self.model, Trace(self.model, self.graph, given or {})), {}
        entries = {claim.places[0]: entry for entry, claim in self.claims.items() if len(claim.places) == 1}
        for value in self.graph.required_inputs:
            own = given[value.name] if given else None
            if (entry := entries.get(value.name)) and value.dtype is not None:
                readings = _input_readings(reader, entry, value, own)
                if own is None or not any(_agrees(each, own) for each in readings):
                    choices[value.name] = [each.data for each in readings]
                    self._replaced += [] if own is None else [value.name]
            elif given is None:
                if not any(claim.places for claim in self.claims.values()):
                    raise self._nothing_matches(" To match tensors by their values, give the inputs with --inputs.")
                raise InputError(
                    f"The dump does not hold the input {value.name!r}. Add it, or give the inputs with --inputs."
                )
        return [
            checked(
                self.graph, {**(given or {}), **{name: each[min(i, len(each) - 1)] for name, each in choices.items()}}
            )
            for i in range(max(map(len, choices.values()), default=1))
        ]

    def _nothing_matches(self, advice: str = "") -> InputError:
        keys = [entry.key for entry, claim in self.claims.items() if not claim.places][:3]
        if not self.claims:
            return InputError(f"There is no tensor in {self.description}. It may hold .npy, .pb, .bin or .txt files.")
        nearest = [difflib.get_close_matches(key, self.names.tensors, 1, 0) for key in keys]
        pairs = ", ".join(f"{near[0]!r} for {key!r}" for key, near in zip(keys, nearest, strict=True) if near)
        hint = f" The nearest names are {pairs}." if pairs else "".join(f" {remark}" for remark in self.remarks())
        return InputError(f"Nothing in {self.description} matches the result of a node.{hint}{advice}")


def _input_readings(reader: Reader, entry: Entry, value: Value, given: Data) -> list[Reading]:
    assert value.dtype is not None
    known = [given.shape] if isinstance(given, np.ndarray) else []
    for shapes in known, _shapes(entry, value):
        found = [each for shape in shapes for each in reader.readings(entry, value.name, value.dtype, shape)]
        if given is not None:
            found = [each for each in found if not each.is_a_guess or fit(each.data, given) >= ALIKE]
        if found:
            return found
    held = f"{entry.data.size:,} bytes" if entry.is_raw else f"{entry.data.dtype} of the shape {list(entry.data.shape)}"
    advice = "" if value.is_static else " If its shape is open, give the inputs with --inputs too."
    raise InputError(
        f"{entry.key!r} in the dump has the wrong size or type for {value.name!r}, {value.type}: {held}.{advice}"
    )


def _shapes(entry: Entry, value: Value) -> list[Sequence[int]]:
    """Those that the input may have, with its open sizes taken from the entry."""
    saved = entry.data.shape
    if value.shape is None:
        return [saved] if not (entry.is_raw or entry.digits) else []
    fixed = [size for size in value.shape if isinstance(size, int)]
    if len(value.shape) - len(fixed) <= 1:
        assert value.dtype is not None
        count = entry.data.size // (value.dtype.itemsize if entry.is_raw else 1) // (math.prod(fixed) or 1)
        return [[size if isinstance(size, int) else count or 1 for size in value.shape]]
    whole = [each for each in (saved, (1, *saved)) if len(each) == len(value.shape) and not entry.is_flat]
    shapes = dict.fromkeys([*whole, *((each[0], each[-1], *each[1:-1]) for each in whole if len(each) > 2)])
    return [s for s in shapes if all(a == b or not isinstance(b, int) for a, b in zip(s, value.shape, strict=True))]


def _agrees(reading: Reading, given: Data) -> bool:
    if not isinstance(given, np.ndarray) or given.shape != reading.data.shape:
        return False
    return bool((errors(reading.data, given) <= reading.blur).all()) or (
        CODES in reading.ways and fit(reading.data, given) >= 5 * ALIKE
    )
