"""Where a verdict is decided: a result is held to its tolerance, and may then appeal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.inside import holds_graphs
from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.verdict.appeal.excuses import appeal
from aidge_onnx.check.verdict.difference import Bound, Difference, dense, is_float, magnitude, measure, worst_of
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.tolerance.bounds import bounds_after
from aidge_onnx.check.verdict.tolerance.leeway import Leeway
from aidge_onnx.check.verdict.tolerance.probing import FEW, MANY, SOME
from aidge_onnx.check.verdict.tolerance.terms import epsilon
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Data
from aidge_onnx.errors import InputError

FLIP = 1e-3
"""A relative error that the rounding of float32 alone does not reach."""
ALL_NAN = Finding(verdict=Verdict.NOT_CHECKED, reason="its inputs are NaN already, and so are all its results")


@dataclass(frozen=True)
class Judge:
    """`rtol` or `atol`, if given, take the place of the tolerances of floats."""

    rtol: float | None = None
    atol: float | None = None
    leeway: Leeway | None = None
    """For another runtime than ours."""

    def __post_init__(self) -> None:
        if not all(number is None or 0 <= number < np.inf for number in (self.rtol, self.atol)):
            raise InputError("rtol and atol must be finite numbers, and not negative.")

    @property
    def overrides(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def judge(self, evaluations: Sequence[Evaluation], ours: Mapping[str, Data]) -> Finding:
        """On our results for the last of these nodes, which ran in a row."""
        theirs = evaluations[-1].outputs
        plain = worst_of(measure(name, data, theirs[name]) for name, data in ours.items())
        if not plain.differing:
            return Finding(verdict=Verdict.AGREED, isolated=plain)
        is_dear = any(holds_graphs(each.node) for each in evaluations)  # the last round runs their graphs many times
        for probes in (FEW, SOME, MANY) if is_dear else (FEW, MANY):
            bounds: dict[str, Bound] = {}
            for evaluation in evaluations:
                bounds |= self.bounds_after(evaluation, bounds, probes, lenient=probes == MANY)
            allowed = {name: self.allowed(theirs[name], bounds[name]) for name in ours}
            differences = {name: measure(name, data, theirs[name], allowed[name]) for name, data in ours.items()}
            if plain.mismatch or not any(difference.beyond for difference in differences.values()):
                break
        findings = [self._one(evaluations, ours[name], differences[name], allowed[name]) for name in ours]
        return max(findings, key=lambda finding: finding.gravity)

    def bounds_after(
        self, evaluation: Evaluation, bounds: Mapping[str, Bound], probes: int = FEW, *, lenient: bool = True
    ) -> dict[str, Bound]:
        """Most results of float32 need no leeway, so it is worked out only when it is asked for."""
        if self.leeway and (lenient or self.leeway.precision != "float32"):
            return self.leeway.bounds_after(evaluation, bounds, probes)
        return bounds_after(evaluation, bounds, probes)

    def allowed(self, theirs: Data, bound: Bound) -> Bound:
        if self.overrides and is_float(y := dense(theirs)):
            return (self.atol or 0.0) + (self.rtol or 0.0) * magnitude(y)
        return bound

    def _one(self, evaluations: Sequence[Evaluation], ours: Data, difference: Difference, allowed: Bound) -> Finding:
        last, name = evaluations[-1], difference.output
        if not difference.differing:
            return Finding(verdict=Verdict.AGREED, isolated=difference)
        finding = Finding(verdict=Verdict.FAULT if difference.beyond else Verdict.ROUNDING, isolated=difference)
        finding = appeal(finding, evaluations, name, ours, allowed, may_clear=not self.overrides)
        if finding.verdict is Verdict.ROUNDING and not finding.cleared:
            y = dense(last.outputs[name])
            flipped = not is_float(y) or y.itemsize == 1 or difference.relative > max(FLIP, 16 * epsilon(y))
            if flipped and any(may_flip(each.node) or holds_graphs(each.node) for each in evaluations):
                return as_tie(finding)
        if finding.verdict is Verdict.FAULT and len(evaluations) == 1 and not difference.mismatch:
            return _explained(finding, last, name, ours)
        return finding


def hidden_by_nan(evaluation: Evaluation, ours: Mapping[str, Data]) -> bool:
    """Whether NaN came in and is all that either side gives, so that any kernel would have passed."""
    results = [dense(data) for data in (*evaluation.outputs.values(), *ours.values())]
    if not all(is_float(y) and y.size and np.isnan(y.flat[0]) and np.isnan(y).all() for y in results):
        return False
    return any(is_float(x := dense(data)) and np.isnan(x).any() for data in evaluation.inputs.values())


def may_flip(node: Node) -> bool:
    """Whether the smallest change of an input may make a result jump."""
    source, result = node.inputs[0] if node.inputs else None, node.results[0]
    kinds = [value.dtype.kind if value and value.dtype is not None else "" for value in (source, result)]
    jumps = node.op.accuracy.jumps or node.op.accuracy.kind == "quantized"
    return jumps or (isinstance(node.op, ops.Cast | ops.CastLike) and kinds[0] == "f" != kinds[1])


def as_tie(finding: Finding) -> Finding:
    return replace(finding, verdict=Verdict.ROUNDING, tie=True, reason="rounding flipped it at a tie")


def _explained(fault: Finding, evaluation: Evaluation, name: str, ours: Array) -> Finding:
    """On equal inputs, breaking a tie the other way is a fault too, but one that is worth telling apart."""
    if may_flip(evaluation.node) and evaluation.inputs and is_float(x := evaluation.input(0)):
        nudge = {evaluation.proto.input[0]: epsilon(x) * magnitude(x) + float(np.finfo(np.float32).tiny)}
        if not measure(name, ours, evaluation.outputs[name], bounds_after(evaluation, nudge)[name]).beyond:
            return replace(fault, tie=True, reason="it differs only at ties, which it breaks the other way")
    return fault
