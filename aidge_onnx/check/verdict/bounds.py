"""Tolerances for several nodes in a row: each adds its own rounding, and carries on what its inputs have."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.oracle.session import OrtCannotLoad, OrtCannotRun
from aidge_onnx.check.verdict.difference import Bound, is_float, magnitude
from aidge_onnx.check.verdict.probing import pushed, shaken, sum_of_magnitudes
from aidge_onnx.check.verdict.tolerance import QUANTIZERS, epsilon, rounding
from aidge_onnx.ops.indexing import TopK
from aidge_onnx.ops.matrix import Einsum
from aidge_onnx.ops.normalization import Hardmax
from aidge_onnx.ops.reduction import ArgMin, ArgReduction, ReduceL1, ReduceSumSquare

_LEVER = 4096


def bounds_after(evaluation: Evaluation, bounds: Mapping[str, Bound]) -> dict[str, Bound]:
    """How far the node's outputs may be off, where its inputs may be off by `bounds`."""
    own = rounding(evaluation)
    uncertain = {name: bounds[name] for name in evaluation.inputs if name in bounds and np.any(bounds[name])}
    if isinstance(evaluation.op, QUANTIZERS) and is_float(x := evaluation.input(0)):
        name = evaluation.proto.input[0]  # the division rounds too, and so may fall on either side of a tie
        uncertain[name] = uncertain.get(name, 0.0) + 2 * epsilon(x) * magnitude(x)
    if not uncertain:
        return own
    carried = _carried(evaluation, uncertain)
    return {name: bound + carried[name] for name, bound in own.items()}


def _carried(evaluation: Evaluation, bounds: Mapping[str, Bound]) -> Mapping[str, Bound]:
    op, kind = evaluation.op, evaluation.op.accuracy.kind
    multiplies = kind == "product" or isinstance(op, Einsum | ReduceL1 | ReduceSumSquare)
    if multiplies and all(is_float(evaluation.inputs[name]) for name in bounds):
        with suppress(OrtCannotLoad, OrtCannotRun):
            return _through_products(evaluation, bounds)
    if isinstance(op, ArgReduction | Hardmax | TopK):
        return _through_ranking(evaluation, bounds)
    moved = pushed(evaluation, bounds)
    if kind in ("exact", "elementwise", "gated", "sum", "normalization") and not multiplies:
        return moved
    return {name: moved[name] + 2 * most for name, most in shaken(evaluation, bounds).items()}


def _through_products(evaluation: Evaluation, bounds: Mapping[str, Bound]) -> dict[str, Bound]:
    """The bounds are enlarged on the way, or the subtraction would lose them."""
    grown = {name: np.asarray(magnitude(evaluation.inputs[name]) + _LEVER * bound) for name, bound in bounds.items()}
    before, after = sum_of_magnitudes(evaluation), sum_of_magnitudes(evaluation, grown)
    return {name: np.abs(after[name] - before[name]) / _LEVER for name in before}


def _through_ranking(evaluation: Evaluation, bounds: Mapping[str, Bound]) -> dict[str, Bound]:
    """A place may go to any element, wherever its holder is within reach of its neighbour in rank."""
    op, x = evaluation.op, evaluation.input(0).astype(np.float64)
    axis = evaluation.attribute("axis", 0 if isinstance(op, ArgReduction) else -1)
    reach = np.broadcast_to(bounds.get(evaluation.proto.input[0], 0.0), x.shape).max(axis, keepdims=True, initial=0)
    descending = not isinstance(op, ArgMin) and evaluation.attribute("largest", 1)
    gaps = np.diff(np.sort(-x if descending else x, axis), axis=axis, prepend=-np.inf, append=np.inf)
    *values, places = evaluation.outputs
    ranks = np.arange(evaluation.outputs[places].shape[axis] if values else 1)
    close = np.minimum(gaps.take(ranks, axis), gaps.take(ranks + 1, axis)) <= 2 * reach
    kept = isinstance(op, Hardmax) or values or evaluation.attribute("keepdims", 1)
    return {places: float(x.shape[axis]) * (close if kept else close.squeeze(axis)), **dict.fromkeys(values, reach)}
