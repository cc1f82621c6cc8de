"""The results of a check, in each form that a user asks for."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any

from aidge_onnx.check.report import page, text
from aidge_onnx.check.report.results import Results
from aidge_onnx.check.verdict.finding import Verdict
from aidge_onnx.errors import AidgeError

JSON_VERSION = 1


class ParityError(AidgeError, AssertionError):
    """A check did not pass. The message is its report."""


@dataclass(frozen=True, repr=False)
class Report(Results):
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
