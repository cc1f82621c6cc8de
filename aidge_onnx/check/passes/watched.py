"""Checking one of our backends by watching its steps, in a graph and in the graphs inside its nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from aidge_onnx.backends.kernel import KernelError
from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.steps import Step
from aidge_onnx.check.oracle.inside import holds_graphs, is_call, run_inside
from aidge_onnx.check.oracle.original import Evaluation, Original
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.passes.findings import Findings
from aidge_onnx.check.passes.isolated import IsolatedPass, Runner
from aidge_onnx.check.verdict.difference import measure
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import Judge, as_tie
from aidge_onnx.check.verdict.overflow import OVERFLOW, overflows
from aidge_onnx.compile.outline import Outline
from aidge_onnx.compile.support import backend_for
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import Data
from aidge_onnx.errors import AidgeError
from aidge_onnx.protos.functions import called_function
from aidge_onnx.runtime.executable import State
from aidge_onnx.runtime.executor import Executor
from aidge_onnx.runtime.ledger import Ledger
from aidge_onnx.runtime.single_node import run_node
from aidge_onnx.system.cores import usable_cores

ITERATIONS = 8
"""How many runs of a subgraph, or nodes of one Composite, are checked inside, unless the whole differs."""


class _Enough(AidgeError):
    """Ends a Loop early."""


@dataclass(frozen=True)
class Outcome:
    """The outputs of a graph. Ours are missing if a fault kept it from running to its end."""

    ours: dict[str, Data]
    theirs: dict[str, Data]


class Check:
    def __init__(self, backend: str, judge: Judge, findings: Findings) -> None:
        self.options, self.judge, self.findings = Options(backend, usable_cores()), judge, findings
        self.stand_in = partial(run_node, options=self.options)
        self._executors: dict[Graph, Executor] = {}
        self._runs: Counter[Graph | type] = Counter()

    def run(self, original: Original, graph: Graph, given: Mapping[str, Data], runner: Runner) -> Outcome:
        """Twice: with onnxruntime's results put in after each step, and with each side on its own."""
        first = Trace(original, graph, given, self.stand_in)
        IsolatedPass(first, self.judge, self.options, self.findings, partial(self._record, first)).run(runner)
        theirs, ours = {value.name: first[value.name] for value in graph.outputs}, {}
        with suppress(NodeError):  # only a fault or a flip can cause it, since the first pass met none
            second = Trace(original, graph, given, self.stand_in, first.draws)
            ours = dict(zip((v.name for v in graph.outputs), runner(partial(self._drift, second)), strict=True))
        self.findings.mark_ties(graph)
        return Outcome(ours, theirs)

    def _record(self, trace: Trace, node: Node, finding: Finding) -> None:
        evaluation, findings = trace.evaluation(node), self.findings
        findings.record_types(node, {**evaluation.inputs, **evaluation.outputs})
        findings.providers[node] = trace.original.providers.get(node, "")
        if overflows(evaluation):
            findings.overflowed.setdefault(node, (trace.original, trace.given))
        backend = backend_for(node, self.options)
        if (findings.backends.get(node) or backend) == "onnxruntime":
            finding = Finding(verdict=Verdict.NOT_CHECKED, reason="onnxruntime runs it on both sides")
        elif holds_graphs(node) and (backend == "function" or not is_call(node)):
            finding = self._with_inside(evaluation, finding)
        if finding.verdict is Verdict.FAULT:
            findings.scenes.setdefault(node, (trace.original, trace.given))
        findings.record(node, finding)

    def _drift(self, trace: Trace, step: Step, results: Mapping[Value, Data]) -> dict[Value, Data]:
        """Accumulated errors: only random numbers are replaced."""
        shown = {v: x for v, x in results.items() if v.graph is trace.graph and not trace.is_settled(v.name)}
        drifts = {value: measure(value.name, data, trace[value.name]) for value, data in shown.items()}
        drawn = {value: trace[value.name] for value in shown if value.producer in trace.draws}
        producers = {value.producer for value in shown}
        for value in shown.keys() - drawn.keys():
            for node in trace.cone([value.name]):
                if node is value.producer or (node in self.findings.groups and node not in producers):
                    self.findings.record_drift(node, drifts[value])
        trace.settle(value.name for value in shown)
        return drawn

    def _with_inside(self, evaluation: Evaluation, whole: Finding) -> Finding:
        """Check the nodes inside, and see what that makes of the finding on the node as a whole."""
        node, findings = evaluation.node, self.findings
        differs = whole.verdict is Verdict.FAULT
        replayed = self._enter(evaluation, None if differs or whole.tie else ITERATIONS)
        if not differs:
            return whole
        # With every inner result onnxruntime's own, only the node's logic is left to be wrong.
        if replayed is None or self.judge.judge([evaluation], replayed).verdict is Verdict.FAULT:
            overflowed = next(filter(findings.overflowed.__contains__, findings.within(node)), None)
            if overflowed and replayed:
                findings.record_fault(overflowed, replace(whole, reason=OVERFLOW), findings.overflowed[overflowed])
            elif replayed or not any(map(findings.scenes.__contains__, findings.within(node))):
                return whole
        inner = [findings.gravest[each] for each in findings.within(node) if each in findings.gravest]
        if any(each.disturbs and not (each.tie and each.verdict is Verdict.ROUNDING) for each in inner):
            return replace(whole, verdict=Verdict.NOT_CHECKED, reason="it differs because a node inside it does")
        return as_tie(whole) if any(each.tie for each in inner) else whole

    def _enter(self, evaluation: Evaluation, limit: int | None) -> dict[str, Data] | None:
        """The node's results if its graphs give onnxruntime's; None if it did not get to its end."""
        node = evaluation.node
        composite = is_call(node) and not called_function(node)

        def run(original: Original, graph: Graph, given: dict[str, Data]) -> dict[str, Data]:
            if not composite:
                self._count(graph, limit)
            if is_call(node):
                self.findings.calls.setdefault(node, {})[graph] = None
            if graph not in self._executors:
                self._executors[graph] = Executor(Outline(graph), self.options, Ledger())
            executor = self._executors[graph]
            varying = {
                v: given[v.name] for v in (*graph.captures, *graph.inputs) if v.name in given and v.fixed is None
            }
            return self.run(original, graph, given, lambda watch: executor.run(State(dict(varying)), watch)).theirs

        with suppress(_Enough, KernelError):
            if composite:
                self._count(type(node.op), limit)
            return run_inside(evaluation.original, node, evaluation.inputs, run, self.options.backend_of(node))
        return None

    def _count(self, key: Graph | type, limit: int | None) -> None:
        if limit is not None and self._runs[key] >= limit:
            raise _Enough
        self._runs[key] += 1
