"""A saved tensor that is wrong by onnxruntime, where onnxruntime may be the side that is off at a node before it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.verdict.appeal.witnesses import built_in
from aidge_onnx.check.verdict.difference import measure
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import Judge
from aidge_onnx.check.verdict.side_by_side.counterpart import Counterpart
from aidge_onnx.check.verdict.side_by_side.span import Span
from aidge_onnx.core.node import Node
from aidge_onnx.errors import AidgeError


def retried(
    fault: Finding, judge: Judge, trace: Trace, nodes: Sequence[Node], name: str, saved: Counterpart
) -> Finding:
    """The nodes run again, and each whose right result has an excuse gives that result. The tensor must then match."""
    span, excuses = Span(judge), []
    with suppress(AidgeError):
        for node in nodes:
            evaluation, excuse = _corrected(judge, trace.evaluation(node))
            excuses += [excuse] if excuse else []
            for result, data in evaluation.outputs.items():
                trace[result] = data
            span.advance(evaluation)
        allowed = judge.allowed(trace[name], span.bounds[name] + saved.blur)
        if excuses and not measure(name, saved.data, trace[name], allowed).beyond:
            return replace(max(excuses, key=lambda each: each.gravity), isolated=fault.isolated, float64=None)
    return fault


def _corrected(judge: Judge, evaluation: Evaluation) -> tuple[Evaluation, Finding | None]:
    witness = built_in(evaluation)
    finding = judge.judge([evaluation], witness.outputs)
    return (witness, finding) if finding.verdict is Verdict.KNOWN or finding.cleared else (evaluation, None)
