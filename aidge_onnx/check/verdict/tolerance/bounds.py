"""Tolerances for several nodes in a row: each adds its own rounding, and carries on what its inputs have."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.inside import holds_graphs
from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.oracle.session import OrtCannotLoad, OrtCannotRun
from aidge_onnx.check.verdict.difference import Bound, is_float, magnitude
from aidge_onnx.check.verdict.tolerance.formulas import rounding
from aidge_onnx.check.verdict.tolerance.probing import FEW, MANY, Changes, pushed, shaken, sum_of_magnitudes
from aidge_onnx.check.verdict.tolerance.sensitivity import spread_inside, within_smaller_term
from aidge_onnx.check.verdict.tolerance.terms import FLOAT32_EPSILON, epsilon
from aidge_onnx.ops.reduction import ArgReduction

_LEVER = 4096
_MONOTONIC = "exact", "elementwise", "gated", "periodic", "sum"
_AT_A_TIE = 1024 * FLOAT32_EPSILON
"""How near to half a step, as a share of itself, a sum must lie for a right kernel to round it either way."""


def bounds_after(evaluation: Evaluation, bounds: Mapping[str, Bound], probes: int = FEW) -> dict[str, Bound]:
    """How far the node's outputs may be off, where its inputs may be off by `bounds`."""
    parts = [rounding(evaluation, probes), _at_ties(evaluation)]
    if probes == MANY and holds_graphs(evaluation.node):
        parts.append(spread_inside(evaluation, probes))
    if uncertain := {name: bounds[name] for name in evaluation.inputs if name in bounds and np.any(bounds[name])}:
        parts[0] = {name: within_smaller_term(evaluation, own) for name, own in parts[0].items()}
        parts.append(_carried(evaluation, uncertain, probes))
    return {name: sum((part[name] for part in parts[1:] if name in part), own) for name, own in parts[0].items()}


def _at_ties(evaluation: Evaluation) -> Changes:
    """One step, for the quantized results that flip as the scale changes a little."""
    op, floats = evaluation.op, {name: x for name, x in evaluation.inputs.items() if is_float(x)}
    if isinstance(op, ops.QuantizeLinear | ops.MicrosoftQuantizeLinear) and is_float(x := evaluation.input(0)):
        return pushed(evaluation, {evaluation.proto.input[0]: 4 * epsilon(x) * magnitude(x)})
    if op.accuracy.kind != "quantized":
        return {}
    probes = [{name: max(_AT_A_TIE, epsilon(x)) * magnitude(x)} for name, x in floats.items()]
    if isinstance(op, ops.DynamicQuantizeLinear) and (x := evaluation.input(0)).size:  # its scale follows the ends
        probes.append({name: _AT_A_TIE * magnitude(x) * ((x > x.min()) & (x < x.max())) for name in floats})
    flips = [pushed(evaluation, probe) for probe in probes]
    integers = [name for name, y in evaluation.outputs.items() if not is_float(y)]
    return {name: np.minimum(sum(flip[name] for flip in flips), 1) for name in integers}


def _carried(evaluation: Evaluation, bounds: Mapping[str, Bound], probes: int) -> Changes:
    op, kind = evaluation.op, evaluation.op.accuracy.kind
    multiplies = kind == "product" or isinstance(op, ops.Einsum | ops.ReduceL1 | ops.ReduceSumSquare)
    if multiplies and all(is_float(evaluation.inputs[name]) for name in bounds):
        with suppress(OrtCannotLoad, OrtCannotRun):
            linear = _through_products(evaluation, bounds)
            if evaluation.attribute("activation", "") in ("", "Relu"):
                return linear
            probed = _probed(evaluation, bounds, probes)  # where it saturates, nothing comes through
            return {name: np.minimum(linear[name], probed[name]) for name in linear}
    if isinstance(op, ArgReduction | ops.Hardmax | ops.TopK):
        return _through_ranking(evaluation, bounds)
    if (kind in _MONOTONIC and not multiplies) or isinstance(op, ops.BatchNormalization):
        return pushed(evaluation, bounds)
    return _probed(evaluation, bounds, probes)


def _probed(evaluation: Evaluation, bounds: Mapping[str, Bound], probes: int) -> Changes:
    moved = pushed(evaluation, bounds)
    return {name: moved[name] + 2 * most for name, most in shaken(evaluation, bounds, probes).items()}


def _through_products(evaluation: Evaluation, bounds: Mapping[str, Bound]) -> Changes:
    """The bounds are enlarged on the way, or the subtraction would lose them."""
    grown = {name: np.asarray(magnitude(evaluation.inputs[name]) + _LEVER * bound) for name, bound in bounds.items()}
    before, after = sum_of_magnitudes(evaluation), sum_of_magnitudes(evaluation, grown)
    return {name: np.abs(after[name] - before[name]) / _LEVER for name in before}


def _through_ranking(evaluation: Evaluation, bounds: Mapping[str, Bound]) -> Changes:
    """A rank may go to any element, wherever its holder and a neighbour in rank are within reach of each other."""
    op, x = evaluation.op, evaluation.input(0).astype(np.float64)
    axis = evaluation.attribute("axis", 0 if isinstance(op, ArgReduction) else -1)
    keys = -x if not isinstance(op, ops.ArgMin) and evaluation.attribute("largest", 1) else x
    order = np.argsort(keys, axis)
    reach = np.broadcast_to(bounds.get(evaluation.proto.input[0], 0.0), x.shape)
    keys, reach = (np.moveaxis(np.take_along_axis(each, order, axis), axis, 0) for each in (keys, reach))
    with np.errstate(invalid="ignore"):
        overlaps = np.diff(keys, axis=0) < reach[1:] + reach[:-1]
    edge = np.zeros((1, *keys.shape[1:]), bool)
    *values, positions = evaluation.outputs
    ranks = evaluation.outputs[positions].shape[axis] if values else 1
    close = np.moveaxis((np.concatenate([edge, overlaps]) | np.concatenate([overlaps, edge]))[:ranks], 0, axis)
    kept = isinstance(op, ops.Hardmax) or values or evaluation.attribute("keepdims", 1)
    reach = np.moveaxis(reach[:ranks], 0, axis)
    return {positions: float(x.shape[axis]) * (close if kept else close.squeeze(axis)), **dict.fromkeys(values, reach)}
