"""Tensors side by side: onnxruntime's for our model, and whatever the other side has under the same names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.original import Evaluation, Original, nodes_within
from aidge_onnx.check.oracle.trace import RANDOM, Trace
from aidge_onnx.check.passes.blame import last_to_calculate
from aidge_onnx.check.passes.findings import BothOutputs, Findings
from aidge_onnx.check.subjects.codes import QUANTIZING
from aidge_onnx.check.subjects.other_file import OtherFile, coarseness, feeds_for, paired
from aidge_onnx.check.subjects.tensors import Tensors
from aidge_onnx.check.verdict.difference import Bound, Difference, dense, is_float, likeness, measure
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import Judge
from aidge_onnx.check.verdict.side_by_side import narrowing
from aidge_onnx.check.verdict.side_by_side.counterpart import Counterpart
from aidge_onnx.check.verdict.side_by_side.retrial import retried
from aidge_onnx.check.verdict.side_by_side.ruling import Pair, finding_on, measured, signal
from aidge_onnx.check.verdict.side_by_side.span import Span
from aidge_onnx.core.dtypes import INT64, Array
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Data

_RANDOM = Finding(verdict=Verdict.NOT_CHECKED, reason=RANDOM)
_INSIDE = Finding(verdict=Verdict.NOT_CHECKED, reason="the node that holds it is compared whole")
_PASSED_ON = Finding(verdict=Verdict.NOT_CHECKED, reason="it only passes on the result of a fault")
WITH_A_FAULT = Finding(verdict=Verdict.NOT_CHECKED, reason="it is judged together with a fault")
_ASTRAY = Finding(verdict=Verdict.NOT_CHECKED, reason="it reads a wrong shape or wrong indices")
_TOGETHER = "it is wrong, or one of the nodes that are judged with it, whose results the dump lacks"
FILES_PART = "the files part"
_PART_HERE = f"{FILES_PART} here"
_CUTTING = ops.ReLU | ops.Clip
"""A quantizer leaves their work to the range of the codes."""


def against_file(
    model: Original, other: Original, feeds: Mapping[str, Data], judge: Judge
) -> tuple[Findings, BothOutputs]:
    """Findings on the nodes of `model`. The finer file leads, since the copy is judged by what that would compute."""
    if coarseness(model.graph) <= coarseness(other.graph) or len(model.graph.outputs) != len(other.graph.outputs):
        comparison = Against(model, OtherFile(model, other, feeds), feeds, judge)
        return comparison.findings, comparison.run()
    outputs = paired(model.graph.outputs, other.graph.outputs, "outputs")
    given = feeds_for(other.graph, model.graph, feeds)
    copy = OtherFile(other, model, given)
    comparison = Against(other, copy, given, judge)
    both = comparison.run()
    ours, theirs = ({name: side[match] for name, match in outputs.items()} for side in (both.theirs, both.ours))
    return _on_the_copy(comparison, copy), BothOutputs(ours, theirs)


class Against:
    """The model runs twice: once freely, and once taking over the other side's value at each matched tensor."""

    def __init__(self, model: Original, other: Tensors, feeds: Mapping[str, Data], judge: Judge) -> None:
        self.graph, self.other, self.judge, self.findings = model.graph, other, judge, Findings()
        self.isolated = Trace(model, model.graph, feeds)
        self.free = Trace(model, model.graph, feeds, draws=self.isolated.draws)
        self.outputs = [value.name for value in model.graph.outputs]
        self.readers = model.readers
        self.span = Span(judge)
        self.unmatched = Finding(
            verdict=Verdict.NOT_CHECKED, reason=f"{other.noun} has no tensor of this name and shape"
        )
        self.results: dict[str, tuple[Finding, Difference]] = {}
        """For each matched result, the finding and the drift."""
        self.known: set[str] = set()
        """The tensors whose rounding on the other side has been taken over."""
        self._void: dict[str, Finding] = {}
        """The tensors whose readers prove nothing, with what is found for those."""
        self._forms: dict[str, list[Counterpart]] = {}
        self._sources: dict[str, dict[str, Data]] = {}
        """For each unmatched result, the matched tensors and the inputs that it comes of."""
        self._misfits: set[str] = set()
        self._saturated_inputs: set[str] = set()

    def run(self) -> BothOutputs:
        for node in self.graph.nodes:
            self._compare(node)
            for inner in nodes_within(node)[1:]:
                self.findings.record(inner, _INSIDE)
            results = [value.name for value in node.results]
            for trace in (self.isolated, self.free):
                trace.settle(results)
            for name in (*self.isolated.original.reads[node], *results):
                if not self.isolated.is_needed(name):
                    self.span.forget(name)
                    self._forms.pop(name, None)
                    self._sources.pop(name, None)
        ours = {name: self.free[name] for name in self.outputs if name in self.other}
        return BothOutputs(ours, {name: _like(self.other.output(name), data) for name, data in ours.items()})

    def _compare(self, node: Node) -> None:
        for name in self.isolated.original.reads[node]:
            self._take_over(name, node)
        evaluation, free = self.isolated.evaluation(node), self.free.evaluation(node)
        self.findings.record_types(node, {**evaluation.inputs, **evaluation.outputs})
        reads_void = next((self._void[name] for name in evaluation.inputs if name in self._void), None)
        void = _RANDOM if node in self.isolated.unchecked else reads_void
        matches = {name: self._match(name, ours) for name, ours in evaluation.outputs.items()}
        same = all(forms and _same(evaluation.outputs[name], forms) for name, forms in matches.items())
        bounds = dict.fromkeys(matches, 0.0) if same or void else self.span.advance(evaluation)
        for name, forms in matches.items():
            misleads = bool(forms) and forms[0].is_saved and not _can_replace(evaluation.outputs[name], forms[0].data)
            if forms and not void:
                findings = [self._finding(evaluation, name, form, bounds[name]) for form in forms]
                finding = max(findings, key=lambda each: each.gravity)
                drift = measured(name, signal(free.outputs[name], forms[0], self._is_cut(name)), forms[0].data)
                self._record(node, finding, drift, narrow=any(form.precision.name for form in forms))
                self.results[name] = finding, drift
            elif forms and not misleads:
                self.free[name] = forms[0].data
            if misleads or (void and not forms):
                self._void[name] = void or _ASTRAY
            elif forms:
                self._forms[name] = forms
                self.known.add(name)
                self.span.forget(name)
                self.span.blur(name, forms[0].data, forms[0].blur)
            else:
                self._sources[name] = self._sources_of(evaluation)
            if name in self.other:
                self.other.release(name)
        if node not in self.findings.gravest:
            self.findings.record(node, void or self.unmatched)

    def _sources_of(self, evaluation: Evaluation) -> dict[str, Data]:
        sources: dict[str, Data] = {}
        for name, x in evaluation.inputs.items():
            is_weight = name not in self.isolated.producers and name not in self.isolated.given
            sources |= self._sources.get(name, {} if is_weight else {name: x})
        return sources

    def _take_over(self, name: str, reader: Node) -> None:
        """Give the reader the tensor in the form in which the other side reads it there."""
        if name not in self._forms and name not in self.isolated.producers and name in self.other:
            self._forms[name] = self._given(name, reader)
        if forms := self._forms.get(name):
            ends = self._ends(reader) if forms[1:] else set()
            self.isolated[name] = next((form for form in forms if form.leads_to & ends), forms[0]).data

    def _given(self, name: str, reader: Node) -> list[Counterpart]:
        """The forms of an input or a weight."""
        ours, forms = self.free[name], []
        for form in self.other.counterparts(name) if is_float(ours) else ():
            form = _oriented(form, ours) if form.precision.name else replace(form, data=ours)
            if form.data.shape != ours.shape:
                return []
            taken = narrowing.taken_over(ours, form) if form.precision.name else ours
            if not np.array_equal(taken, _like(form.data, ours), equal_nan=True):
                self._misfits.add(name)
            if name in self.isolated.given and narrowing.saturates(ours, form):
                self._saturated_inputs.add(name)
            forms.append(replace(form, data=taken))
            self.span.blur(name, taken, form.blur)
        # What follows an unmatched result may have been folded into the weight, which then is no rounding of ours.
        if name not in self._misfits or all(v.name in self.other or self._is_cut(v.name) for v in reader.results):
            self.known.add(name)
        self.other.release(name)
        return forms

    def _ends(self, node: Node) -> set[str]:
        """The first matched tensors that come of the node."""
        nodes = [node]
        for each in nodes:
            unmatched = (value.name for value in each.results if value.name not in self.other)
            nodes += [reader for name in unmatched for reader in self.readers[name] if reader not in nodes]
        return {value.name for each in nodes for value in each.results}

    def _is_cut(self, name: str) -> bool:
        return name not in self.outputs and all(isinstance(reader.op, _CUTTING) for reader in self.readers[name])

    def _is_quantized_alike(self, name: str, ours: Data, theirs: Counterpart) -> bool:
        """Whether our model loses the same, since all it does with the tensor is quantize it to those codes."""
        readers = self.readers[name]
        if name in self.outputs or any(not isinstance(reader.op, QUANTIZING) for reader in readers):
            return False
        for reader in readers:
            inputs = self.isolated.inputs(reader)
            a, b = (self.isolated.original.run(reader, inputs | {name: x}) for x in (ours, theirs.data))
            if any(measure(key, a[key], b[key], 1.0).beyond for key in a):
                return False
        return True

    def _match(self, name: str, ours: Data) -> list[Counterpart]:
        forms = self.other.counterparts(name) if name in self.other else []
        forms = [replace(form, data=_like(form.data, ours)) for form in forms]
        return (
            forms
            if name in self.outputs
            else [form for form in forms if form.is_saved or _corresponds(ours, form.data)]
        )

    def _finding(self, evaluation: Evaluation, name: str, theirs: Counterpart, bound: Bound) -> Finding:
        node = evaluation.node
        pair = Pair(
            evaluation,
            name,
            theirs,
            bound,
            free=self.free[name],
            is_cut=self._is_cut(name),
            inputs_saturate=bool(self._saturated_inputs),
            is_alone=lambda: len(self.span_to(node)) == 1,
            noise=lambda: self.other.noise(name, self.known),
            cause=lambda: _TOGETHER if theirs.is_saved else self._cause(node),
            is_quantized_alike=lambda: self._is_quantized_alike(name, evaluation.outputs[name], theirs),
        )
        finding = finding_on(self.judge, pair)
        if finding.verdict is Verdict.FAULT and theirs.is_saved and (nodes := self.span_to(node))[1:]:
            trace = Trace(self.isolated.original, self.graph, self._sources_of(evaluation))
            finding = retried(finding, self.judge, trace, nodes, name, theirs)
        unexplained = self._saturated_inputs and theirs.precision.name and not finding.reason
        if unexplained and not self._saturated_inputs.isdisjoint(self._read_by(self.span_to(node))):
            return replace(finding, reason="an input of the model saturates, beyond the range that was calibrated")
        return finding

    def _record(self, node: Node, finding: Finding, drift: Difference, narrow: bool) -> None:
        """A node that computes nothing hands its finding to the last one before it that does."""
        self.findings.record_drift(node, drift)
        faulty = finding.verdict is Verdict.FAULT
        if finding.isolated and (faulty or narrow) and (guilty := last_to_calculate(self.span_to(node))) is not node:
            self.findings.gravest[guilty] = finding
            self.findings.record_drift(guilty, drift)
            finding = _PASSED_ON if faulty else replace(finding, reason="")
        self.findings.record(node, finding)

    def span_to(self, node: Node) -> list[Node]:
        """The node, and the unmatched ones that lead to it, in order."""
        nodes, seen = [node], {node}
        for each in nodes:
            for name in self.isolated.original.reads[each]:
                if name not in self.known and (source := self.isolated.producers.get(name)) and source not in seen:
                    seen.add(source)
                    nodes.append(source)
        return self.isolated.in_order(nodes)

    def _read_by(self, nodes: list[Node]) -> list[str]:
        return [name for node in nodes for name in self.isolated.original.reads[node]]

    def _cause(self, node: Node) -> str:
        nodes = self.span_to(node)
        if misfits := [name for name in self._read_by(nodes) if name in self._misfits and name in self.known]:
            return f"{_PART_HERE}: {misfits[0]!r} differs by more than its rounding"
        return f"{_PART_HERE}, or in the unmatched nodes around it" if nodes[1:] else _PART_HERE


