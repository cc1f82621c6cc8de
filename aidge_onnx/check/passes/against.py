"""Tensors side by side: onnxruntime's for our model, and whatever the other side has under the same names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from aidge_onnx.check.oracle.original import Evaluation, Original, nodes_within
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.passes import narrowing
from aidge_onnx.check.passes.findings import Findings
from aidge_onnx.check.passes.stretch import Stretch
from aidge_onnx.check.passes.watched import Outcome
from aidge_onnx.check.subjects.other_file import OtherFile, coarseness, feeds_for, is_converter, paired
from aidge_onnx.check.subjects.tensors import Counterpart, Tensors
from aidge_onnx.check.verdict.bounds import bounds_after
from aidge_onnx.check.verdict.difference import Bound, Difference, dense, is_float, likeness, magnitude, measure
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import ALL_NAN, Judge, as_tie, hidden_by_nan
from aidge_onnx.check.verdict.probing import MANY
from aidge_onnx.core.dtypes import FLOAT16, INT64
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Data

_UNMATCHED = Finding(verdict=Verdict.NOT_CHECKED, reason="the other file has no tensor of this name and shape")
_RANDOM = Finding(verdict=Verdict.NOT_CHECKED, reason="it is random")
_INSIDE = Finding(verdict=Verdict.NOT_CHECKED, reason="the node that holds it is compared whole")
_PASSED_ON = Finding(verdict=Verdict.NOT_CHECKED, reason="it only passes on the result of a fault")
_PART = "the files part here"
_CUTTING = "Relu", "Clip"
"""A quantizer leaves their work to the range of the codes."""


def against_file(model: Original, other: Original, feeds: Mapping[str, Data], judge: Judge) -> tuple[Findings, Outcome]:
    """Findings on the nodes of `model`. The finer file leads, since the copy is judged by what that would compute."""
    if coarseness(model.graph) <= coarseness(other.graph) or len(model.graph.outputs) != len(other.graph.outputs):
        comparison = Against(model, OtherFile(model, other, feeds), feeds, judge)
        return comparison.findings, comparison.run()
    outputs = paired(model.graph.outputs, other.graph.outputs, "outputs")
    given = feeds_for(other.graph, model.graph, feeds)
    copy = OtherFile(other, model, given)
    comparison = Against(other, copy, given, judge)
    outcome = comparison.run()
    ours, theirs = ({name: side[match] for name, match in outputs.items()} for side in (outcome.theirs, outcome.ours))
    return _on_the_copy(comparison, copy), Outcome(ours, theirs)


class Against:
    """The model runs twice: once freely, and once taking over the other side's value at each matched tensor."""

    def __init__(self, model: Original, other: Tensors, feeds: Mapping[str, Data], judge: Judge) -> None:
        self.graph, self.other, self.judge, self.findings = model.graph, other, judge, Findings()
        self.isolated = Trace(model, model.graph, feeds)
        self.free = Trace(model, model.graph, feeds, draws=self.isolated.draws)
        self.outputs = [value.name for value in model.graph.outputs]
        self.readers: defaultdict[str, list[Node]] = defaultdict(list)
        for node in model.graph.nodes:
            for name in model.reads[node]:
                self.readers[name].append(node)
        self.stretch = Stretch()
        self.results: dict[str, tuple[Finding, Difference]] = {}
        """For each matched result, the finding and the drift."""
        self.known: set[str] = set()
        """The tensors whose rounding on the other side has been taken over."""
        self.random: set[str] = set()
        self._forms: dict[str, list[Counterpart]] = {}
        self._misfits: set[str] = set()
        self._saturated_inputs: set[str] = set()

    def run(self) -> Outcome:
        for node in self.graph.nodes:
            self._compare(node)
            for inner in nodes_within(node)[1:]:
                self.findings.record(inner, _INSIDE)
            results = [value.name for value in node.results]
            for trace in (self.isolated, self.free):
                trace.settle(results)
            for name in (*self.isolated.original.reads[node], *results):
                if not self.isolated.is_needed(name):
                    self.stretch.forget(name)
                    self._forms.pop(name, None)
        ours = {name: self.free[name] for name in self.outputs}
        return Outcome(ours, {name: _like(self.other.output(name), data) for name, data in ours.items()})

    def _compare(self, node: Node) -> None:
        for name in self.isolated.original.reads[node]:
            self._take_over(name, node)
        evaluation, free = self.isolated.evaluation(node), self.free.evaluation(node)
        self.findings.record_types(node, {**evaluation.inputs, **evaluation.outputs})
        random = node in self.isolated.unchecked or not self.random.isdisjoint(evaluation.inputs)
        matches = {name: self._match(name, ours) for name, ours in evaluation.outputs.items()}
        same = all(forms and _same(evaluation.outputs[name], forms) for name, forms in matches.items())
        bounds = dict.fromkeys(matches, 0.0) if same or random else self.stretch.advance(evaluation)
        for name, forms in matches.items():
            if forms and random:
                self.free[name] = forms[0].data
            elif forms:
                findings = [self._finding(evaluation, name, form, bounds[name]) for form in forms]
                finding = max(findings, key=lambda each: each.gravity)
                drift = _measured(name, self._signal(name, free.outputs[name], forms[0]), forms[0].data)
                self._record(node, finding, drift, narrow=any(form.precision.name for form in forms))
                self.results[name] = finding, drift
            elif random:
                self.random.add(name)
            if forms:
                self._forms[name] = forms
                self.known.add(name)
                self.stretch.forget(name)
            if name in self.other:
                self.other.release(name)
        if node not in self.findings.gravest:
            self.findings.record(node, _RANDOM if random else _UNMATCHED)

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
            form = _oriented(form, ours) if form.precision.name else Counterpart(ours, leads_to=form.leads_to)
            if form.data.shape != ours.shape:
                return []
            taken = narrowing.taken_over(ours, form) if form.precision.name else ours
            if not np.array_equal(taken, _like(form.data, ours), equal_nan=True):
                self._misfits.add(name)
            if name in self.isolated.given and narrowing.saturates(ours, form):
                self._saturated_inputs.add(name)
            forms.append(replace(form, data=taken))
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
        return name not in self.outputs and all(reader.op_type in _CUTTING for reader in self.readers[name])

    def _is_quantized_alike(self, name: str, ours: Data, theirs: Counterpart) -> bool:
        """Whether our model loses the same, since all it does with the tensor is quantize it to those codes."""
        readers = self.readers[name]
        if name in self.outputs or any(reader.op_type != "QuantizeLinear" for reader in readers):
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
        return forms if name in self.outputs else [form for form in forms if _corresponds(ours, form.data)]

    def _finding(self, evaluation: Evaluation, name: str, theirs: Counterpart, bound: Bound) -> Finding:
        ours = evaluation.outputs[name]
        if hidden_by_nan(evaluation, {name: theirs.data}):
            return ALL_NAN
        if theirs.precision.name and is_float(ours) and ours.shape == theirs.data.shape and not self.judge.overrides:
            return self._narrow_finding(evaluation, name, theirs, bound)
        difference = _measured(name, ours, theirs.data, self.judge.allowed(theirs.data, bound))
        if difference.beyond and is_float(ours) and not difference.mismatch and not self.judge.overrides:
            difference = _measured(name, ours, theirs.data, bound + self.other.noise(name, self.known))
        if not difference.beyond:
            finding = Finding(verdict=Verdict.ROUNDING if difference.differing else Verdict.AGREED, isolated=difference)
            return as_tie(finding) if difference.differing and not is_float(dense(ours)) else finding
        return Finding(verdict=Verdict.FAULT, isolated=difference, reason=self._cause(evaluation.node))

    def _narrow_finding(self, evaluation: Evaluation, name: str, theirs: Counterpart, bound: Bound) -> Finding:
        ours, node, kind = evaluation.outputs[name], evaluation.node, theirs.precision.name
        constant = not evaluation.inputs or node.op_type == "ConstantOfShape"
        expected, allowed = narrowing.expected(ours, theirs, constant), bound + theirs.precision.rounding
        difference = measure(name, expected, theirs.data, allowed)
        if difference.beyond:
            allowed = allowed + self.other.noise(name, self.known)
            allowed = allowed + (0.0 if theirs.precision.quantized else _inner_rounding(evaluation, name))
            difference = measure(name, expected, theirs.data, allowed)
        snr_db, cosine = likeness(theirs.data, self._signal(name, ours, theirs))
        verdict, reason = Verdict.ROUNDING if difference.differing else Verdict.AGREED, ""
        lossy = theirs.precision.quantized and not self._is_quantized_alike(name, ours, theirs)
        if difference.beyond:
            overflows = not theirs.precision.quantized and narrowing.overflows(ours, theirs)
            verdict, reason = Verdict.FAULT, f"its result overflows {kind}" if overflows else self._cause(node)
        elif lossy and narrowing.saturates(ours, theirs) and not self._is_cut(name):
            verdict, reason = Verdict.ROUNDING, f"its result saturates, beyond the range that {kind} was calibrated for"
            # The range is to blame only if it is too small for what the model computes by itself, too.
            if not self._saturated_inputs and all(narrowing.is_cut_off(x, theirs) for x in (ours, self.free[name])):
                verdict, difference = Verdict.FAULT, measure(name, ours, theirs.data, allowed)
        elif lossy and narrowing.is_erased(ours, theirs):
            verdict, reason = Verdict.FAULT, f"the steps of {kind} are too large for its result"
            difference = measure(name, ours, theirs.data, magnitude(ours) / 2)
        if not reason and not self._saturated_inputs.isdisjoint(self._read_by(self._stretch_to(node))):
            reason = "an input of the model saturates, beyond the range that was calibrated"
        return Finding(verdict=verdict, reason=reason, isolated=replace(difference, snr_db=snr_db, cosine=cosine))

    def _signal(self, name: str, ours: Data, theirs: Counterpart) -> Data:
        """Ours, without what the other side may drop at no cost: the size of a mask, or what a Relu will cut off."""
        narrow = theirs.precision.name and is_float(ours) and ours.shape == theirs.data.shape
        free = narrow and (self._is_cut(name) or not theirs.precision.quantized)
        return narrowing.expected(ours, theirs) if free else ours

    def _record(self, node: Node, finding: Finding, drift: Difference, narrow: bool) -> None:
        """A node that computes nothing hands its finding to the last one before it that does."""
        self.findings.record_drift(node, drift)
        faulty = finding.verdict is Verdict.FAULT
        if finding.isolated and (faulty or narrow) and (guilty := _guilty(self._stretch_to(node))) is not node:
            self.findings.gravest[guilty] = finding
            self.findings.record_drift(guilty, drift)
            finding = _PASSED_ON if faulty else replace(finding, reason="")
        self.findings.record(node, finding)

    def _stretch_to(self, node: Node) -> list[Node]:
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
        nodes = self._stretch_to(node)
        if misfits := [name for name in self._read_by(nodes) if name in self._misfits and name in self.known]:
            return f"{_PART}: {misfits[0]!r} differs by more than its rounding"
        return f"{_PART}, or in the unmatched nodes around it" if nodes[1:] else _PART


