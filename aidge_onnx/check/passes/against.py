"""Two files side by side, both on onnxruntime, with their tensors matched by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from aidge_onnx.check.oracle.original import Evaluation, Original, nodes_within
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.passes.findings import Findings
from aidge_onnx.check.passes.watched import Outcome
from aidge_onnx.check.verdict.bounds import bounds_after
from aidge_onnx.check.verdict.difference import Bound, Difference, dense, is_float, measure, peak
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import FLIP, Judge, as_tie, is_one_step
from aidge_onnx.check.verdict.tolerance import epsilon
from aidge_onnx.core.dtypes import INT64
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Data
from aidge_onnx.errors import InputError
from aidge_onnx.ops.qlinear import MicrosoftDequantizeLinear
from aidge_onnx.ops.quantize import DequantizeLinear

_UNMATCHED = Finding(verdict=Verdict.NOT_CHECKED, reason="the other file has no tensor of this name and shape")
_RANDOM = Finding(verdict=Verdict.NOT_CHECKED, reason="it is random")
_INSIDE = Finding(verdict=Verdict.NOT_CHECKED, reason="the node that holds it is compared whole")


class Against:
    """The model runs twice: once freely, and once taking over the other file's value at each matched tensor."""

    def __init__(self, model: Original, other: Original, feeds: Mapping[str, Data], judge: Judge) -> None:
        self.graph, self.judge, self.findings = model.graph, judge, Findings()
        self.isolated = Trace(model, model.graph, feeds)
        self.free = Trace(model, model.graph, feeds, draws=self.isolated.draws)
        self.other = Trace(other, other.graph, _feeds_for(other, model, feeds))
        self.outputs = _paired(model.graph.outputs, other.graph.outputs, "outputs")
        self.matches = {name: name for name in self.isolated.producers if name in self.other} | self.outputs
        self.other.hold(self.matches.values())
        self.bounds: dict[str, Bound] = {}
        """Of the unmatched tensors: how far the other file's counterpart, if it has one, may be off by rounding."""
        self.random: set[str] = set()

    def run(self) -> Outcome:
        for node in self.graph.nodes:
            self._compare(node)
            for inner in nodes_within(node)[1:]:
                self.findings.record(inner, _INSIDE)
            for trace in (self.isolated, self.free):
                trace.settle(value.name for value in node.results)
            for name in self.isolated.original.reads[node]:
                if not self.isolated.is_needed(name):
                    self.bounds.pop(name, None)
        ours = {name: self.free[name] for name in self.outputs}
        return Outcome(ours, {name: _like(self.other[match], ours[name]) for name, match in self.outputs.items()})

    def _compare(self, node: Node) -> None:
        evaluation, free = self.isolated.evaluation(node), self.free.evaluation(node)
        self.findings.record_types(node, {**evaluation.inputs, **evaluation.outputs})
        random = node in self.isolated.unchecked or not self.random.isdisjoint(evaluation.inputs)
        bounds, findings = _capped(evaluation, bounds_after(evaluation, self.bounds)), []
        for name, ours in evaluation.outputs.items():
            if (theirs := self._match(name, ours)) is None:
                self.bounds[name] = bounds[name]
                if random:
                    self.random.add(name)
                continue
            if random:
                self.free[name] = theirs
            else:
                findings.append(
                    self._finding(
                        evaluation, measure(name, ours, theirs, self.judge.allowed(theirs, bounds[name])), theirs
                    )
                )
                self.findings.record_drift(node, measure(name, free.outputs[name], theirs))
            self.isolated[name] = theirs
        self.findings.record(node, max(findings, key=lambda f: f.gravity, default=_RANDOM if random else _UNMATCHED))

    def _match(self, name: str, ours: Data) -> Data:
        if name not in self.matches:
            return None
        theirs = _like(self.other[match := self.matches[name]], ours)
        self.other.settle([match])
        self.other.release(match)
        difference = measure(name, ours, theirs)
        # Optimisers respell shapes under their old names. If that matters, it shows in what is made with them.
        respelled = difference.differing and dense(ours).dtype == INT64 and dense(ours).ndim <= 1
        return None if name not in self.outputs and (difference.mismatch or respelled) else theirs

    def _finding(self, evaluation: Evaluation, difference: Difference, theirs: Data) -> Finding:
        if not difference.beyond:
            finding = Finding(verdict=Verdict.ROUNDING if difference.differing else Verdict.AGREED, isolated=difference)
            return as_tie(finding) if difference.differing and not is_float(dense(theirs)) else finding
        fault = Finding(verdict=Verdict.FAULT, isolated=difference, reason="the files part here")
        if is_one_step(evaluation.op, evaluation.outputs[difference.output], theirs, difference):
            return as_tie(fault)
        sources = filter(None, map(self.isolated.producers.get, evaluation.inputs))
        if any(self.findings.gravest[source] is _UNMATCHED for source in sources):
            return replace(fault, reason="the files part here, or in the unmatched nodes that lead here")
        return fault


def _capped(evaluation: Evaluation, bounds: Mapping[str, Bound]) -> dict[str, Bound]:
    """Over a long stretch of unmatched nodes, the worst case would grow until it allowed anything."""
    capped: dict[str, Bound] = {}
    for name, bound in bounds.items():
        y = dense(evaluation.outputs[name])
        if not is_float(y):  # a quantized number may be one step off
            capped[name] = np.minimum(np.ceil(bound), float(y.dtype.kind in "iu" and y.itemsize <= 2))
        elif isinstance(evaluation.op, DequantizeLinear | MicrosoftDequantizeLinear):
            capped[name] = bound
        else:
            capped[name] = np.minimum(bound, max(FLIP, 16 * epsilon(y)) * peak(y))
    return capped


def _like(data: Data, model: Data) -> Data:
    """Floats of another width, as a converter leaves them, still compare."""
    with np.errstate(over="ignore"):
        return data.astype(model.dtype, copy=False) if is_float(data) and is_float(model) else data


def _paired(ours: Sequence[Value], theirs: Sequence[Value], role: str) -> dict[str, str]:
    """By name, and what is left by position."""
    our_names, their_names = ([value.name for value in side] for side in (ours, theirs))
    only_ours, only_theirs = (
        [n for n in our_names if n not in their_names],
        [n for n in their_names if n not in our_names],
    )
    lacking = only_theirs if role == "inputs" else only_ours
    if lacking and len(only_ours) != len(only_theirs):
        raise InputError(f"The {role} of the two files do not match: {lacking[0]!r} has no counterpart.")
    return {name: name for name in our_names if name in their_names} | dict(zip(only_ours, only_theirs, strict=False))


def _feeds_for(other: Original, model: Original, feeds: Mapping[str, Data]) -> dict[str, Data]:
    pairs = _paired(model.graph.required_inputs, other.graph.required_inputs, "inputs")
    inputs = {value.name: value for value in other.graph.inputs}
    given = {pairs.get(name, name): data for name, data in feeds.items() if pairs.get(name, name) in inputs}
    return {
        name: data.astype(dtype, copy=False) if (dtype := inputs[name].dtype) is not None else data
        for name, data in given.items()
    }
