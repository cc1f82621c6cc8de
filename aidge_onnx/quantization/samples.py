"""The typical inputs from which ranges are learnt, and what a graph computes on them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from aidge_onnx.core.dtypes import FLOATS, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data, TensorType
from aidge_onnx.errors import InputError
from aidge_onnx.inputs.fitting import Note
from aidge_onnx.inputs.pictures import is_picture
from aidge_onnx.inputs.source import InputSource
from aidge_onnx.runtime.feeds import check_feeds
from aidge_onnx.runtime.scheduler import Scheduler

Sample: TypeAlias = Mapping[str, Data]

_ENOUGH, _HELD_OUT = 10, 5


class Probe:
    """Shows values of a graph, as it is now."""

    def __init__(self, graph: Graph, values: Sequence[Value], backend: str = "cpu") -> None:
        self.values, probe = list(dict.fromkeys(values)), graph.clone()
        probe.outputs = [probe.value(value.name) for value in self.values]
        self._scheduler = Scheduler(probe, backend)

    def over(self, samples: Sequence[Sample]) -> Iterator[dict[Value, Array]]:
        for sample in samples:
            yield dict(zip(self.values, self._scheduler.forward(sample).values(), strict=True))


def checked_samples(graph: Graph, samples: Iterable[Any]) -> list[Sample]:
    """Copies, since they are read more than once and an iterator may fill one array again and again."""
    if isinstance(samples, Mapping | np.ndarray | str) or not isinstance(samples, Iterable):
        raise InputError(
            f"Samples are an iterable of input dicts, such as [{{name: x}}], not {type(samples).__name__}."
        )
    inputs = {value.name: value for value in graph.required_inputs}
    checked: list[Sample] = []
    for number, sample in enumerate(samples):
        try:
            feeds = check_feeds(inputs, inputs, sample)
        except InputError as error:
            raise InputError(f"In sample {number}: {error}") from error
        for value, x in feeds.items():
            if isinstance(x, np.ndarray) and x.dtype in FLOATS and not np.isfinite(x).all():
                raise InputError(
                    f"In sample {number}, the input {value.name!r} has NaN or infinity, which no scale can cover. "
                    "Leave that sample out."
                )
        checked.append({value.name: x.copy() if isinstance(x, np.ndarray) else x for value, x in feeds.items()})
    if all(sample and all(np.size(x) == 0 for x in sample.values()) for sample in checked):
        raise InputError("There are no samples. Quantizing needs typical inputs, to learn the range of each tensor.")
    return checked


def hold_out(graph: Graph, samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Those to calibrate on, and every fifth to judge by if there are enough. One large batch is parted too."""
    if len(samples) >= _ENOUGH:
        return [each for i, each in enumerate(samples, 1) if i % _HELD_OUT], list(samples[_HELD_OUT - 1 :: _HELD_OUT])
    batches = {value.shape[0] if value.shape else 0 for value in graph.required_inputs}
    is_batched = len(batches) == 1 and not isinstance(batches.pop(), int)
    sizes = [{len(x) for x in sample.values()} for sample in samples] if is_batched else []
    if not sizes or any(len(each) > 1 or min(each) < _ENOUGH for each in sizes):
        return list(samples), []

    def part(sample: Sample, unseen: bool) -> Sample:
        return {name: x[(np.arange(1, len(x) + 1) % _HELD_OUT == 0) == unseen] for name, x in sample.items()}

    return [part(sample, False) for sample in samples], [part(sample, True) for sample in samples]


def read_samples(graph: Graph, source: InputSource, note: Note) -> Iterator[Sample]:
    """A file may stack samples, along the first axis where the model fixes that, or along one more."""
    if not source.files:
        raise InputError("There are no samples. Give typical inputs with --inputs, from which to learn the ranges.")
    if any(is_picture(Path(file)) for each in source.split(graph) for file in each.files):
        yield from source.samples(graph, note)
        return
    any_shapes = graph.clone()
    for value in any_shapes.required_inputs:
        value.type = value.type if value.dtype is None else TensorType(value.dtype)
    for sample in source.samples(any_shapes, note):
        parts = {name: _unstacked(graph.value(name), x) for name, x in sample.items()}
        if len(set(map(len, parts.values()))) == 1:
            yield from (dict(zip(parts, data, strict=True)) for data in zip(*parts.values(), strict=True))
        else:
            yield sample


def _unstacked(value: Value, x: Data) -> list[Data]:
    if value.shape is None or not isinstance(x, np.ndarray):
        return [x]
    if x.ndim == len(value.shape) + 1:
        return list(x)
    batch = value.shape[0] if x.ndim == len(value.shape) > 0 else None
    return np.split(x, len(x) // batch) if isinstance(batch, int) and len(x) and not len(x) % batch else [x]