def _guilty(nodes: list[Node]) -> Node:
    """Of nodes that are judged together, the last that calculates."""
    working = [node for node in nodes if node.inputs and not is_converter(node)] or nodes
    calculating = [node for node in working if node.op.accuracy.kind != "exact" or node.op_type.endswith("Integer")]
    deciding = [node for node in working if node.op.accuracy.jumps]
    return (
        calculating or deciding or [node for node in working if node.op_type not in ("Identity", "Neg")] or working
    )[-1]


def _on_the_copy(comparison: Against, copy: OtherFile) -> Findings:
    """The same findings, on the nodes of the copy that compute each tensor."""
    findings = Findings()
    for name, (finding, drift) in comparison.results.items():
        nodes = copy.nodes_for(name, comparison.results)
        finding = replace(finding, isolated=_mirrored(finding.isolated)) if finding.isolated else finding
        for node in nodes:
            if node is _guilty(nodes):
                findings.record(node, finding)
                findings.record_drift(node, _mirrored(drift))
            elif finding.verdict is Verdict.FAULT:
                findings.record(node, replace(_PASSED_ON, reason="it is judged together with a fault"))
            else:
                findings.record(node, finding if finding.isolated is None else Finding(verdict=finding.verdict))
    for node in copy.other.graph.nodes:
        if node not in findings.gravest:
            findings.record(node, _UNMATCHED)
        for inner in nodes_within(node)[1:]:
            findings.record(inner, _INSIDE)
    return findings


