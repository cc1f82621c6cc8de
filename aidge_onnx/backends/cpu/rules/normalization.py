import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.attention import weighs_values
from aidge_onnx.backends.cpu.builder import Builder, Declined, constant
from aidge_onnx.backends.cpu.loops.expressions import Reducer
from aidge_onnx.backends.cpu.loops.reducing import MAXIMUM, SUM
from aidge_onnx.backends.cpu.loops.tensor import Tensor, apply
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.code import where
from aidge_onnx.backends.cpu.rulebook import SINGLES, rule
from aidge_onnx.backends.cpu.rules.movement import reshape
from aidge_onnx.backends.cpu.rules.reduction import mean, reduced, squared
from aidge_onnx.core.dtypes import FLOAT64, FLOATS, Array
from aidge_onnx.ops.axes import axis_of

_LARGEST_NUMBER = Reducer(m.at_least, lambda dtype: -math.inf)
"""It passes over NaN, which reaches every result of a Softmax by way of the sum."""


def peak_of(b: Builder, x: Tensor, axes: Sequence[int], floor: Tensor | None = None) -> Tensor:
    """What a Softmax takes off its scores, which are in memory, so that none is above 0."""
    peak = reduced(b, _LARGEST_NUMBER, x, axes)
    return b.statistic(apply(m.at_least, peak, floor) if floor else peak, x, takes_products=True)


def softmax_over(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Subnormal weights would make a product ten times slower, and Swin's masks give many."""
    x, exp = b.stored(x), partial(m.exp_of_negative, subnormals=not weighs_values(b.node))
    weights = b.stored(apply(exp, x - peak_of(b, x, axes)))
    return weights * b.stored(apply(lambda total: 1 / total, reduced(b, SUM, weights, axes)))


@rule(ops.Softmax, dtypes=SINGLES)
def softmax(b: Builder, op: ops.Softmax, x: Tensor) -> Tensor:
    return softmax_over(b, x, op.row_axes(x.rank))


@rule(ops.LogSoftmax, dtypes=SINGLES)
def log_softmax(b: Builder, op: ops.LogSoftmax, x: Tensor) -> Tensor:
    """The largest element adds 1 to the sum. Leaving that to log1p keeps what the small ones add."""
    x, axes = b.stored(x), op.row_axes(x.rank)
    shifted = x - b.statistic(reduced(b, MAXIMUM, x, axes), x)
    ties = b.stored(reduced(b, SUM, apply(lambda x: where(x.equals(0), x.like(1), 0), shifted), axes) - 1)
    others = reduced(b, SUM, apply(lambda x: where(x.equals(0), 0, m.exp(x)), shifted), axes)
    return shifted - b.stored(apply(m.log1p, others + ties))


def _inverse_deviation(b: Builder, centred: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    inverse = apply(lambda variance: 1 / m.sqrt(variance + epsilon), mean(b, squared(centred), axes))
    return b.statistic(inverse, centred)


def standardised(b: Builder, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    x = b.stored(x)
    centred = x - b.statistic(mean(b, x, axes), x)
    return centred * _inverse_deviation(b, centred, axes, epsilon)


def _scaled(b: Builder, x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    x = x * b.stored(scale).broadcast(x.shape)
    return x + b.stored(bias).broadcast(x.shape) if bias else x


def per_channel(b: Builder, x: Tensor, vector: Tensor) -> Tensor:
    if x.rank < 2 or vector.shape != x.shape[1:2]:
        raise Declined
    return b.stored(vector).reshaped(x.shape[1], *[1] * (x.rank - 2))


@rule(ops.LayerNormalization, dtypes=FLOATS)
def layer_normalization(
    b: Builder, op: ops.LayerNormalization, x: Tensor, scale: Tensor, bias: Tensor | None = None
) -> Tensor:
    if b.wants_more:
        raise Declined
    return _scaled(b, standardised(b, x, range(axis_of(op.axis, x.rank), x.rank), op.epsilon), scale, bias)


@rule(ops.RMSNormalization, dtypes=FLOATS)
def rms_normalization(b: Builder, op: ops.RMSNormalization, x: Tensor, scale: Tensor) -> Tensor:
    if x.dtype != scale.dtype:
        raise Declined
    x = b.stored(x)
    return _scaled(b, x * _inverse_deviation(b, x, range(axis_of(op.axis, x.rank), x.rank), op.epsilon), scale, None)


@rule(ops.LpNormalization, dtypes=FLOATS)
def lp_normalization(b: Builder, op: ops.LpNormalization, x: Tensor) -> Tensor:
    """In float64, where no square of a narrower float overflows or vanishes."""
    wide, axes = b.stored(x).widened().cast(FLOAT64), [axis_of(op.axis, x.rank)]
    norm = reduced(b, SUM, apply(abs, wide), axes) if op.p == 1 else apply(m.sqrt, reduced(b, SUM, squared(wide), axes))
    return apply(lambda x, norm: where(norm.equals(0), 0, x / norm), wide, b.stored(norm)).cast(x.dtype)


@rule(ops.InstanceNormalization, dtypes=FLOATS)
def instance_normalization(b: Builder, op: ops.InstanceNormalization, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    scale, bias = per_channel(b, x, scale), per_channel(b, x, bias)
    return _scaled(b, standardised(b, x, range(2, x.rank), op.epsilon), scale, bias)


@rule(ops.GroupNormalization, dtypes=FLOATS)
def group_normalization(b: Builder, op: ops.GroupNormalization, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    scale, bias = per_channel(b, x, scale), per_channel(b, x, bias)
    if op.per_group or scale.dtype != x.dtype or x.shape[1] % op.num_groups:
        raise Declined
    groups = b.stored(x).reshaped(x.shape[0], op.num_groups, x.shape[1] // op.num_groups, *x.shape[2:])
    return _scaled(b, reshape(b, standardised(b, groups, range(2, groups.rank), op.epsilon), x.shape), scale, bias)


@rule(ops.BatchNormalization, dtypes=FLOATS, elementwise=True)
def batch_normalization(b: Builder, op: ops.BatchNormalization, x: Tensor, *parameters: Tensor) -> Tensor:
    if op.training_mode or len(b.node.results) > 1:
        raise Declined
    dtype = x.widened().dtype
    scale, bias, center, variance = (constant(per_channel(b, x, vector)).astype(dtype) for vector in parameters)
    with np.errstate(all="ignore"):
        factor: Array = scale / np.sqrt(variance + op.epsilon)
    return apply(m.multiply_add, x - Tensor.of(center), Tensor.of(factor), Tensor.of(bias))
