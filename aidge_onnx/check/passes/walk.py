"""What the passes share: recording the finding on a node, after a look at the graphs inside it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from aidge_onnx.backends.kernel import KernelError
from aidge_onnx.backends.lowering import Options
from aidge_onnx.check.oracle.inside import is_call, run_inside
from aidge_onnx.check.oracle.original import Evaluation, Original
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.oracle.unset import unset_results
from aidge_onnx.check.passes.findings import Findings
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import Judge, as_tie
from aidge_onnx.check.verdict.overflow import OVERFLOW, overflows
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Data
from aidge_onnx.errors import AidgeError
from aidge_onnx.protos.functions import called_function
from aidge_onnx.runtime.single_node import run_node

ITERATIONS = 8
"""How many runs of a subgraph, or nodes of one Composite, are checked inside, unless the whole differs."""


class _Enough(AidgeError):
    """Ends a Loop early."""


class BothRefuse(KernelError):
    """Neither onnxruntime nor our own kernel can run the node on its inputs."""


class Walk:
    def __init__(self, judge: Judge, findings: Findings, options: Options) -> None:
        self.judge, self.findings, self.options = judge, findings, options
        self._runs: Counter[Graph | type] = Counter()

    def stand_in(self, node: Node, inputs: Mapping[str, Data]) -> dict[str, Data]:
        """The results of a node that onnxruntime cannot run. A kernel that raises must not end the check."""
        with suppress(KernelError):
            return run_node(node, inputs, self.options)
        try:
            return run_node(node, inputs, replace(self.options, backend="reference"))
        except KernelError as error:
            raise BothRefuse.at(node, str(error.__cause__ or error)) from error

    def check_body(self, original: Original, graph: Graph, given: dict[str, Data]) -> dict[str, Data]:
        """Judge one run of a graph inside a node, and return onnxruntime's outputs of it."""
        raise NotImplementedError

    def record(self, trace: Trace, node: Node, finding: Finding, *, enters: bool) -> None:
        evaluation, findings = trace.evaluation(node), self.findings
        findings.record_types(node, {**evaluation.inputs, **evaluation.outputs})
        findings.providers[node] = trace.original.providers.get(node, "")
        if overflows(evaluation):
            findings.overflowed.setdefault(node, (trace.original, trace.given))
        if enters:
            finding = self._with_inside(evaluation, finding)
        inner = (value for each in findings.within(node) for value in each.results)
        findings.unset.update(unset_results(evaluation) if findings.unset.isdisjoint(inner) else node.results)
        if finding.verdict is Verdict.FAULT:
            findings.scenes.setdefault(node, (trace.original, trace.given))
        findings.record(node, finding)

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
            return self.check_body(original, graph, given)

        with suppress(_Enough, KernelError):
            if composite:
                self._count(type(node.op), limit)
            return run_inside(evaluation.original, node, evaluation.inputs, run, self.options.backend_of(node))
        return None

    def _count(self, key: Graph | type, limit: int | None) -> None:
        if limit is not None and self._runs[key] >= limit:
            raise _Enough
        self._runs[key] += 1