def _mirrored(difference: Difference) -> Difference:
    worst = difference.worst
    return replace(difference, worst=worst and replace(worst, ours=worst.theirs, theirs=worst.ours))


def _measured(name: str, ours: Data, theirs: Data, allowed: Bound = 0.0) -> Difference:
    difference = measure(name, ours, theirs, allowed)
    if difference.mismatch or not is_float(ours):
        return difference
    snr_db, cosine = likeness(theirs, ours) if difference.differing else (np.inf, 1.0)
    return replace(difference, snr_db=snr_db, cosine=cosine)


def _inner_rounding(evaluation: Evaluation, name: str) -> Bound:
    """A kernel for float16 may round on the way too. That is taken to be as bad as rounding its inputs again."""
    if evaluation.op.accuracy.kind in ("exact", "product"):
        return 0.0
    unit = float(np.finfo(FLOAT16).eps) * np.sqrt(len(nodes_within(evaluation.node)))
    rounded = {key: unit * magnitude(x) for key, x in evaluation.inputs.items() if is_float(x)}
    return bounds_after(evaluation, rounded, MANY)[name]


def _same(ours: Data, forms: list[Counterpart]) -> bool:
    return isinstance(ours, np.ndarray) and all(np.array_equal(ours, form.data) for form in forms)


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
