"""Where inputs come from, in the words of the command line."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from aidge_onnx.core.dtypes import FLOATS
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data
from aidge_onnx.errors import InputError
from aidge_onnx.inputs.files import Sample, read_file, read_number, read_one_input
from aidge_onnx.inputs.fitting import Note, find_input, fit
from aidge_onnx.inputs.folders import find_samples, note_unread, read_folder
from aidge_onnx.inputs.generating import generate
from aidge_onnx.inputs.pictures import Scaling, image_input, is_picture, read_picture
from aidge_onnx.inputs.shapes import split_shape
from aidge_onnx.inputs.usage import Range
from aidge_onnx.runtime.feeds import check_feeds


def silent(text: str) -> None:
    """A Note that tells nobody."""


@dataclass(frozen=True)
class InputSource:
    """With no files, every input is generated. With files, only those that a shape or a range names."""

    files: tuple[str, ...] = ()
    """Each is a file, a folder or `NAME=FILE`."""
    shapes: tuple[str, ...] = ()
    """Each is like `x=1,3,224,224`, `1x3x224x224` or, for a named dimension, `batch=4`."""
    ranges: tuple[str, ...] = ()
    """Each is like `x=0,255`, `0,255` or `rate=16000`."""
    seed: int = 0
    scaling: Scaling = field(default_factory=Scaling)
    """Of pictures."""

    @property
    def folders(self) -> list[Path]:
        return [Path(file) for file in self.files if os.path.isdir(file)]  # noqa: PTH112 (as in _read)

    def split(self, graph: Graph, note: Note = silent) -> list[InputSource]:
        """One source for each sample. `note` is told of the data in their folders that none of them reads."""
        sources = [self]
        if len(self.files) == len(self.folders) == 1:
            sources = [replace(self, files=(str(path),)) for path in find_samples(self.folders[0], graph, note)]
        for source in sources:
            for folder in source.folders:
                note_unread(folder, graph, note)
        return sources

    def samples(self, graph: Graph, note: Note = silent) -> Iterator[dict[str, Data]]:
        """Each sample in turn, ready for `forward`. Only the first one's remarks are noted."""
        sources = self.split(graph, note)
        for source in sources:
            try:
                yield source._feeds(graph, note if source is sources[0] else silent)
            except InputError as error:
                raise InputError(f"In {source.files[0]!r}: {error}") if len(sources) > 1 else error from None

    def one(self, graph: Graph, note: Note = silent) -> dict[str, Data]:
        """The only sample, ready for `forward`."""
        first, *others = self.split(graph, note)
        if others:
            raise InputError(
                f"{self.files[0]!r} has {len(others) + 1} samples. Choose one, such as {first.files[0]!r}."
            )
        return first._feeds(graph, note)

    def alternatives(self, graph: Graph, note: Note = silent) -> Iterator[dict[str, Data]]:
        """The only sample, and then, where it is generated, others for a model that makes NaN of it."""
        yield self.one(graph, note)
        chosen = {_range(graph, text)[0] for text in self.ranges}
        free = [value.name for value in graph.required_inputs if value.dtype in FLOATS and value not in chosen]
        if free and not self.files:
            for numbers in "0.01,1", "1,2":
                note("An output is NaN throughout, so another range is tried.")
                yield replace(self, ranges=(*self.ranges, *(f"{name}={numbers}" for name in free))).one(graph, note)

    def stated_shapes(self, graph: Graph) -> dict[str, Any]:
        """Those that the files have or that `shapes` gives, as `set_shapes` takes them. None is guessed."""
        if self.files:
            sample = self.split(graph)[0]._feeds(graph, silent)
            tensors = [value for value in graph.required_inputs if value.dtype is not None]
            return {value.name: sample[value.name].shape for value in tensors if not value.is_static}
        shapes, sizes = self._shapes(graph)
        return {**sizes, **{value.name: tuple(shape) for value, shape in shapes.items()}}

    def _feeds(self, graph: Graph, note: Note) -> dict[str, Data]:
        feeds: dict[str, Data] = {}
        if self.scaling != Scaling() and not any(is_picture(Path(file)) for file in self.files):
            raise InputError("--mean, --std and --bgr are for pictures, but --inputs gives none.")
        for file in self.files:
            found = fit(graph, _read(graph, file, self.scaling, note), note)
            if twice := feeds.keys() & found.keys():
                raise InputError(f"The input {min(twice)!r} is given twice.")
            feeds |= found
        shapes, sizes = self._shapes(graph)
        ranges = dict(_range(graph, text) for text in self.ranges)
        wanted = dict.fromkeys([*(() if self.files else graph.required_inputs), *shapes, *ranges])
        if twice := feeds.keys() & {value.name for value in wanted}:
            raise InputError(f"The input {min(twice)!r} comes from a file, so --shape and --range do not apply to it.")
        feeds |= generate(wanted, shapes, sizes, ranges, self.seed, note)
        return checked(graph, feeds)

    def _shapes(self, graph: Graph) -> tuple[dict[Value, list[int]], dict[str, int]]:
        symbols = {dim for value in graph.inputs for dim in value.shape or ()} - {v.name for v in graph.inputs}
        shapes, sizes = {}, {}
        for text in self.shapes:
            name, dims = split_shape(text)
            parts = [size for dim in dims if (size := dim.strip("xX "))]  # a stray separator does no harm
            if not all(part.isdecimal() for part in parts):
                raise InputError(f"Cannot read the shape {text!r}. Write it like x=1,3,224,224 or 1x3x224x224.")
            if name in symbols and len(parts) == 1:
                sizes[name] = int(parts[0])
            else:
                shapes[find_input(graph, name or None)] = list(map(int, parts))
        return shapes, sizes


def checked(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Data]:
    """The feeds as `forward` would take them, or the error that it would raise."""
    inputs, required = ({value.name: value for value in group} for group in (graph.inputs, graph.required_inputs))
    return {value.name: data for value, data in check_feeds(inputs, required, feeds).items()}


def _read(graph: Graph, file: str, scaling: Scaling, note: Note) -> Sample:
    if os.path.isdir(file):  # noqa: PTH112 (as below)
        return read_folder(Path(file), graph)
    if "=" not in file or os.path.exists(file):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        if is_picture(Path(file)):
            value = image_input(graph, Path(file))
            return {value.name: read_picture(Path(file), value, scaling, note)}
        return read_file(Path(file), graph.required_inputs[0] if len(graph.required_inputs) == 1 else None)
    names = [value.name for value in graph.inputs if file.startswith(f"{value.name}=")]
    value = find_input(graph, max(names, key=len, default=file.partition("=")[0]))
    path = Path(file[len(value.name) + 1 :])
    return {value.name: read_picture(path, value, scaling, note) if is_picture(path) else read_one_input(path, value)}


def _range(graph: Graph, text: str) -> tuple[Value, Range]:
    name, _, numbers = text.rpartition("=")
    try:
        ends = [read_number(part) for part in re.split(r"[,:]|\.\.", numbers.strip("[]() "))]
        is_range = len(ends) <= 2 and ends[0] <= ends[-1] and math.isfinite(float(ends[-1]) - float(ends[0]))
    except (ValueError, ArithmeticError):
        is_range = False
    if not is_range:
        raise InputError(f"Cannot read the range {text!r}. Write it like x=0,255 with the least first, or like x=1.")
    return find_input(graph, name or None), (ends[0], ends[-1])