def _on_the_copy(comparison: Against, copy: OtherFile) -> Findings:
    """The same findings, on the nodes of the copy that compute each tensor."""
    findings = Findings()
    for name, (finding, drift) in comparison.results.items():
        nodes = copy.nodes_for(name, comparison.results)
        finding = replace(finding, isolated=mirrored(finding.isolated)) if finding.isolated else finding
        for node in nodes:
            if node is last_to_calculate(nodes):
                findings.record(node, finding)
                findings.record_drift(node, mirrored(drift))
            elif finding.verdict is Verdict.FAULT:
                findings.record(node, WITH_A_FAULT)
            else:
                findings.record(node, finding if finding.isolated is None else Finding(verdict=finding.verdict))
    for node in copy.other.graph.nodes:
        if node not in findings.gravest:
            findings.record(node, comparison.unmatched)
        for inner in nodes_within(node)[1:]:
            findings.record(inner, _INSIDE)
    return findings


def mirrored(difference: Difference) -> Difference:
    worst = difference.worst
    return replace(difference, worst=worst and replace(worst, ours=worst.theirs, theirs=worst.ours))


def _same(ours: Data, forms: list[Counterpart]) -> bool:
    return isinstance(ours, np.ndarray) and all(np.array_equal(ours, form.data) for form in forms)


