"""Checking one of our backends by watching its steps, in a graph and in the graphs inside its nodes."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.steps import Step
from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.passes.backend.isolated import IsolatedPass, WatchedRun
from aidge_onnx.check.passes.findings import BothOutputs, Findings
from aidge_onnx.check.passes.walk import Walk
from aidge_onnx.check.verdict.difference import measure
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import Judge
from aidge_onnx.compile.outline import Outline
from aidge_onnx.compile.support import backend_for
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import Data
from aidge_onnx.runtime.executor import Executor
from aidge_onnx.runtime.ledger import Ledger
from aidge_onnx.runtime.signature import State
from aidge_onnx.system.cores import usable_cores

_BOTH_SIDES = Finding(verdict=Verdict.NOT_CHECKED, reason="onnxruntime runs it on both sides")


class Watched(Walk):
    def __init__(self, backend: str, judge: Judge, findings: Findings) -> None:
        super().__init__(judge, findings, Options(backend, usable_cores()))
        self._executors: dict[Graph, Executor] = {}

    def run(self, original: Original, graph: Graph, given: Mapping[str, Data], runner: WatchedRun) -> BothOutputs:
        """Twice: with onnxruntime's results put in after each step, and with each side on its own."""
        first = Trace(original, graph, given, self.stand_in)
        IsolatedPass(first, self.judge, self.options, self.findings, partial(self._record, first)).run(runner)
        theirs, ours = {value.name: first[value.name] for value in graph.outputs}, {}
        with suppress(NodeError):  # only a fault or a flip can cause it, since the first pass met none
            second = Trace(original, graph, given, self.stand_in, first.draws)
            ours = dict(zip((v.name for v in graph.outputs), runner(partial(self._drift, second)), strict=True))
        self.findings.mark_ties(graph)
        return BothOutputs(ours, theirs)

    def check_body(self, original: Original, graph: Graph, given: dict[str, Data]) -> dict[str, Data]:
        if graph not in self._executors:
            self._executors[graph] = Executor(Outline(graph), self.options, Ledger())
        executor = self._executors[graph]
        varying = {v: given[v.name] for v in (*graph.captures, *graph.inputs) if v.name in given and v.fixed is None}
        return self.run(original, graph, given, lambda watch: executor.run(State(dict(varying)), watch)).theirs

    def _record(self, trace: Trace, node: Node, finding: Finding) -> None:
        backend = backend_for(node, self.options)
        if (self.findings.backends.get(node) or backend) == "onnxruntime":
            self.record(trace, node, _BOTH_SIDES, enters=False)
        else:
            self.record(trace, node, finding, enters=backend == "function" or bool(node.op.bodies))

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
