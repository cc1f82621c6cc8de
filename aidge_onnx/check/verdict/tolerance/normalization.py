"""The tolerance of a normalisation, in machine epsilons: that of x, its mean and its deviation, scaled as x is."""

from __future__ import annotations

import math

import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.verdict.difference import Bound, magnitude
from aidge_onnx.check.verdict.tolerance.probing import sum_of_magnitudes
from aidge_onnx.check.verdict.tolerance.terms import Terms, cancelling, piling_up
from aidge_onnx.core.dtypes import FLOAT64, Array
from aidge_onnx.core.operator import Operator

_WITH_CHANNELS = ops.BatchNormalization | ops.InstanceNormalization | ops.GroupNormalization
_UNCENTRED = ops.RMSNormalization | ops.SimplifiedLayerNormalization
NORMALIZATIONS = _WITH_CHANNELS | _UNCENTRED | ops.LayerNormalization | ops.MeanVarianceNormalization
"""Those whose axes and inputs are known here."""
_MOST_CANCELLING = 64
"""A variance may be taken as E[x²] - E[x]² for as long as that loses no more than this factor."""


def normalization(terms: Terms, name: str) -> Bound:
    evaluation, op = terms.evaluation, terms.op
    if isinstance(op, ops.BatchNormalization) and not op.training_mode:
        return 8 * sum_of_magnitudes(evaluation, {evaluation.proto.input[3]: -magnitude(evaluation.input(3))})[name]
    x = evaluation.input(0)
    rows, axes = _rows(op, np.nan_to_num(x.astype(FLOAT64), posinf=0, neginf=0))
    length = math.prod(rows.shape[axis] for axis in axes)
    mean = 0.0 if isinstance(op, _UNCENTRED) else rows.mean(axes, keepdims=True)
    variance, epsilon = np.square(rows - mean).mean(axes, keepdims=True), abs(getattr(op, "epsilon", 0))
    if isinstance(op, ops.MeanVarianceNormalization):  # it goes with the deviation, but an even row must give zeros
        epsilon = np.where(np.ptp(rows, axes, keepdims=True) == 0, epsilon, epsilon**2)
    variance = variance + epsilon + 1e-300
    of_deviation = 8 + piling_up(length) / 2 + cancelling(length) * np.minimum(mean**2 / variance, _MOST_CANCELLING)
    error = of_deviation * np.abs(rows - mean) + 4 * np.abs(rows)
    if not isinstance(op, _UNCENTRED):
        error += 8 * np.abs(rows).mean(axes, keepdims=True) + piling_up(length) * np.abs(mean)
    scale, bias = (_spread(op, evaluation.input(position), x) for position in (1, 2))
    error = (error / np.sqrt(variance)).reshape(x.shape) * (1 if scale is None else scale)
    bound: Bound = error + 4 * (terms.result(name) + (0 if bias is None else bias))
    return bound


def _rows(op: Operator, x: Array) -> tuple[Array, tuple[int, ...]]:
    """x, and the axes over which its statistics are taken."""
    match op:
        case ops.GroupNormalization():
            return x.reshape(len(x), op.num_groups, -1), (2,)
        case ops.InstanceNormalization():
            return x, tuple(range(2, x.ndim))
        case ops.BatchNormalization():
            return x, (0, *range(2, x.ndim)) if op.spatial else (0,)
        case ops.MeanVarianceNormalization():
            return x, op.axes or tuple(range(x.ndim))
    return x, tuple(range(getattr(op, "axis", -1) % x.ndim, x.ndim))


def _spread(op: Operator, factors: Array | None, x: Array) -> Array | None:
    """The magnitudes of a scale or a bias, in a shape that broadcasts to x."""
    if factors is None:
        return None
    if isinstance(op, _WITH_CHANNELS) and factors.ndim == 1 < x.ndim:
        return magnitude(factors).repeat(x.shape[1] // factors.size).reshape(-1, *[1] * (x.ndim - 2))
    return magnitude(factors)
