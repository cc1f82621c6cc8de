"""Known differences of the operators that order their elements."""

from __future__ import annotations

import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.verdict.appeal.dispute import Dispute, Elements, either, only
from aidge_onnx.check.verdict.appeal.known.entries import known
from aidge_onnx.check.verdict.appeal.witnesses import respelled
from aidge_onnx.check.verdict.difference import errors, is_float
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, Array

_SCATTERS = ops.ScatterElements, ops.ScatterND
_MAXIMA = ops.GlobalMaxPool, ops.MaxPool, ops.ReduceMax, ops.ReduceMin
_INDICES = ops.ArgMax, ops.ArgMin, ops.Hardmax


@known("with sorted=0 the specification leaves the order open", ops.TopK)
def _unsorted(dispute: Dispute) -> Elements:
    return None if dispute.attribute("sorted", 1) else _by_rows(dispute, dispute.theirs)


@known("onnxruntime takes the largest finite number for the infinity that a maximum or minimum starts from", *_MAXIMA)
def _finite_start(dispute: Dispute) -> Elements:
    x = dispute.input(0)
    if not (is_float(x) and np.isinf(x).any()):
        return None
    reading = _reading(dispute, nan_is_highest=not isinstance(dispute.evaluation.op, ops.ReduceMin))
    return only(dispute.near(reading[dispute.name]), np.isinf(next(iter(reading.values()))))


@known(
    "the specification does not say how NaN ranks",
    *(*_INDICES, *_MAXIMA, *_SCATTERS, ops.MaxRoiPool, ops.TopK, ops.Unique),
)
def _ranked_nan(dispute: Dispute) -> Elements:
    """It may rank above all numbers or below them. Where no NaN is read, those readings are one."""
    if not any(is_float(x) and np.isnan(x).any() for x in dispute.evaluation.inputs.values()):
        return None
    if isinstance(dispute.evaluation.op, ops.Unique):
        return dispute.confirmed(dispute.built_in)
    return either(*(_by_rows(dispute, _reading(dispute, highest)[dispute.name]) for highest in (True, False)))


def _reading(dispute: Dispute, nan_is_highest: bool) -> dict[str, Array]:
    """The results, from a run on the ranks of the elements, among which there is no NaN and no infinity."""
    evaluation, op = dispute.evaluation, dispute.evaluation.op
    if isinstance(op, _SCATTERS) and dispute.attribute("reduction") not in ("max", "min"):
        return dict(evaluation.outputs)
    operands = {position: dispute.input(position) for position in ((0, 2) if isinstance(op, _SCATTERS) else (0,))}
    numbers = np.unique(np.concatenate([x[~np.isnan(x)].astype(FLOAT64) for x in operands.values()]))
    table = np.concatenate([[np.nan], numbers, [np.nan]])
    nan, dtype = len(table) - 1 if nan_is_highest else 0, FLOAT32 if len(table) <= 1 << 24 else FLOAT64
    ranks = {
        position: np.where(np.isnan(x), nan, 1 + numbers.searchsorted(x.astype(FLOAT64))).astype(dtype)
        for position, x in operands.items()
    }
    if dispute.attribute("auto_pad", "NOTSET") != "NOTSET":  # where onnxruntime has other faults
        results = dispute.built_in.rerun({evaluation.proto.input[0]: ranks[0]})
    else:
        results = dict(respelled(evaluation, ranks).outputs)
    first = next(iter(results))
    if not isinstance(op, _INDICES):
        results[first] = table[results[first].clip(0, len(table) - 1).astype(np.int64)]
    return {name: np.asarray(y).astype(evaluation.outputs[name].dtype) for name, y in results.items()}


def _by_rows(dispute: Dispute, reading: Array) -> Elements:
    near, axis = dispute.near(reading), dispute.attribute("axis", -1)
    if near is not None and not dispute.attribute("sorted", 1):
        near = errors(np.sort(dispute.ours, axis), np.sort(reading, axis)) == 0
    return dispute.whole_rows(near)
