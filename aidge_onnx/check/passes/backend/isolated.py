"""Isolated errors: our steps as they really run, with onnxruntime's results put in place of ours after each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from typing import TypeAlias

from aidge_onnx.backends.kernel import KernelError
from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.steps import Step, ViewStep, Watch
from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.passes.blame import last_to_round
from aidge_onnx.check.passes.findings import Findings
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import ALL_NAN, Judge, hidden_by_nan
from aidge_onnx.core.builtin import Constant
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.errors import printable
from aidge_onnx.ops.quantize import DequantizeLinear
from aidge_onnx.runtime.single_node import run_node

WatchedRun: TypeAlias = Callable[[Watch], Sequence[Data]]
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

    def run(self, runner: WatchedRun) -> None:
        failure, faults = None, len(self.findings.scenes)
        try:
            self._judge(dict(zip(self.graph.outputs, runner(self._watch), strict=True)), None)
        except NodeError as error:
            failure, node = error, error.node
            # After a fault, a right kernel may have been handed something that it cannot take.
            if isinstance(error, KernelError) and node and node.graph is self.graph and not self.astray:
                self._record(node, _raised(error))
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
        proves_nothing = any(map(self._proves_nothing, evaluations))
        if proves_nothing or hidden_by_nan(evaluations[-1], ours):
            for node in group:
                self._record(node, self._alone(node))
            return not proves_nothing
        finding = self.judge.judge(evaluations, ours)
        if finding.verdict is Verdict.FAULT and len(wider := trace.cone(ours, origins)) > len(evaluations):
            # The step calculated a settled value anew instead of reading it, so that rounding counts too.
            finding = self.judge.judge(list(map(trace.evaluation, wider)), ours)
        if len(group) > 1:
            self.findings.groups |= dict.fromkeys(group, group)
        narrow = len(evaluations) > 1 and (finding.verdict is Verdict.FAULT or finding.cleared)
        for node, each in (self._narrow(group, finding, ours) if narrow else dict.fromkeys(group, finding)).items():
            self._record(node, each)
        return finding.verdict is Verdict.AGREED

    def _proves_nothing(self, evaluation: Evaluation) -> bool:
        if evaluation.node in self.trace.unchecked or self.astray & evaluation.inputs.keys():
            return True
        # One result may be made from others, as codes are from a scale that was replaced and a zero point that was not.
        return self.findings.verdict(evaluation.node) is Verdict.KNOWN and not self.astray.isdisjoint(
            evaluation.outputs
        )

    def _narrow(self, group: Sequence[Node], whole: Finding, ours: Mapping[str, Data]) -> dict[Node, Finding]:
        findings = {node: self._alone(node) for node in group}
        causes = [each for each in findings.values() if each.disturbs]
        only_excused = whole.verdict is Verdict.FAULT and all(each.verdict is not Verdict.FAULT for each in causes)
        if not causes or (only_excused and self._parts_from_its_nodes(ours)):  # none explains it
            guilty = last_to_round(self._shortest_wrong(group) if whole.verdict is Verdict.FAULT else group)
            findings[guilty] = replace(whole, reason=whole.reason or "its step is wrong, though each node passes alone")
        return findings

    def _parts_from_its_nodes(self, ours: Mapping[str, Data]) -> bool:
        """Where its nodes may differ from onnxruntime's, a step must still give what its nodes give one by one."""
        values: dict[str, Data] = {}
        evaluations = []
        for each in map(self.trace.evaluation, self.trace.cone(ours)):
            inputs = {name: values.get(name, x) for name, x in each.inputs.items()}
            values |= (outputs := run_node(each.node, inputs, self.options, self._is_constant))
            evaluations.append(replace(each, inputs=inputs, outputs=outputs))
        return self.judge.judge(evaluations, ours).verdict is Verdict.FAULT

    def _shortest_wrong(self, group: Sequence[Node]) -> Sequence[Node]:
        """The fewest of its first nodes that are wrong together."""
        for node in group[1:-1]:
            cone = [each for each in self.trace.cone(value.name for value in node.results) if each in group]
            if len(cone) > 1 and self._alone(node, [*self._decoders(cone), *cone[:-1]]).verdict is Verdict.FAULT:
                return cone
        return group

    def _decoders(self, nodes: Sequence[Node]) -> list[Node]:
        """Those that dequantize the weights of these nodes. Without them, no integer kernel would run."""
        makers = dict.fromkeys(value.producer for node in nodes for value in node.reads() if value in self.folded)
        return [node for node in makers if node and isinstance(node.op, DequantizeLinear) and node not in nodes]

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
        if finding.disturbs or not self.astray.isdisjoint(read):
            self.astray.update(names)
        elif finding.verdict is Verdict.ROUNDING or not all(map(self.trace.is_settled, read)):
            return  # its rounding stays in the program, and counts towards the tolerance of what reads it
        self.trace.settle(names)

    def _alone(self, node: Node, after: Sequence[Node] = ()) -> Finding:
        trace, evaluations = self.trace, [self.trace.evaluation(each) for each in (*after, node)]
        if node in trace.unchecked:
            return Finding(verdict=Verdict.NOT_CHECKED, reason=trace.unchecked[node])
        # The weights are our own, so that a mistake in reading them shows.
        read = {name: x for evaluation in evaluations for name, x in evaluation.inputs.items()}
        inputs = {name: x for name, x in read.items() if name in trace.producers or name in trace.given}
        try:
            if isinstance(node.op, Constant):
                ours = {node.results[0].name: node.op.array}
            else:
                ours = run_node(node, inputs, self.options, self._is_constant, after=after)
        except KernelError as error:
            return _raised(error)
        return ALL_NAN if hidden_by_nan(evaluations[-1], ours) else self.judge.judge(evaluations, ours)

    def _record(self, node: Node, finding: Finding) -> None:
        self.judged.add(node)
        inputs = self.trace.inputs(node)
        varying = [inputs[v.name] for v in node.reads() if v.name in inputs and not self._is_constant(v)]
        if not self._is_folded(node):
            self.findings.record_inputs(node, varying)
        self.record(node, finding)


def _raised(error: KernelError) -> Finding:
    cause = printable(str(error.__cause__).rstrip("."))
    if error.undefined:
        return Finding(verdict=Verdict.NOT_CHECKED, reason=f"it has no defined result, since {cause}")
    if not cause.startswith("its kernel"):
        cause = f"its kernel raises {type(error.__cause__).__name__}" + (f": {cause}" if cause else "")
    return Finding(verdict=Verdict.FAULT, reason=cause)
