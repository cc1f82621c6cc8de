"""The verdict on one tensor that the other side shows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.original import Evaluation, nodes_within
from aidge_onnx.check.verdict.difference import Bound, Difference, dense, is_float, likeness, magnitude, measure
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import ALL_NAN, Judge, as_tie, hidden_by_nan
from aidge_onnx.check.verdict.side_by_side import narrowing
from aidge_onnx.check.verdict.side_by_side.counterpart import Counterpart
from aidge_onnx.check.verdict.tolerance.bounds import bounds_after
from aidge_onnx.check.verdict.tolerance.probing import MANY, pushed
from aidge_onnx.core.dtypes import FLOAT16
from aidge_onnx.core.types import Data

_NEAR_A_TIE = 1 / 16
"""Of a step. Kernels without floats multiply by a fixed-point number and then shift, and so round twice."""


@dataclass(frozen=True)
class Pair:
    """The result `name` of a node, and the other side's. What costs time is asked for only when it is needed."""

    evaluation: Evaluation
    name: str
    theirs: Counterpart
    bound: Bound
    """For the arithmetic of all the nodes since the last tensors that both sides show."""
    free: Data
    """Ours, where the model ran on its own results."""
    is_cut: bool
    """All its readers cut off a part of its range."""
    inputs_saturate: bool
    is_alone: Callable[[], bool]
    """The other side shows all that the node reads."""
    noise: Callable[[], Bound]
    cause: Callable[[], str]
    is_quantized_alike: Callable[[], bool]

    @property
    def ours(self) -> Data:
        return self.evaluation.outputs[self.name]


def finding_on(judge: Judge, pair: Pair) -> Finding:
    name, ours, theirs = pair.name, pair.ours, pair.theirs
    if hidden_by_nan(pair.evaluation, {name: theirs.data}):
        return ALL_NAN
    if theirs.is_saved:
        return _on_saved(judge, pair)
    if theirs.precision.name and is_float(ours) and ours.shape == theirs.data.shape and not judge.overrides:
        return _on_narrow(pair)
    difference = measured(name, ours, theirs.data, judge.allowed(theirs.data, pair.bound))
    if difference.beyond and is_float(ours) and not difference.mismatch and not judge.overrides:
        difference = measured(name, ours, theirs.data, pair.bound + pair.noise())
    return _by_tolerance(pair, difference)


def _by_tolerance(pair: Pair, difference: Difference) -> Finding:
    if difference.beyond:
        return Finding(verdict=Verdict.FAULT, isolated=difference, reason=pair.cause())
    finding = Finding(verdict=Verdict.ROUNDING if difference.differing else Verdict.AGREED, isolated=difference)
    return as_tie(finding) if difference.differing and not is_float(dense(pair.ours)) else finding


def _on_saved(judge: Judge, pair: Pair) -> Finding:
    """It is the dump that is judged, so in the finding that is our side. A single node may appeal, as a kernel may."""
    name, saved = pair.name, pair.theirs
    allowed = judge.allowed(pair.ours, pair.bound + saved.blur)
    difference = measure(name, saved.data, pair.ours, allowed)
    if difference.beyond and not difference.mismatch and saved.zero_point is not None:
        difference = measure(name, saved.data, pair.ours, np.maximum(allowed, _near_ties(pair, saved.zero_point)))
    if difference.beyond and pair.is_alone():
        finding = judge.judge([pair.evaluation], {name: saved.data})
        return replace(finding, isolated=difference) if finding.verdict is Verdict.FAULT else finding
    return _by_tolerance(pair, difference)