def _can_replace(ours: Array, theirs: Array) -> bool:
    """Whether onnxruntime can go on with it. Other sizes or indices than its own might make a right node fail."""
    alike = ours.shape == theirs.shape and ours.dtype == theirs.dtype
    return alike and (ours.dtype != INT64 or np.array_equal(ours, theirs))


def _corresponds(ours: Data, theirs: Data) -> bool:
    if is_float(ours) and is_float(theirs):
        return bool(ours.shape == theirs.shape)
    difference = measure("", ours, theirs)
    # Optimisers respell shapes under their old names. If that matters, it shows in what is made with them.
    respelled = difference.differing and dense(ours).dtype == INT64 and dense(ours).ndim <= 1
    return not (difference.mismatch or respelled)


def _oriented(weight: Counterpart, ours: Data) -> Counterpart:
    """A quantizer that turns a Gemm into a MatMul transposes the weight under its old name."""
    theirs, precision = weight.data, weight.precision
    if ours.ndim != 2 or theirs.T.shape != ours.shape:
        return weight
    if theirs.shape == ours.shape and likeness(theirs, ours)[0] >= likeness(theirs.T, ours)[0]:
        return weight
    rounding, low, high = (
        np.broadcast_to(x, theirs.shape).T for x in (precision.rounding, precision.low, precision.high)
    )
    return replace(weight, data=theirs.T, precision=replace(precision, rounding=rounding, low=low, high=high))


def _like(data: Data, model: Data) -> Data:
    """Floats of another width, as a converter leaves them, still compare."""
    with np.errstate(over="ignore"):
        return data.astype(model.dtype, copy=False) if is_float(data) and is_float(model) else data
