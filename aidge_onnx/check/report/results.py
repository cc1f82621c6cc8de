"""What a check finds out about each node and about the model."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from aidge_onnx.check.oracle.session import CPU
from aidge_onnx.check.verdict.difference import Difference
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.core.builtin import Constant


@dataclass(frozen=True, kw_only=True)
class NodeResult(Finding):
    label: str
    """Unique in the model, and never empty."""
    name: str
    op_type: str
    operator: str
    """With its attributes."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    """Their types."""
    sources: tuple[str, ...]
    """The labels of the nodes whose results it reads."""
    depth: int
    """The most nodes on a path from an input to it."""
    backend: str = ""
    kernel: str = ""
    """What ran it. Both are empty for a node that no step runs, such as one that follows from the weights."""
    provider: str = ""
    """The execution provider that ran it in onnxruntime."""
    group: tuple[str, ...] = ()
    """The nodes that ran as one step with it, itself included. Its errors are then those of the step."""
    accumulated: Difference | None = None
    """Each side on its own earlier results. Inside a subgraph, it starts anew at the subgraph's inputs."""


@dataclass(frozen=True, repr=False)
class Results:
    model: str
    ours: str
    theirs: str
    """What the two sides are, in words."""
    inputs: dict[str, str]
    """Their types."""
    nodes: tuple[NodeResult, ...]
    """In the order of execution."""
    outputs: tuple[Difference, ...]
    """Each side running the whole model by itself."""
    remarks: tuple[str, ...] = ()
    backend: str = ""
    provider: str = CPU
    """Those that were asked for."""
    ran_whole: bool = True
    """Our side ran the whole model, and not only its nodes."""
    hidden_by_nan: bool = False
    """NaN kept the node of every output from being checked."""
    stopped: bool = False
    """A node has no result for the inputs that it gets, so the model has none."""

    @cached_property
    def counts(self) -> Counter[Verdict]:
        return Counter(node.verdict for node in self.nodes)

    @property
    def faults(self) -> list[NodeResult]:
        return [node for node in self.nodes if node.verdict is Verdict.FAULT]

    @property
    def first_fault(self) -> NodeResult | None:
        return next(iter(self.faults), None)

    @property
    def compared(self) -> int:
        """How many nodes were compared. Constants by themselves count only where the model has nothing else."""
        compared = [node for node in self.nodes if node.verdict is not Verdict.NOT_CHECKED]
        trivial = len(compared) < len(self.nodes) and all(node.op_type == Constant.onnx_name for node in compared)
        return 0 if trivial and not self.faults else len(compared)

    @property
    def conclusive(self) -> bool:
        """It found a fault, or compared enough to have found one."""
        return bool(self.faults) or (self.compared > 0 and not self.hidden_by_nan and not self.stopped)

    @property
    def ok(self) -> bool:
        return self.conclusive and not self.faults

    def passes(self, *, strict: bool = False) -> bool:
        """With `strict`, a known difference, a node that was not checked or a model that was refused fails too."""
        flawless = self.ran_whole and not (self.counts[Verdict.KNOWN] or self.counts[Verdict.NOT_CHECKED])
        return self.ok and (flawless or not strict)
