"""From the findings of a check to the results of its report."""

from __future__ import annotations

from collections.abc import Iterator

from aidge_onnx.check.passes.findings import Findings
from aidge_onnx.check.report.results import NodeResult
from aidge_onnx.check.verdict.difference import Difference
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import FLIP, as_tie, may_flip
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node
from aidge_onnx.core.printing import labels
from aidge_onnx.ops.elementwise import ThresholdedRelu
from aidge_onnx.ops.indexing import TopK, Unique

_NEVER_RAN = Finding(verdict=Verdict.NOT_CHECKED, reason="these inputs do not reach it")


def node_results(graph: Graph, findings: Findings) -> list[NodeResult]:
    """In the order of execution: the nodes of a subgraph come before the node that holds it."""
    label, depths, results = labels(graph), dict[Node, int](), []
    disturbed: set[Node] = set()  # more than rounding has reached their results
    for node in _in_order(graph):
        finding, drift = findings.gravest.get(node, _NEVER_RAN), findings.drifts.get(node)
        read = [*node.reads(), *(value for body in node.op.bodies.values() for value in body.outputs)]
        sources = list(dict.fromkeys(value.producer for value in read if value.producer))
        depths[node] = 1 + max((depths[source] for source in sources), default=0)
        if not disturbed.isdisjoint(sources) or finding.verdict in (Verdict.FAULT, Verdict.KNOWN) or finding.tie:
            disturbed.add(node)
        elif finding.isolated and drift and _flipped(node, drift):
            finding = as_tie(finding)
            disturbed.add(node)
        results.append(
            NodeResult(
                **vars(finding),
                label=label[node],
                name=node.name,
                op_type=node.op_type,
                operator=repr(node.op),
                inputs=tuple(map(findings.type_of, node.inputs)),
                outputs=tuple(map(findings.type_of, node.outputs)),
                sources=tuple(label[source] for source in sources),
                depth=depths[node],
                backend=findings.backends.get(node, ""),
                kernel=findings.kernels.get(node, ""),
                group=tuple(label[member] for member in findings.groups.get(node, ())),
                accumulated=drift,
            )
        )
    return results


def _flipped(node: Node, drift: Difference) -> bool:
    """Within a fused step, only the size of the step's error tells."""
    own = any(value.name == drift.output for value in node.results)
    exact = node.op.accuracy.kind == "exact" and not isinstance(node.op, ThresholdedRelu | TopK | Unique)
    return may_flip(node) and (drift.differing > 0 if own and exact else drift.relative > FLIP)


def _in_order(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        for body in node.op.bodies.values():
            yield from _in_order(body)
        yield node
