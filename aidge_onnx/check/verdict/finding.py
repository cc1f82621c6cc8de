"""What the judge says about one result."""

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
    cleared: bool = False
    """It is beyond its tolerance, but a second opinion shows that onnxruntime is the side that is off."""
    isolated: Difference | None = None
    """Our kernel against the other side's, both on the other side's inputs."""
    float64: Float64 | None = None

    @property
    def disturbs(self) -> bool:
        """Whether the nodes after this one may get more than its rounding."""
        beyond = self.isolated is not None and self.isolated.beyond > 0
        return beyond or self.tie or self.cleared or self.verdict in (Verdict.FAULT, Verdict.KNOWN)

    @property
    def gravity(self) -> tuple[int, bool, float]:
        return self.verdict.gravity, self.tie or self.cleared, self.isolated.relative if self.isolated else 0
