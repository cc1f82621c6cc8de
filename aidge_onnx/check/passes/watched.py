"""Checking a graph, and the graphs inside its control flow, against onnxruntime."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.registry import FORWARD, key_of
from aidge_onnx.backends.steps import Step, Watch
from aidge_onnx.check.oracle.original import Original, is_random, nodes_within
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.passes.findings import Findings
from aidge_onnx.check.passes.isolated import IsolatedPass, Runner
from aidge_onnx.check.verdict.difference import measure
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import FLIP, Judge, as_tie, may_flip
from aidge_onnx.compile.outline import Outline
from aidge_onnx.compile.support import backend_for
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import Data
from aidge_onnx.errors import AidgeError
from aidge_onnx.runtime.executable import State
from aidge_onnx.runtime.executor import Executor
from aidge_onnx.runtime.ledger import Ledger
from aidge_onnx.runtime.scheduler import Scheduler, watched
from aidge_onnx.runtime.single_node import run_node
from aidge_onnx.system.cores import usable_cores

ITERATIONS = 8
"""How many runs of a subgraph are checked node by node, unless the node that holds it differs."""
_UNSTEADY = Finding(verdict=Verdict.FAULT, reason="two calls on our side differ, here or in a node that leads here")


class _Enough(AidgeError):
    """Ends a Loop early."""


@dataclass(frozen=True)
class Outcome:
    """The outputs of a graph. Ours are missing if a fault kept it from running to its end."""

    ours: dict[str, Data]
    theirs: dict[str, Data]


def call_plainly(scheduler: Scheduler, feeds: Mapping[str, Data]) -> dict[str, Data]:
    """The outputs, if a second call must repeat them. Call it first: we have limits that onnxruntime lacks."""
    try:
        outputs = scheduler.forward(feeds)
    except NodeError:  # the watched run will meet it too
        return {}
    return {} if any(map(is_random, scheduler.graph.nodes)) else outputs


class Check:
    def __init__(self, original: Original, backend: str, judge: Judge) -> None:
        self.original, self.options, self.judge = original, Options(backend, usable_cores()), judge
        self.findings = Findings()
        self._executors: dict[Graph, Executor] = {}
        self._runs: Counter[Graph] = Counter()

    def run_model(self, scheduler: Scheduler, feeds: Mapping[str, Data], plain: Mapping[str, Data]) -> Outcome:
        """Watching runs the steps one at a time, so they must also give the outputs of the `plain` call."""
        graph = self.original.graph

        def runner(watch: Watch) -> list[Data]:
            outputs = watched(scheduler, feeds, watch)
            return [outputs[value.name] for value in graph.outputs]

        outcome = self.run(graph, feeds, runner)
        if not plain or not outcome.ours or self.findings.scenes:
            return outcome
        for value in graph.outputs:
            difference = measure(value.name, plain[value.name], outcome.ours[value.name])
            if value.producer and difference.relative > FLIP:
                self.findings.scenes[value.producer] = feeds
                self.findings.record(value.producer, replace(_UNSTEADY, isolated=difference))
        return outcome

    def run(self, graph: Graph, given: Mapping[str, Data], runner: Runner) -> Outcome:
        first = self.trace(graph, given)
        IsolatedPass(first, self.judge, self.options, self.findings, partial(self._record, first)).run(runner)
        theirs, ours = {value.name: first[value.name] for value in graph.outputs}, {}
        with suppress(NodeError):  # only a fault or a flip can cause it, since the first pass met none
            second = self.trace(graph, given, first.draws)
            ours = dict(zip((v.name for v in graph.outputs), runner(partial(self._drift, second)), strict=True))
        return Outcome(ours, theirs)

    def trace(self, graph: Graph, given: Mapping[str, Data], draws: dict[Node, dict[str, Data]] | None = None) -> Trace:
        return Trace(self.original, graph, given, partial(run_node, options=self.options), draws)

    def _record(self, trace: Trace, node: Node, finding: Finding) -> None:
        evaluation = trace.evaluation(node)
        self.findings.record_types(node, {**evaluation.inputs, **evaluation.outputs})
        if node.op.bodies:
            finding = self._with_bodies(trace, node, finding)
        if (self.findings.backends.get(node) or backend_for(node, self.options)) == "onnxruntime":
            finding = Finding(verdict=Verdict.NOT_CHECKED, reason="onnxruntime runs it on both sides")
        if finding.verdict is Verdict.FAULT:
            self.findings.scenes.setdefault(node, trace.given)
        self.findings.record(node, finding)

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

    def _with_bodies(self, trace: Trace, node: Node, whole: Finding) -> Finding:
        """Check the nodes inside, and see what that makes of the finding on the node as a whole."""
        differs = whole.verdict is Verdict.FAULT
        self._enter(trace, node, None if differs else ITERATIONS)
        inner = nodes_within(node)[1:]
        verdicts = set(map(self.findings.verdict, inner))
        if differs and verdicts & {Verdict.FAULT, Verdict.KNOWN}:
            return replace(whole, verdict=Verdict.NOT_CHECKED, reason="it differs because a node inside it does")
        flips = any(may_flip(each) and self.findings.has_drifted(each) for each in inner)
        return as_tie(whole) if differs and flips else whole

    def _enter(self, trace: Trace, node: Node, limit: int | None) -> None:
        """Our kernel decides which bodies run on what. It gets onnxruntime's results back from them."""
        inputs = trace.inputs(node)

        def call(body: Graph, *arguments: Data) -> list[Data]:
            if limit is not None and self._runs[body] >= limit:
                raise _Enough
            self._runs[body] += 1
            data = {value: inputs.get(value.name, value.constant) for value in body.captures}
            data |= zip(body.inputs, arguments, strict=False)
            if body not in self._executors:
                self._executors[body] = Executor(Outline(body), self.options, Ledger())
            executor = self._executors[body]
            varying = {value: x for value, x in data.items() if value.fixed is None}
            given = {value.name: x for value, x in data.items()}
            theirs = self.run(body, given, lambda watch: executor.run(State(dict(varying)), watch)).theirs
            return [theirs[value.name] for value in body.outputs]

        if kernel := FORWARD.lookup(node.op, self.options.backend_of(node), key_of(node)):
            with suppress(_Enough):
                bodies = {name: partial(call, body) for name, body in node.op.bodies.items()}
                kernel.run(
                    node, [value and inputs.get(value.name, value.constant) for value in node.inputs], bodies=bodies
                )
