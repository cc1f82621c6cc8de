"""Running a converted model beside its source, across the edits that lie between them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np

from aidge_onnx.core.errors import AidgeError, UnsupportedError
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data, TensorType
from aidge_onnx.inputs.fitting import Note
from aidge_onnx.inputs.source import InputSource
from aidge_onnx.onnx_io.load import read_proto
from aidge_onnx.parity.equivalence import Verification
from aidge_onnx.parity.oracle import Oracle, OrtCannotLoad, OrtCannotRun, OrtTooOld

Feeds: TypeAlias = dict[str, Data]


@dataclasses.dataclass
class Trial:
    """`edited` is the result as it was before it got the new `names`."""

    source: Path
    original: Graph
    edited: Graph
    names: Mapping[str, str]
    report: Verification

    def run(self, result: Path, inputs: InputSource | Mapping[str, Data] | None, note: Note) -> None:
        given = inputs if isinstance(inputs, Mapping) else inputs and inputs.files
        try:
            runs = self._run_source(inputs or InputSource(), note)
        except AidgeError as error:
            if given and not isinstance(error, OrtCannotLoad):
                raise
            advice = "" if isinstance(error, OrtCannotLoad) else " Give inputs that it can take, with --inputs."
            cause = "onnxruntime is too old for it." if isinstance(error, OrtTooOld) else f"{error}{advice}"
            self.report.gaps.append(f"the result, since the source does not run: {cause}")
            return
        try:
            oracle = Oracle(result)
        except OrtTooOld:
            self.report.gaps.append("the result: onnxruntime is too old for its opset or IR version.")
            return
        except OrtCannotLoad as error:
            raise UnsupportedError(
                f"The source runs, but for the result {error} Try another opset, or write it anyway with --no-verify."
            ) from error
        try:
            self._compare(oracle, runs)
        except OrtCannotRun as error:
            self.report.faults.append(f"the source runs, but for the result {error}".rstrip("."))

    def _run_source(self, inputs: InputSource | Mapping[str, Data], note: Note) -> list[tuple[Feeds, Feeds]]:
        """For each sample, the inputs and the outputs of the result, as the source has them."""
        edges = [value.name for value in (*self.edited.required_inputs, *self.edited.outputs)]
        outer = {value.name for value in (*self.original.required_inputs, *self.original.outputs)}
        if inner := [name for name in dict.fromkeys(edges) if name not in outer]:
            proto = read_proto(self.source)
            for name in inner:
                proto.graph.output.add(name=name)
            oracle = Oracle(proto, base_dir=self.source.parent)
        else:
            oracle = Oracle(self.source)
        runs, given = [], {value.name for value in self.edited.inputs}
        frozen = {value.name for value in self.original.inputs if value.constant is not None} - given
        for sample in self._samples(inputs, note):
            feeds = {name: data for name, data in sample.items() if name not in frozen}
            seen = feeds | oracle.run(feeds)
            outputs = {value.name: seen[value.name] for value in self.edited.outputs}
            runs.append(({name: seen[name] for name in given & seen.keys()}, outputs))
            if len(runs) == 1 and self._may_be_random():
                random = self._unrepeatable(oracle, feeds, runs[0][1])
                self.report.gaps += [f"the output {name!r}: it is random." for name in random]
                self.edited.outputs = [value for value in self.edited.outputs if value.name not in random]
                runs[0] = runs[0][0], {name: data for name, data in runs[0][1].items() if name not in random}
        return runs

    def _samples(self, inputs: InputSource | Mapping[str, Data], note: Note) -> list[Feeds]:
        if isinstance(inputs, Mapping):
            return [dict(inputs)]
        narrowed = self.original.clone()
        for value in narrowed.required_inputs:
            new = self.edited.value(value.name).shape if value.name in self.edited else None
            if new is not None:
                pairs = zip(new if value.shape is None else value.shape, new, strict=True)
                value.type = TensorType(value.tensor.dtype, tuple(a if isinstance(a, int) else b for a, b in pairs))
        samples = list(inputs.samples(narrowed, note))
        if not inputs.files and (batched := self._batched()):
            other = dataclasses.replace(inputs, seed=inputs.seed + 1).one(narrowed)
            whole = len(batched) == len(self.edited.required_inputs)
            samples.append(other if whole else samples[0] | {v.name: other[v.name] for v in batched if v.name in other})
        return samples

    def _may_be_random(self) -> bool:
        return bool(self.original.model.functions) or any(n.op.is_random(n.inputs) for n in self.original.all_nodes())

    def _unrepeatable(self, oracle: Oracle, feeds: Feeds, outputs: Feeds) -> list[str]:
        checks = {name: Verification() for name in outputs}
        for again in (feeds | oracle.run(feeds) for _ in range(2)):
            for name, check in checks.items():
                check.compare({name: outputs[name]}, again)
        return [name for name, check in checks.items() if not check.ok]

    def _compare(self, oracle: Oracle, runs: list[tuple[Feeds, Feeds]]) -> None:
        def run(feeds: Feeds) -> Feeds:
            outputs = oracle.run({self.names.get(name, name): data for name, data in feeds.items()})
            return {value.name: outputs[self.names.get(value.name, value.name)] for value in self.edited.outputs}

        for feeds, expected in runs:
            if all(_takes(value, feeds[value.name]) for value in self.edited.required_inputs):
                self.report.compare(expected, run(feeds))
        if (batched := self._batched()) and (count := _samples_per_batch(batched[0], runs[0][0])):
            alike = [pair for pair in runs if _can_join(pair[0], runs[0][0], batched)]
            chosen = [alike[i % len(alike)] for i in range(count)]
            stacked = {v.name: np.concatenate([feeds[v.name] for feeds, _ in chosen]) for v in batched}
            actual = run(chosen[0][0] | stacked)
            expected = {name: _stack([outputs[name] for _, outputs in chosen], actual[name]) for name in actual}
            self.report.compare(expected, actual, f"with {count} samples in a batch, ")
        elif changed := self._loosened():
            self.report.gaps.append(f"the new sizes of {changed[0].name!r}: the source does not take them.")
            if not self.report.compared:  # at least it must run
                run(InputSource().one(self.edited))
        elif not (self.report.compared or self.report.gaps):
            self.report.gaps.append("the result: on these inputs the source gives nothing to compare it with.")

    def _loosened(self) -> list[Value]:
        """The inputs that take sizes which the source does not."""
        return [value for value in self.edited.required_inputs if self._changed_axes(value)]

    def _batched(self) -> list[Value]:
        """Those inputs, if all that changed in them is the first axis."""
        loosened = self._loosened()
        return loosened if all(self._changed_axes(value) == [0] for value in loosened) else []

    def _changed_axes(self, value: Value) -> list[int]:
        pairs = zip(self.original.value(value.name).shape or (), value.shape or (), strict=False)
        return [axis for axis, (old, new) in enumerate(pairs) if isinstance(old, int) and old != new]


def _takes(value: Value, data: Data) -> bool:
    pairs = zip(value.shape or (), np.shape(data) if value.shape else (), strict=False)
    return all(dim == size for dim, size in pairs if isinstance(dim, int))


def _can_join(feeds: Feeds, other: Feeds, batched: list[Value]) -> bool:
    """Whether two samples have the same shapes, and agree in the inputs that have no batch."""
    names = {value.name for value in batched}
    return feeds is other or all(
        np.shape(data) == np.shape(other[name]) if name in names else np.array_equal(data, other[name])
        for name, data in feeds.items()
    )


def _samples_per_batch(value: Value, feeds: Feeds) -> int:
    """How many of the source's batches make one of the result's, or 0 if no whole number does."""
    size, old = (value.shape or (None,))[0], len(feeds[value.name])
    return (0 if size % old else size // old) if isinstance(size, int) else 3


def _stack(parts: list[Data], like: Data) -> Data:
    """The outputs for single samples, joined along the axis on which `like` has grown."""
    if isinstance(like, list):
        return parts[0] if len(like) == len(parts[0]) else [item for part in parts for item in part]
    grown = [axis for axis, (a, b) in enumerate(zip(np.shape(parts[0]), np.shape(like), strict=False)) if a != b]
    if grown:
        return np.concatenate(parts, grown[0])
    # It has no batch axis, so it must be the same for all samples.
    return next((part for part in parts if not np.array_equal(part, like)), like)
