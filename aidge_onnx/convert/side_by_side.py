"""Running a converted model beside its source, across the edits that lie between them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto

from aidge_onnx.check.oracle.session import Oracle, OrtCannotLoad, OrtCannotRun, OrtTooOld
from aidge_onnx.check.oracle.unset import following_unset_rows
from aidge_onnx.convert.verification import Verification
from aidge_onnx.core.dtypes import FLOAT64, NUMBERS
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data, TensorType
from aidge_onnx.errors import AidgeError, UnsupportedError
from aidge_onnx.inputs.fitting import Note
from aidge_onnx.inputs.source import InputSource
from aidge_onnx.onnx_io.load import read_proto
from aidge_onnx.ops.composite import MICROSOFT
from aidge_onnx.protos.reader import subgraphs
from aidge_onnx.transforms.shapes.sampling import Change, batches, changes

Feeds: TypeAlias = dict[str, Data]


@dataclasses.dataclass
class SideBySide:
    """`edited` is the result as it was before it got the new `names`, and `reshaped` before it was simplified."""

    source: Path
    original: Graph
    reshaped: Graph
    edited: Graph
    names: Mapping[str, str]
    report: Verification
    standard: bool = False
    """The result has no MatMulNBits that may round its activations, so those of the source must not either."""

    def run(self, result: Path, inputs: InputSource | Mapping[str, Data] | None, note: Note) -> None:
        given = inputs if isinstance(inputs, Mapping) else inputs and inputs.files
        try:
            runs = self._run_source(inputs or InputSource(), note)
        except AidgeError as error:
            if given and not isinstance(error, OrtCannotLoad):
                raise
            advice = "" if isinstance(error, OrtCannotLoad) else " Give inputs that it can take, with --inputs."
            cause = (
                "onnxruntime is too old for it. Upgrade it to verify."
                if isinstance(error, OrtTooOld)
                else f"{error}{advice}"
            )
            self.report.gaps.append(f"the result, since the source does not run: {cause}")
            return
        try:
            oracle = Oracle(result)
        except OrtTooOld:
            self.report.gaps.append("the result: onnxruntime is too old for its opset or IR version. Upgrade it.")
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
        if (inner := [name for name in dict.fromkeys(edges) if name not in outer]) or self.standard:
            proto = read_proto(self.source)
            if self.standard:
                _drop_accuracy_levels(proto)
            for name in inner:
                proto.graph.output.add(name=name)
            oracle = Oracle(proto, base_dir=self.source.parent)
        else:
            oracle = Oracle(self.source)
        runs, given = [], {value.name for value in self.edited.inputs}
        frozen = {value.name for value in self.original.inputs if value.constant is not None} - given
        self._leave_out(following_unset_rows(self.original), "onnxruntime leaves some of its rows unset")
        samples = self._samples(inputs, note)
        unlike = self._beside(samples[0], {name: _narrowed(data) for name, data in samples[-1].items()})
        if self._batched:
            samples.insert(1, unlike)
        for sample in samples:
            feeds = {name: data for name, data in sample.items() if name not in frozen}
            try:
                seen = feeds | oracle.run(feeds)
            except OrtCannotRun:
                if sample is unlike:  # the model may ask more of its inputs than their range
                    continue
                raise
            outputs = {value.name: seen[value.name] for value in self.edited.outputs}
            runs.append(({name: seen[name] for name in given & seen.keys()}, outputs))
            if len(runs) == 1 and self._may_be_random():
                random = self._unrepeatable(oracle, feeds, runs[0][1])
                self._leave_out(random, "it is random")
                runs[0] = runs[0][0], {name: data for name, data in runs[0][1].items() if name not in random}
        return runs

    def _leave_out(self, names: Collection[str], reason: str) -> None:
        self.report.gaps += [f"the output {v.name!r}: {reason}." for v in self.edited.outputs if v.name in names]
        self.edited.outputs = [value for value in self.edited.outputs if value.name not in names]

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
        if not inputs.files and self._batched:
            samples.append(self._beside(samples[0], dataclasses.replace(inputs, seed=inputs.seed + 1).one(narrowed)))
        return samples

    def _beside(self, first: Feeds, other: Feeds) -> Feeds:
        """`other` as a second sample of the batch that holds `first`, with which it shares all that has no batch."""
        if len(self._batched) == len(self.edited.required_inputs):
            return other
        return first | {value.name: other[value.name] for value in self._batched if value.name in other}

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
        unproven = [v for v, changed in self._changes.items() if changed.keys() - {self._batched.get(v)}]
        if self._batched and not self._compare_batch(run, runs):
            unproven = list(self._changes)
        if unproven:
            self.report.gaps.append(f"the new sizes of {unproven[0].name!r}: the source does not take them.")
            if not self.report.compared:  # at least it must run
                run(InputSource().one(self.edited))
        elif not (self.report.compared or self.report.gaps):
            self.report.gaps.append("the result: on these inputs the source gives nothing to compare it with.")

    def _compare_batch(self, run: Callable[[Feeds], Feeds], runs: list[tuple[Feeds, Feeds]]) -> bool:
        """Run several samples at once, if some number of them fits the result's inputs."""
        batched, first = self._batched, runs[0][0]
        if not (count := _samples_per_batch(*next(iter(batched.items())), first)):
            return False
        alike = [pair for pair in runs if _can_join(pair[0], first, batched)]
        chosen = [alike[i % len(alike)] for i in range(count)]
        feeds = first | {v.name: np.concatenate([f[v.name] for f, _ in chosen], axis) for v, axis in batched.items()}
        if not all(_takes(value, feeds[value.name]) for value in self.edited.required_inputs):
            return False
        actual = run(feeds)
        expected = {name: _stack([outputs[name] for _, outputs in chosen], actual[name]) for name in actual}
        self.report.compare(expected, actual, f"with {count} samples in a batch, ")
        if all(np.array_equal(other[v.name], first[v.name]) for other, _ in chosen for v in batched):
            self.report.gaps.append("that the samples of a batch stay apart: all that the source ran on are equal.")
        return True

    @cached_property
    def _changes(self) -> dict[Value, dict[int, Change]]:
        """The inputs that take sizes which the source does not."""
        inputs = self.edited.required_inputs
        found = {value: changes(self.original.value(value.name).shape or (), value.shape or ()) for value in inputs}
        return {value: changed for value, changed in found.items() if changed}

    @cached_property
    def _batched(self) -> dict[Value, int]:
        """Those of them that have a new batch, each with its axis."""
        new = {value: value.shape for value in self.reshaped.required_inputs if value.shape is not None}
        old = {value: self.original.value(value.name).shape or shape for value, shape in new.items()}
        batch = batches(self.reshaped, old, new)
        return {
            value: axes[0]
            for value, changed in self._changes.items()
            if (axes := [axis for axis, change in changed.items() if change in batch])
        }


