"""From the findings of a check to the results of its report."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from aidge_onnx.backends.registry import REFERENCE
from aidge_onnx.check.passes.findings import Findings
from aidge_onnx.check.report.results import NodeResult
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import ALL_NAN
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node
from aidge_onnx.core.printing import labels
from aidge_onnx.errors import first_few
from aidge_onnx.protos.functions import called_function

_NEVER_RAN = Finding(verdict=Verdict.NOT_CHECKED, reason="these inputs do not reach it")


def node_labels(graph: Graph, findings: Findings) -> dict[Node, str]:
    """The nodes that a report lists, in the order of execution: those inside a node come before it.

    A Composite's are not in the file, so only those are listed that have something to tell.
    """
    own, listed = labels(graph), {}
    for node in _in_order(graph):
        for body in findings.calls.get(node, ()):
            for inner, label in node_labels(body, findings).items():
                if called_function(node) or findings.gravest.get(inner, _NEVER_RAN).disturbs:
                    listed[inner] = f"{own[node]}/{label}"
        listed[node] = own[node]
    taken: set[str] = set()
    for node in sorted(listed, key=lambda node: node not in own):
        while listed[node] in taken:
            listed[node] += "'"
        taken.add(listed[node])
    return listed


def node_results(graph: Graph, findings: Findings) -> list[NodeResult]:
    label, depths, results = node_labels(graph, findings), dict[Node, int](), []
    callers = {inner: node for node, bodies in findings.calls.items() for body in bodies for inner in body.nodes}
    for node in label:
        finding, backend = findings.gravest.get(node, _NEVER_RAN), findings.backends.get(node, "")
        if declined := findings.declined.get(node):
            finding, backend = replace(finding, reason=finding.reason or declined), REFERENCE
        bodies = *node.op.bodies.values(), *findings.calls.get(node, ())
        read = [*node.reads(), *(value for body in bodies for value in body.outputs)]
        if node in callers and any(value.is_input for value in node.reads()):
            read += callers[node].reads()
        sources = list(dict.fromkeys(value.producer for value in read if value.producer in depths))
        depths[node] = 1 + max((depths[source] for source in sources), default=0)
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
                backend=backend,
                kernel=findings.kernels.get(node, ""),
                provider=findings.providers.get(node, ""),
                group=tuple(label[member] for member in findings.groups.get(node, ()) if member in label),
                accumulated=findings.drifts.get(node),
            )
        )
    return results


def zero_remarks(graph: Graph, findings: Findings) -> Iterator[str]:
    idle = [label for node, label in node_labels(graph, findings).items() if findings.only_zeros.get(node)]
    if idle:
        yield f"{first_few(idle)} saw only zeros, which proves little. Other inputs would prove more."


def outputs_hidden_by_nan(graph: Graph, findings: Findings) -> bool:
    last = [value.producer for value in graph.outputs if value.producer and value.constant is None]
    return bool(last) and all(findings.gravest.get(node) is ALL_NAN for node in last)


def _in_order(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        for body in node.op.bodies.values():
            yield from _in_order(body)
        yield node
