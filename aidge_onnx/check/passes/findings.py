"""What is known about each node so far."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from aidge_onnx.backends.registry import FORWARD
from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.verdict.difference import Difference, is_float, worst_of
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import ALL_NAN, FLIP, as_tie, may_flip
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.ops import ThresholdedRelu, TopK, Unique

Scene: TypeAlias = tuple[Original, Mapping[str, Data]]
_FAR_APART = 0.05


@dataclass(frozen=True)
class BothOutputs:
    """Of a graph. Ours are missing if a fault kept it from running to its end."""

    ours: dict[str, Data]
    theirs: dict[str, Data]


@dataclass
class Findings:
    """A node may be judged many times, as in a Loop. The gravest finding stays."""

    gravest: dict[Node, Finding] = field(default_factory=dict)
    drifts: dict[Node, Difference] = field(default_factory=dict)
    groups: dict[Node, Sequence[Node]] = field(default_factory=dict)
    backends: dict[Node, str] = field(default_factory=dict)
    kernels: dict[Node, str] = field(default_factory=dict)
    types: dict[Value, str] = field(default_factory=dict)
    scenes: dict[Node, Scene] = field(default_factory=dict)
    """For each faulty node, the file of its graph, and what that graph was given."""
    providers: dict[Node, str] = field(default_factory=dict)
    declined: dict[Node, str] = field(default_factory=dict)
    calls: dict[Node, dict[Graph, None]] = field(default_factory=dict)
    """The bodies that each function or Composite was looked into by."""
    only_zeros: dict[Node, bool] = field(default_factory=dict)
    overflowed: dict[Node, Scene] = field(default_factory=dict)
    """Those that made an infinity in a 16-bit float, from finite inputs."""
    unset: set[Value] = field(default_factory=set)
    """The results of which onnxruntime left a part unset, for the inputs that their nodes had."""
    stopped: bool = False
    """The model has no result for these inputs."""

    def record(self, node: Node, finding: Finding) -> None:
        old = self.gravest.get(node, ALL_NAN)  # which any run that was really compared outranks
        if old is ALL_NAN or (finding is not ALL_NAN and finding.gravity > old.gravity):
            self.gravest[node] = finding

    def record_fault(self, node: Node, finding: Finding, scene: Scene) -> None:
        self.scenes.setdefault(node, scene)
        self.gravest[node] = finding

    def record_drift(self, node: Node, drift: Difference) -> None:
        self.drifts[node] = worst_of([drift, self.drifts.get(node, drift)])

    def record_types(self, node: Node, data: Mapping[str, Data]) -> None:
        for value in (*node.reads(), *node.results):
            if isinstance(x := data.get(value.name), np.ndarray):
                self.types.setdefault(value, str(type_of(x)))

    def record_inputs(self, node: Node, varying: Iterable[Data]) -> None:
        """Whether, in all its runs, the floats among the inputs that are no weights were zeros."""
        if floats := [x for x in varying if is_float(x) and x.size]:
            zeros = not any(x.flat[0] or x.any() for x in floats)
            self.only_zeros[node] = zeros and self.only_zeros.get(node, True)

    def verdict(self, node: Node) -> Verdict | None:
        return self.gravest[node].verdict if node in self.gravest else None

    def within(self, node: Node) -> Iterator[Node]:
        """The nodes of its subgraphs and of its function, at any depth, in the order of execution."""
        for graph in (*node.op.bodies.values(), *self.calls.get(node, ())):
            for inner in graph.nodes:
                yield from self.within(inner)
                yield inner

    def disturbers(self, graph: Graph) -> dict[Node, Node]:
        """For each node that more than rounding has reached, the node that this comes from."""
        found: dict[Node, Node] = {}
        for node in graph.nodes:
            earlier = (found[value.producer] for value in node.reads() if value.producer in found)
            own = (each for each in (*self.within(node), node) if each in self.gravest and self.gravest[each].disturbs)
            if cause := next(earlier, None) or next(own, None):
                found[node] = cause
        return found

    def mark_ties(self, graph: Graph) -> None:
        """Where each side ran on its own results, and a threshold made a jump of their rounding."""
        disturbed: set[Node | None] = set()
        for node in graph.nodes:
            finding = self.gravest.get(node)
            if not disturbed.isdisjoint(value.producer for value in node.reads()) or (finding and finding.disturbs):
                disturbed.add(node)
            elif finding and finding.isolated and self._flipped(node):
                self.gravest[node] = as_tie(finding)
                disturbed.add(node)

    def _flipped(self, node: Node) -> bool:
        if not (may_flip(node) and (drift := self.drifts.get(node))):
            return False
        step = self.groups.get(node, ())
        operands = (self.drifts.get(v.producer) for v in node.reads() if v.producer and v.producer not in step)
        if any(operand and operand.relative > _FAR_APART for operand in operands):
            return False
        # Where a result may also differ by rounding, or is that of a fused step, only the size of the error tells.
        discrete = node.op.accuracy.kind == "exact" and not isinstance(node.op, ThresholdedRelu | TopK | Unique)
        own = any(value.name == drift.output for value in node.results)
        return drift.differing > 0 if own and discrete else drift.relative > FLIP

    def idle_kernels(self) -> Iterator[str]:
        """A remark on each kernel of the user's that was passed over, lest a pass be taken to vouch for it."""
        ran = {(type(node.op), self.backends[node], name) for node, name in self.kernels.items()}
        for op_class in dict.fromkeys(type(node.op) for node in self.kernels):
            for backend, table in FORWARD.kernels.get(op_class, {}).items():
                for kernel in dict.fromkeys(table.values()):
                    if not kernel.built_in and (op_class, backend, kernel.name) not in ran:
                        yield (
                            f"The kernel {kernel.name} for {op_class.__name__} did not run. "
                            f"It needs --backend {backend}, and a node of its dtypes."
                        )

    def type_of(self, value: Value | None) -> str:
        return "none" if value is None else self.types.get(value) or str(value.type or "?")