def _near_ties(pair: Pair, zero_point: Bound) -> Bound:
    """One step for the codes that flip as a scale changes, by so little that they move a small part of a step."""
    evaluation, op = pair.evaluation, pair.evaluation.op
    if op.accuracy.kind != "quantized" and not isinstance(op, ops.QuantizeLinear | ops.MicrosoftQuantizeLinear):
        return 0.0
    floats = [name for name, x in evaluation.inputs.items() if is_float(x)]
    if not floats:
        return 0.0
    scale = floats[-1]  # that of the result
    size, near = np.abs(pair.ours.astype(np.float64) - zero_point) + 0.5, np.zeros(pair.ours.shape, bool)
    for share in 2.0 ** -np.arange(3, 14):
        flips = np.asarray(pushed(evaluation, {scale: share * magnitude(evaluation.inputs[scale])})[pair.name]) > 0
        near |= flips & (share * size <= _NEAR_A_TIE)
    return near.astype(np.float32)


def _on_narrow(pair: Pair) -> Finding:
    evaluation, name, ours, theirs = pair.evaluation, pair.name, pair.ours, pair.theirs
    constant, kind = not evaluation.inputs or isinstance(evaluation.op, ops.ConstantOfShape), theirs.precision.name
    expected, allowed = narrowing.expected(ours, theirs, constant), pair.bound + theirs.precision.rounding
    difference = measure(name, expected, theirs.data, allowed)
    if difference.beyond:
        allowed = allowed + pair.noise() + (0.0 if theirs.precision.quantized else _inner_rounding(evaluation, name))
        difference = measure(name, expected, theirs.data, allowed)
    snr_db, cosine = likeness(theirs.data, signal(ours, theirs, pair.is_cut))
    verdict, reason = Verdict.ROUNDING if difference.differing else Verdict.AGREED, ""
    lossy = theirs.precision.quantized and not pair.is_quantized_alike()
    if difference.beyond:
        overflows = not theirs.precision.quantized and narrowing.overflows(ours, theirs)
        verdict, reason = Verdict.FAULT, f"its result overflows {kind}" if overflows else pair.cause()
    elif lossy and narrowing.saturates(ours, theirs) and not pair.is_cut:
        verdict, reason = Verdict.ROUNDING, f"its result saturates, beyond the range that {kind} was calibrated for"
        # The range is to blame only if it is too small for what the model computes by itself, too.
        if not pair.inputs_saturate and all(narrowing.is_cut_off(x, theirs) for x in (ours, pair.free)):
            verdict, difference = Verdict.FAULT, measure(name, ours, theirs.data, allowed)
    elif lossy and narrowing.is_erased(ours, theirs):
        verdict, reason = Verdict.FAULT, f"the steps of {kind} are too large for its result"
        difference = measure(name, ours, theirs.data, magnitude(ours) / 2)
    return Finding(verdict=verdict, reason=reason, isolated=replace(difference, snr_db=snr_db, cosine=cosine))


def signal(ours: Data, theirs: Counterpart, is_cut: bool) -> Data:
    """Ours, without what the other side may drop at no cost: the size of a mask, or what a Relu will cut off."""
    narrow = theirs.precision.name and is_float(ours) and ours.shape == theirs.data.shape
    return narrowing.expected(ours, theirs) if narrow and (is_cut or not theirs.precision.quantized) else ours


def measured(name: str, ours: Data, theirs: Data, allowed: Bound = 0.0) -> Difference:
    difference = measure(name, ours, theirs, allowed)
    if difference.mismatch or not is_float(ours):
        return difference
    snr_db, cosine = likeness(theirs, ours) if difference.differing else (np.inf, 1.0)
    return replace(difference, snr_db=snr_db, cosine=cosine)


def _inner_rounding(evaluation: Evaluation, name: str) -> Bound:
    """A kernel for float16 may round on the way too. That is taken to be as bad as rounding its inputs again."""
    if evaluation.op.accuracy.kind in ("exact", "product"):
        return 0.0
    unit = float(np.finfo(FLOAT16).eps) * np.sqrt(len(nodes_within(evaluation.node)))
    rounded = {key: unit * magnitude(x) for key, x in evaluation.inputs.items() if is_float(x)}
    return bounds_after(evaluation, rounded, MANY)[name]
