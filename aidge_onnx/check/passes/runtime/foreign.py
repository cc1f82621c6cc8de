"""Another runtime on each node alone, and the time that it gets for a call."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from onnx import ModelProto

from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.registry import REFERENCE
from aidge_onnx.check.oracle.cutting import cut
from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.passes.findings import Findings
from aidge_onnx.check.passes.walk import Walk
from aidge_onnx.check.subjects.runtime_process import Failure, Hang, Refusal, RuntimeProcess
from aidge_onnx.check.verdict.difference import dense
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import ALL_NAN, Judge, hidden_by_nan
from aidge_onnx.core.builtin import Constant
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Data
from aidge_onnx.protos.functions import called_function

UNSUPPORTED = "unsupported by the runtime"
_MOST_HANGS = 2
"""Of one operator. Its other nodes are then left out, since each would cost as long."""
_SECONDS_PER_ELEMENT = 1e-5


class Foreign(Walk):
    """`patience` is the time that a call gets, on top of what its size and the calls so far lead one to expect."""

    def __init__(self, process: RuntimeProcess, judge: Judge, patience: float) -> None:
        super().__init__(judge, Findings(), Options(REFERENCE))
        self.process, self._patience = process, patience
        self.hangs: Counter[str] = Counter()
        self._seconds: dict[Node, float] = {}

    def check_body(self, original: Original, graph: Graph, given: Mapping[str, Data]) -> dict[str, Data]:
        trace = Trace(original, graph, given, self.stand_in)
        for node in graph.nodes:
            if node.results:
                enters = bool(node.op.bodies or called_function(node))
                self.record(trace, node, self._alone(trace, node), enters=enters)
                trace.settle(value.name for value in node.results)
        return {value.name: trace[value.name] for value in graph.outputs}

    def run(
        self, model: ModelProto | Path, nodes: Sequence[Node], feeds: Mapping[str, Data], like: Mapping[str, Data]
    ) -> dict[str, Data]:
        """The runtime's outputs for a model that holds these nodes."""
        elements = sum(dense(data).size for data in (*feeds.values(), *like.values()))
        expected = sum(self._seconds.get(node, 0) for node in nodes) + max(self._seconds.values(), default=0)
        seconds = self._patience + 10 * expected + _SECONDS_PER_ELEMENT * elements
        return self.process.run(model, feeds, like, seconds, alone=len(nodes) == 1 and isinstance(model, ModelProto))

    def _alone(self, trace: Trace, node: Node) -> Finding:
        evaluation = trace.evaluation(node)
        if node in trace.unchecked:
            return Finding(verdict=Verdict.NOT_CHECKED, reason=trace.unchecked[node])
        if isinstance(node.op, Constant):  # it is a weight of each node that reads it
            return Finding(verdict=Verdict.AGREED)
        if self.hangs[node.op_type] >= _MOST_HANGS:
            return Finding(verdict=Verdict.NOT_CHECKED, reason="the runtime has hung on other nodes of its operator")
        part = cut(trace.original, [node], {**evaluation.inputs, **evaluation.outputs})
        self.process.start()
        start = time.monotonic()
        try:
            ours = self.run(part.model, [node], part.feeds, part.expected)
        except Refusal as refusal:
            return Finding(verdict=Verdict.NOT_CHECKED, reason=f"{UNSUPPORTED}: {refusal}")
        except Failure as failure:
            if isinstance(failure, Hang):
                self.hangs[node.op_type] += 1
            return Finding(verdict=Verdict.FAULT, reason=str(failure))
        self._seconds[node] = time.monotonic() - start
        self.findings.backends[node] = self.process.runtime.name
        if any(value.constant is None for value in node.reads()):
            self.findings.record_inputs(node, part.feeds.values())
        used = {v.name: ours[v.name] for v in node.results if v.is_used} or ours
        return ALL_NAN if hidden_by_nan(evaluation, ours) else self.judge.judge([evaluation], used)
