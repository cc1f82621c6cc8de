"""The verdict on one result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.verdict.bounds import bounds_after
from aidge_onnx.check.verdict.difference import (
    Bound,
    Difference,
    dense,
    errors,
    is_float,
    magnitude,
    measure,
    peak,
    worst_of,
)
from aidge_onnx.check.verdict.excuses import appeal
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.tolerance import QUANTIZERS, epsilon
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.node import Node
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import Data
from aidge_onnx.errors import InputError
from aidge_onnx.ops.cast import Cast, CastLike

FLIP = 1e-3
"""A relative error that rounding alone does not reach."""


@dataclass(frozen=True)
class Judge:
    """`rtol` or `atol`, if given, take the place of the tolerances of floats."""

    rtol: float | None = None
    atol: float | None = None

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
        bounds: dict[str, Bound] = {}
        for evaluation in evaluations:
            bounds |= bounds_after(evaluation, bounds)
        findings = [self._one(evaluations, name, data, bounds[name]) for name, data in ours.items()]
        return max(findings, key=lambda finding: finding.gravity)

    def allowed(self, theirs: Data, bound: Bound) -> Bound:
        if self.overrides and is_float(y := dense(theirs)):
            return (self.atol or 0.0) + (self.rtol or 0.0) * magnitude(y)
        return bound

    def _one(self, evaluations: Sequence[Evaluation], name: str, ours: Data, bound: Bound) -> Finding:
        last = evaluations[-1]
        theirs = last.outputs[name]
        allowed = self.allowed(theirs, bound)
        difference = measure(name, ours, theirs, allowed)
        if not difference.differing:
            return Finding(verdict=Verdict.AGREED, isolated=difference)
        finding = Finding(verdict=Verdict.FAULT if difference.beyond else Verdict.ROUNDING, isolated=difference)
        if is_one_step(last.op, ours, theirs, difference) and difference.beyond:
            return as_tie(replace(finding, isolated=measure(name, ours, theirs, _step(theirs))))
        finding = appeal(finding, evaluations, name, ours, allowed, may_clear=not self.overrides)
        if finding.verdict is Verdict.ROUNDING:
            flipped = not is_float(dense(theirs)) or difference.relative > FLIP
            return as_tie(finding) if flipped and any(may_flip(each.node) for each in evaluations) else finding
        if finding.verdict is Verdict.KNOWN or len(evaluations) > 1 or not isinstance(ours, np.ndarray):
            return finding
        if may_flip(last.node) and not difference.mismatch and _only_at_ties(last, name, ours):
            return replace(finding, tie=True, reason="it differs only at ties, which it breaks the other way")
        return finding


def may_flip(node: Node) -> bool:
    """Whether the smallest change of an input may make a result jump."""
    source, result = node.inputs[0] if node.inputs else None, node.results[0]
    kinds = [value.dtype.kind if value and value.dtype is not None else "" for value in (source, result)]
    return node.op.accuracy.jumps or (isinstance(node.op, Cast | CastLike) and kinds[0] == "f" != kinds[1])


def as_tie(finding: Finding) -> Finding:
    return replace(finding, verdict=Verdict.ROUNDING, tie=True, reason="rounding flipped it at a tie")


def is_one_step(op: Operator, ours: Data, theirs: Data, difference: Difference) -> bool:
    """Whether a quantized result is off by one step at most, and that no more often than ties explain."""
    quantized = op.accuracy.kind == "quantized" or isinstance(op, QUANTIZERS)
    if not quantized or difference.mismatch or (is_float(theirs) and theirs.itemsize > 1):
        return False
    if isinstance(op, QUANTIZERS):  # its tolerance covers its ties already
        rare = difference.beyond <= difference.size // 100
    else:  # what a ReLU has cut off cannot flip
        rare = difference.differing <= max(8, int(np.count_nonzero(theirs != theirs.min())) // 5)
    return bool(rare and (errors(ours, theirs) <= _step(theirs)).all())


def _step(quantized: Array) -> Bound:
    return epsilon(quantized) * np.maximum(magnitude(quantized), 1) if is_float(quantized) else 1.0


def _only_at_ties(evaluation: Evaluation, name: str, ours: Array) -> bool:
    x = evaluation.input(0)
    if not is_float(x):
        return False
    nudge = {evaluation.proto.input[0]: epsilon(x) * np.maximum(magnitude(x), epsilon(x) * peak(x))}
    return not measure(name, ours, evaluation.outputs[name], bounds_after(evaluation, nudge)[name]).beyond
