"""What a check finds out about one node."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from aidge_onnx.check.verdict.difference import Difference


class Verdict(StrEnum):
    """From the mildest to the gravest."""

    AGREED = "agreed"
    ROUNDING = "rounding"
    NOT_CHECKED = "not checked"
    KNOWN = "known difference"
    FAULT = "fault"

    @property
    def gravity(self) -> int:
        return list(Verdict).index(self)


@dataclass(frozen=True)
class Float64:
    """The largest error of each side against the same calculation in float64."""

    ours: float
    theirs: float
    independent: bool
    """False where our reference kernels did that calculation, since they may share a fault."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    verdict: Verdict
    reason: str = ""
    tie: bool = False
    """Results differ where inputs lie at a threshold or are all but equal."""
    isolated: Difference | None = None
    """Our kernel against the other side's, both on the other side's inputs."""
    float64: Float64 | None = None

    @property
    def gravity(self) -> tuple[int, bool, float]:
        return self.verdict.gravity, self.tie, self.isolated.relative if self.isolated else 0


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
    group: tuple[str, ...] = ()
    """The nodes that ran as one step with it, itself included. Its errors are then those of the step."""
    accumulated: Difference | None = None
    """Each side on its own earlier results. Inside a subgraph, it starts anew at the subgraph's inputs."""
