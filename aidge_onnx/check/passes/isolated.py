"""Isolated errors: our steps as they really run, with onnxruntime's results put in place of ours after each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from typing import TypeAlias

from aidge_onnx.backends.kernel import WrongResult
from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.steps import Step, ViewStep, Watch
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.passes.findings import Findings
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import Judge
from aidge_onnx.core.builtin import Constant
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.runtime.single_node import run_node

Runner: TypeAlias = Callable[[Watch], Sequence[Data]]
"""Runs a graph on our kernels, and gives its outputs."""


class IsolatedPass:
    """A value is settled once our next steps read the very data that onnxruntime's do.

    A result is judged together with the nodes that lead to it from settled values, which are those of its step.
    """

    def __init__(
        self, trace: Trace, judge: Judge, options: Options, findings: Findings, record: Callable[[Node, Finding], None]
    ) -> None:
        self.trace, self.graph, self.judge, self.options = trace, trace.graph, judge, options
        self.findings, self.record = findings, record
        self.judged: set[Node] = set()
        self.folded: set[Value] = set()
        """What follows from weights and shapes. No step shows it, so it is judged alone."""
        self.astray: set[str] = set()
        """What is wrong, but could not be replaced. The steps that read it prove nothing."""

    def run(self, runner: Runner) -> None:
        failure, faults = None, len(self.findings.scenes)
        try:
            self._judge(dict(zip(self.graph.outputs, runner(self._watch), strict=True)), None)
        except NodeError as error:
            failure = error
            if error.node and error.node.graph is self.graph and isinstance(error.__cause__, WrongResult):
                self._record(error.node, Finding(verdict=Verdict.FAULT, reason=str(error.__cause__)))
        for node in self.graph.nodes:
            if node not in self.judged and node.results:
                self._record(node, self._alone(node))
                self.trace.settle(value.name for value in node.results)
        if failure and len(self.findings.scenes) == faults:  # no fault explains it
            raise failure

    def _watch(self, step: Step, results: Mapping[Value, Data]) -> dict[Value, Data]:
        for node in step.origins:
            self.findings.backends[node], self.findings.kernels[node] = step.backend, step.name
        return self._judge(results, step)

    def _judge(self, results: Mapping[Value, Data], step: Step | None) -> dict[Value, Data]:
        """`step` is None for the outputs of the graph."""
        trace, replacements = self.trace, {}
        replaceable, origins = step and not isinstance(step, ViewStep), set(step.origins if step else ())
        shown = {v: x for v, x in results.items() if v.graph is self.graph and not trace.is_settled(v.name)}
        for node in trace.in_order({value.producer for value in shown if value.producer}):
            right = self._judge_step({value.name: shown[value] for value in node.results if value in shown}, origins)
            for value in filter(shown.__contains__, node.results):
                if replaceable and type_of(trace[value.name]) == type_of(shown[value]):
                    replacements[value] = trace[value.name]
                elif not right:
                    self.astray.add(value.name)
        trace.settle(value.name for value in shown)
        return replacements

    def _judge_step(self, ours: Mapping[str, Data], origins: Set[Node]) -> bool:
        """Judge the results of one node, and say whether they are onnxruntime's own."""
        trace = self.trace
        for node in trace.cone(ours)[:-1]:
            if node not in self.judged and self._is_folded(node):
                self._judge_folded(node)
        evaluations = [trace.evaluation(node) for node in trace.cone(ours)]
        group = [
            each.node for each in evaluations if each.node.results[0] not in self.folded or each is evaluations[-1]
        ]
        if any(each.node in trace.unchecked or not self.astray.isdisjoint(each.inputs) for each in evaluations):
            for node in group:
                self._record(node, self._alone(node))
            return False
        finding = self.judge.judge(evaluations, ours)
        if finding.verdict is Verdict.FAULT and len(wider := trace.cone(ours, origins)) > len(evaluations):
            # The step calculated a settled value anew instead of reading it, so that rounding counts too.
            finding = self.judge.judge(list(map(trace.evaluation, wider)), ours)
        if len(group) > 1:
            self.findings.groups |= dict.fromkeys(group, group)
        narrow = len(evaluations) > 1 and finding.verdict is Verdict.FAULT
        for node, each in (self._narrow(group, finding) if narrow else dict.fromkeys(group, finding)).items():
            self._record(node, each)
        return finding.verdict is Verdict.AGREED

    def _narrow(self, group: Sequence[Node], fault: Finding) -> dict[Node, Finding]:
        findings = {node: self._alone(node) for node in group}
        if not any(each.reason or each.verdict is Verdict.FAULT for each in findings.values()):  # none explains it
            findings[group[-1]] = replace(fault, reason="its step is wrong, though each node of it passes alone")
        return findings

    def _is_folded(self, node: Node) -> bool:
        read = [value for position, value in enumerate(node.inputs) if value and position not in node.op.type_inputs]
        return all(map(self._is_constant, [*read, *node.captures])) and not node.op.is_random(node.inputs)

    def _is_constant(self, value: Value) -> bool:
        overridden = value.is_input and value.name in self.trace.given
        return value in self.folded or (value.constant is not None and not overridden)

    def _judge_folded(self, node: Node) -> None:
        self._record(node, finding := self._alone(node))
        self.folded.update(node.results)
        if finding.isolated:
            self.findings.record_drift(node, finding.isolated)
        names = [value.name for value in node.results]
        read = [value.name for value in node.reads() if value in self.folded]
        if finding.verdict in (Verdict.FAULT, Verdict.KNOWN) or not self.astray.isdisjoint(read):
            self.astray.update(names)
        elif finding.verdict is Verdict.ROUNDING or not all(map(self.trace.is_settled, read)):
            return  # its rounding stays in the program, and counts towards the tolerance of what reads it
        self.trace.settle(names)

    def _alone(self, node: Node) -> Finding:
        trace, evaluation = self.trace, self.trace.evaluation(node)
        if node in trace.unchecked:
            return Finding(verdict=Verdict.NOT_CHECKED, reason=trace.unchecked[node])
        # The weights are our own, so that a mistake in reading them shows.
        inputs = {name: x for name, x in evaluation.inputs.items() if name in trace.producers or name in trace.given}
        try:
            if isinstance(node.op, Constant):
                ours = {node.results[0].name: node.op.array}
            else:
                ours = run_node(node, inputs, self.options, self._is_constant)
        except NodeError as error:
            if not isinstance(error.__cause__, WrongResult):
                raise
            return Finding(verdict=Verdict.FAULT, reason=str(error.__cause__))
        return self.judge.judge([evaluation], ours)

    def _record(self, node: Node, finding: Finding) -> None:
        self.judged.add(node)
        self.record(node, finding)