def _drop_accuracy_levels(model: ModelProto) -> None:
    tops: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    for node in (node for top in tops for part in (top, *subgraphs(top.node)) for node in part.node):
        for attribute in node.attribute:
            if node.domain == MICROSOFT and attribute.name == "accuracy_level":
                attribute.i = 0


def _narrowed(data: Data) -> Data:
    """Within a fifth of its range, off the middle. Samples of one distribution share their extremes and moments."""
    if not isinstance(data, np.ndarray) or data.dtype not in NUMBERS or not data.size:
        return data
    wide = data.astype(FLOAT64)
    low, high = wide.min(), wide.max()
    if not np.isfinite(high - low):
        return data
    narrowed = low + 0.55 * (high - low) + 0.2 * (wide - low)
    return np.asarray(np.rint(narrowed) if (np.rint(wide) == wide).all() else narrowed).astype(data.dtype)


def _takes(value: Value, data: Data) -> bool:
    pairs = zip(value.shape or (), np.shape(data) if value.shape else (), strict=False)
    return all(dim == size for dim, size in pairs if isinstance(dim, int))


def _can_join(feeds: Feeds, other: Feeds, batched: Iterable[Value]) -> bool:
    """Whether two samples have the same shapes, and agree in the inputs that have no batch."""
    names = {value.name for value in batched}
    return feeds is other or all(
        np.shape(data) == np.shape(other[name]) if name in names else np.array_equal(data, other[name])
        for name, data in feeds.items()
    )


def _samples_per_batch(value: Value, axis: int, feeds: Feeds) -> int:
    """How many of the source's batches make one of the result's, or 0 if no whole number does."""
    size, old = (value.shape or ())[axis], feeds[value.name].shape[axis]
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
