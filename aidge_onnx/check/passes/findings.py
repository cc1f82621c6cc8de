"""What is known about each node so far."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from aidge_onnx.backends.registry import FORWARD
from aidge_onnx.check.verdict.difference import Difference, worst_of
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Data, type_of


@dataclass
class Findings:
    """A node may be judged many times, as in a Loop. The gravest finding stays."""

    gravest: dict[Node, Finding] = field(default_factory=dict)
    drifts: dict[Node, Difference] = field(default_factory=dict)
    groups: dict[Node, Sequence[Node]] = field(default_factory=dict)
    backends: dict[Node, str] = field(default_factory=dict)
    kernels: dict[Node, str] = field(default_factory=dict)
    types: dict[Value, str] = field(default_factory=dict)
    scenes: dict[Node, Mapping[str, Data]] = field(default_factory=dict)
    """For each faulty node, what its graph was given."""

    def record(self, node: Node, finding: Finding) -> None:
        if node not in self.gravest or finding.gravity > self.gravest[node].gravity:
            self.gravest[node] = finding

    def record_drift(self, node: Node, drift: Difference) -> None:
        self.drifts[node] = worst_of([drift, self.drifts.get(node, drift)])

    def record_types(self, node: Node, data: Mapping[str, Data]) -> None:
        for value in (*node.reads(), *node.results):
            if isinstance(x := data.get(value.name), np.ndarray):
                self.types.setdefault(value, str(type_of(x)))

    def verdict(self, node: Node) -> Verdict | None:
        return self.gravest[node].verdict if node in self.gravest else None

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

    def type_of(self, value: Value | None) -> str:
        return "none" if value is None else self.types.get(value) or str(value.type or "?")
