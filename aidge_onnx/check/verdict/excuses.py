"""Whether a result that is beyond its tolerance is right all the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.verdict.difference import Bound, errors, is_float, measure
from aidge_onnx.check.verdict.finding import Finding, Float64, Verdict
from aidge_onnx.check.verdict.known import known_differences
from aidge_onnx.check.verdict.referee import in_float64
from aidge_onnx.core.dtypes import FLOAT64, Array
from aidge_onnx.core.types import Data

_ALWAYS_IN_FLOAT64 = 1 << 14
"""The most elements for which mere rounding is worth a second calculation."""


def appeal(
    finding: Finding, evaluations: Sequence[Evaluation], name: str, ours: Data, allowed: Bound, *, may_clear: bool
) -> Finding:
    """The finding on the result `name` of nodes that ran in a row, after a second opinion and the known differences."""
    last, difference = evaluations[-1], finding.isolated
    theirs = last.outputs[name]
    assert difference
    if is_float(theirs) and not difference.mismatch and (difference.beyond or theirs.size <= _ALWAYS_IN_FLOAT64):
        finding = _by_float64(finding, evaluations, name, ours, allowed, may_clear)
    arrays = isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)
    if finding.verdict is Verdict.FAULT and len(evaluations) == 1 and arrays:
        if reason := _known_reason(last, name, ours, allowed):
            return replace(finding, verdict=Verdict.KNOWN, reason=reason)
    return finding


def _by_float64(
    finding: Finding, evaluations: Sequence[Evaluation], name: str, ours: Array, allowed: Bound, may_clear: bool
) -> Finding:
    theirs, wide = evaluations[-1].outputs[name], in_float64(evaluations)
    if wide is None or (exact := wide.values[name]).dtype != FLOAT64 or exact.shape != theirs.shape:
        return finding
    ours_off, theirs_off = (float(errors(x.astype(FLOAT64), exact).max()) for x in (ours, theirs))
    finding = replace(finding, float64=Float64(ours_off, theirs_off, wide.independent))
    excusable = finding.verdict is Verdict.FAULT and wide.independent and may_clear
    if excusable and not measure(name, ours.astype(FLOAT64), exact, allowed).beyond:
        if np.isfinite(theirs_off):
            return replace(
                finding, verdict=Verdict.ROUNDING, cleared=True, reason="it is onnxruntime that is off, by float64"
            )
        return replace(finding, verdict=Verdict.KNOWN, reason="onnxruntime overflows, unlike itself in float64")
    return finding


def _known_reason(evaluation: Evaluation, name: str, ours: Array, allowed: Bound) -> str:
    theirs, reasons = evaluation.outputs[name], []
    exempt: Array | bool = False
    before = measure(name, ours, theirs, allowed).beyond
    for reason, excused in known_differences(evaluation, ours, theirs):
        exempt = exempt | excused
        after = measure(name, ours, theirs, allowed, exempt).beyond
        if after < before:
            reasons.append(reason)
        before = after
    return "" if before else "; ".join(reasons)
