"""The outcome of a check."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from aidge_onnx.check.report import page, text
from aidge_onnx.check.report.results import NodeResult, Verdict
from aidge_onnx.check.verdict.difference import Difference
from aidge_onnx.errors import AidgeError

JSON_VERSION = 1


class ParityError(AidgeError, AssertionError):
    """A check did not pass. The message is its report."""


@dataclass(frozen=True, repr=False)
class Report:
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
        trivial = len(compared) < len(self.nodes) and all(node.op_type == "Constant" for node in compared)
        return 0 if trivial and not self.faults else len(compared)

    @property
    def ok(self) -> bool:
        """At least one node was compared, and none is a fault."""
        return self.compared > 0 and not self.faults

    def passes(self, *, strict: bool = False) -> bool:
        """With `strict`, a known difference or a node that was not checked fails too."""
        return self.ok and not (strict and (self.counts[Verdict.KNOWN] or self.counts[Verdict.NOT_CHECKED]))

    def raise_for_fault(self, *, strict: bool = False) -> None:
        """Raise an error that is both an AssertionError and an AidgeError, unless the check passes."""
        __tracebackhide__ = True  # pytest then shows the caller's line
        if not self.passes(strict=strict):
            raise ParityError(self.to_text(strict=strict))

    def to_text(self, *, strict: bool = False) -> str:
        return text.render(self, strict)

    def to_html(self, *, strict: bool = False) -> str:
        """One self-contained page."""
        return page.render(self, strict)

    def to_json(self) -> dict[str, Any]:
        """Everything, as plain data. NaN and infinity, which JSON lacks, are spelled as text."""
        summary = {
            "version": JSON_VERSION,
            "ok": self.ok,
            "compared": self.compared,
            "counts": {verdict.value: self.counts[verdict] for verdict in Verdict},
            "first_fault": self.first_fault and asdict(self.first_fault),
        }
        return dict(_plain(summary | asdict(self)))

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<Report {text.headline(self, False)}>"


def _plain(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return list(map(_plain, item))
    return str(item) if isinstance(item, Verdict) or (isinstance(item, float) and not math.isfinite(item)) else item
