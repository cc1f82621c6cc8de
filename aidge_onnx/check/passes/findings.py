"""What is known about each node so far, and how that becomes the results of a report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from aidge_onnx.backends.registry import FORWARD
from aidge_onnx.check.report.results import Finding, NodeResult, Verdict
from aidge_onnx.check.verdict.difference import Difference, worst_of
from aidge_onnx.check.verdict.judge import FLIP, as_tie, may_flip
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.printing import labels
from aidge_onnx.core.types import Data, type_of

_NEVER_RAN = Finding(verdict=Verdict.NOT_CHECKED, reason="these inputs do not reach it")


@dataclass
class Notebook:
    """A node may be judged many times, as in a Loop. The gravest finding stays."""

    findings: dict[Node, Finding] = field(default_factory=dict)
    drifts: dict[Node, Difference] = field(default_factory=dict)
    groups: dict[Node, Sequence[Node]] = field(default_factory=dict)
    backends: dict[Node, str] = field(default_factory=dict)
    kernels: dict[Node, str] = field(default_factory=dict)
    types: dict[Value, str] = field(default_factory=dict)

    def record(self, node: Node, finding: Finding) -> None:
        if node not in self.findings or finding.gravity > self.findings[node].gravity:
            self.findings[node] = finding

    def record_drift(self, node: Node, drift: Difference) -> None:
        self.drifts[node] = worst_of([drift, self.drifts.get(node, drift)])

    def record_types(self, node: Node, data: Mapping[str, Data]) -> None:
        for value in (*node.reads(), *node.results):
            if isinstance(x := data.get(value.name), np.ndarray):
                self.types.setdefault(value, str(type_of(x)))

    def verdict(self, node: Node) -> Verdict | None:
        return self.findings[node].verdict if node in self.findings else None

    def has_drifted(self, node: Node) -> bool:
        """Whether a result that the node reads differs, each side on its own earlier results."""
        sources = (value.producer for value in node.reads() if value.producer)
        return any(source in self.drifts and self.drifts[source].differing for source in sources)

    def idle_kernels(self) -> Iterator[str]:
        """A remark on each kernel of the user's that was passed over, lest a pass be taken to vouch for it."""
        ran = {(type(node.op), self.backends[node], name) for node, name in self.kernels.items()}
        for op_class in dict.fromkeys(type(node.op) for node in self.kernels):
            for backend, table in FORWARD.kernels.get(op_class, {}).items():
                for kernel in dict.fromkeys(table.values()):
                    own = getattr(kernel.function, "__module__", "").startswith("aidge_onnx.")
                    if not own and (op_class, backend, kernel.name) not in ran:
                        yield (
                            f"The kernel {kernel.name} for {op_class.__name__} did not run. "
                            f"It needs --backend {backend}, and a node of its dtypes."
                        )

    def results(self, graph: Graph) -> list[NodeResult]:
        """In the order of execution: the nodes of a subgraph come before the node that holds it."""
        label, depths, results = labels(graph), dict[Node, int](), []
        disturbed: set[Node] = set()  # more than rounding has reached their results
        for node in _in_order(graph):
            finding, drift = self.findings.get(node, _NEVER_RAN), self.drifts.get(node)
            read = [*node.reads(), *(value for body in node.op.bodies.values() for value in body.outputs)]
            sources = list(dict.fromkeys(value.producer for value in read if value.producer))
            depths[node] = 1 + max((depths[source] for source in sources), default=0)
            if not disturbed.isdisjoint(sources) or finding.verdict in (Verdict.FAULT, Verdict.KNOWN) or finding.tie:
                disturbed.add(node)
            elif finding.isolated and drift and self._flipped(node, drift):
                finding = as_tie(finding)
                disturbed.add(node)
            results.append(
                NodeResult(
                    **vars(finding),
                    label=label[node],
                    name=node.name,
                    op_type=node.op_type,
                    operator=repr(node.op),
                    inputs=tuple(map(self._type, node.inputs)),
                    outputs=tuple(map(self._type, node.outputs)),
                    sources=tuple(label[source] for source in sources),
                    depth=depths[node],
                    backend=self.backends.get(node, ""),
                    kernel=self.kernels.get(node, ""),
                    group=tuple(label[member] for member in self.groups.get(node, ())),
                    accumulated=drift,
                )
            )
        return results

    def _flipped(self, node: Node, drift: Difference) -> bool:
        """Within a fused step, only the size of the step's error tells."""
        own = any(value.name == drift.output for value in node.results)
        exact = node.op_type not in ("Mod", "Shrink", "ThresholdedRelu", "TopK", "Unique", "DynamicQuantizeLinear")
        return may_flip(node) and (drift.differing > 0 if own and exact else drift.relative > FLIP)

    def _type(self, value: Value | None) -> str:
        return "none" if value is None else self.types.get(value) or str(value.type or "?")


def _in_order(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        for body in node.op.bodies.values():
            yield from _in_order(body)
        yield node
