"""Whether a result that is beyond its tolerance is right all the same. Each element must earn its excuse."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.verdict.appeal.dispute import Dispute, Elements, either, settles
from aidge_onnx.check.verdict.appeal.known import known_differences
from aidge_onnx.check.verdict.appeal.referee import Referee
from aidge_onnx.check.verdict.difference import Bound, is_float
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.core.types import Data

_ALWAYS_IN_FLOAT64 = 1 << 14
"""The most elements for which mere rounding is worth a second calculation."""


def appeal(
    finding: Finding, evaluations: Sequence[Evaluation], name: str, ours: Data, allowed: Bound, *, may_clear: bool
) -> Finding:
    """The finding on the result `name` of nodes that ran in a row, after the known differences and the referee."""
    dispute = Dispute(evaluations, name, ours, allowed, fixed_tolerance=not may_clear)
    referee, difference, is_fault = Referee(dispute), finding.isolated, finding.verdict is Verdict.FAULT
    assert difference
    if is_float(ours) and not difference.mismatch and (is_fault or difference.size <= _ALWAYS_IN_FLOAT64):
        finding = replace(finding, float64=referee.distances())
    if not is_fault:
        return finding
    excused, known = _gathered(dispute.undisputed, known_differences(dispute) if len(evaluations) == 1 else ())
    excused, rulings = _gathered(excused, referee.rulings() if may_clear else ())
    if not settles(excused) or not (known or rulings):
        return finding
    verdict = Verdict.KNOWN if known else Verdict.ROUNDING
    return replace(finding, verdict=verdict, cleared=not known, reason="; ".join(known + rulings))


def _gathered(excused: Elements, excuses: Iterable[tuple[str, Elements]]) -> tuple[Elements, list[str]]:
    """Adds excuses until no element lacks one, and gives the reasons of those that were needed."""
    reasons: list[str] = []
    for reason, elements in () if settles(excused) else excuses:
        if settles(elements) or (elements is not None and (elements if excused is None else elements & ~excused).any()):
            excused = either(excused, elements)
            reasons.append(reason)
            if settles(excused):
                break
    return excused, reasons
