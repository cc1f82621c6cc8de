"""Reductions, and what is made of them: Softmax and the normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined, constant
from aidge_onnx.backends.cpu.loops.expressions import Reducer
from aidge_onnx.backends.cpu.loops.reducing import MAXIMUM, MINIMUM, PRODUCT, SUM, reduce_last
from aidge_onnx.backends.cpu.loops.tensor import Axis, Tensor, apply
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.code import where
from aidge_onnx.backends.cpu.rulebook import SINGLES, rule
from aidge_onnx.backends.cpu.rules.views import reshape
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, FLOATS, INT32, INT64, Array
from aidge_onnx.ops.axes import axis_of
from aidge_onnx.ops.reduction import Reduction

_MOST_AT_ONCE = 2048
"""Beyond so many terms the inner axes are reduced first, which gives the threads and the lanes more to share."""
_REDUCERS = {ops.ReduceSum: SUM, ops.ReduceProd: PRODUCT, ops.ReduceMax: MAXIMUM, ops.ReduceMin: MINIMUM}


def reduced(b: Builder, reducer: Reducer, x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    x = b.viewable(x).widened()
    order = x.order
    long = [axis for axis in order if axis in axes and x.shape[axis] > 1]
    if len(long) > 1 and math.prod(x.shape[axis] for axis in long) > _MOST_AT_ONCE:
        x = b.stored(reduced(b, reducer, x, long[1:]))
    kept = [axis for axis in range(x.rank) if keepdims or axis not in axes]
    rows = x.view(
        [*(Axis(1) if i in axes else Axis(x.shape[i], i) for i in kept), *(Axis(x.shape[i], i) for i in axes)]
    )
    return reduce_last(len(axes), reducer, rows, order=[kept.index(i) for i in order if i in kept])


def mean(b: Builder, x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    return reduced(b, SUM, x, axes, keepdims) / math.prod(x.shape[axis] for axis in axes)


def _axes(op: Reduction, x: Tensor, given: Tensor | None) -> tuple[int, ...]:
    return op.reduced_axes(x.rank, constant(given) if given and given.size else None)


def _squared(x: Tensor) -> Tensor:
    return apply(lambda x: x * x, x)


@rule(*_REDUCERS, dtypes=FLOATS | {INT32, INT64})
def reduce_plainly(b: Builder, op: Reduction, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return reduced(b, _REDUCERS[type(op)], x, _axes(op, x, axes), op.keepdims)


@rule(ops.ReduceMean, dtypes=FLOATS)
def reduce_mean(b: Builder, op: Reduction, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return mean(b, x, _axes(op, x, axes), op.keepdims)


@rule(ops.ReduceSumSquare, dtypes=FLOATS)
def reduce_sum_square(b: Builder, op: Reduction, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return reduced(b, SUM, _squared(b.viewable(x)), _axes(op, x, axes), op.keepdims)


@rule(ops.ReduceL2, dtypes=FLOATS)
def reduce_l2(b: Builder, op: Reduction, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return apply(m.sqrt, reduce_sum_square(b, op, b.viewable(x).cast(FLOAT64), axes)).cast(x.widened().dtype)


@rule(ops.GlobalAveragePool, dtypes=FLOATS)
def global_average_pool(b: Builder, op: Any, x: Tensor) -> Tensor:
    return mean(b, x, range(2, x.rank))


@rule(ops.GlobalMaxPool, dtypes=FLOATS)
def global_max_pool(b: Builder, op: Any, x: Tensor) -> Tensor:
    return reduced(b, MAXIMUM, x, range(2, x.rank))


def first_extreme(b: Builder, reducer: Reducer, x: Tensor, axis: int, keepdims: bool) -> Tensor:
    """The index of the first maximum or minimum, or of the first NaN."""
    x, size = b.stored(x), x.shape[axis]
    if size >= 2**31:
        raise Declined
    places = Tensor.of(np.arange(size, dtype=INT32).reshape(-1, *[1] * (x.rank - axis - 1)))
    extreme = b.stored(reduced(b, reducer, x, [axis]))
    found = apply(lambda place, x, extreme: where(x.equals(extreme) | m.is_nan(x), place, size), places, x, extreme)
    return reduced(b, MINIMUM, found, [axis], keepdims).cast(INT64)


@rule(ops.ArgMax, ops.ArgMin, dtypes=FLOATS | {INT32, INT64})
def arg_extreme(b: Builder, op: Any, x: Tensor) -> Tensor:
    if op.select_last_index:
        raise Declined
    return first_extreme(
        b, MAXIMUM if isinstance(op, ops.ArgMax) else MINIMUM, x, axis_of(op.axis, x.rank), op.keepdims
    )


def softmax_over(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    x = b.stored(x)
    weights = b.stored(apply(m.exp, x - b.stored(reduced(b, MAXIMUM, x, axes))))
    return weights / b.stored(reduced(b, SUM, weights, axes))


@rule(ops.Softmax, dtypes=SINGLES)
def softmax(b: Builder, op: Any, x: Tensor) -> Tensor:
    return softmax_over(b, x, op.row_axes(x.rank))


@rule(ops.LogSoftmax, dtypes=SINGLES)
def log_softmax(b: Builder, op: Any, x: Tensor) -> Tensor:
    """The largest element adds 1 to the sum. Leaving that to log1p keeps what the small ones add."""
    x, axes = b.stored(x), op.row_axes(x.rank)
    shifted = x - b.stored(reduced(b, MAXIMUM, x, axes))
    ties = b.stored(reduced(b, SUM, apply(lambda x: where(x.equals(0), x.like(1), 0), shifted), axes) - 1)
    others = reduced(b, SUM, apply(lambda x: where(x.equals(0), 0, m.exp(x)), shifted), axes)
    return shifted - b.stored(apply(m.log1p, others + ties))


def _inverse_deviation(b: Builder, centred: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return b.stored(apply(lambda variance: 1 / m.sqrt(variance + epsilon), mean(b, _squared(centred), axes)))


def standardised(b: Builder, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    x = b.stored(x)
    centred = x - b.stored(mean(b, x, axes))
    return centred * _inverse_deviation(b, centred, axes, epsilon)


def _scaled(b: Builder, x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    x = x * b.stored(scale).broadcast(x.shape)
    return x + b.stored(bias).broadcast(x.shape) if bias else x


def per_channel(b: Builder, x: Tensor, vector: Tensor) -> Tensor:
    if x.rank < 2 or vector.shape != x.shape[1:2]:
        raise Declined
    return b.stored(vector).reshaped(x.shape[1], *[1] * (x.rank - 2))


@rule(ops.LayerNormalization, dtypes=FLOATS)
def layer_normalization(b: Builder, op: Any, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    if b.wants_more:
        raise Declined
    return _scaled(b, standardised(b, x, range(axis_of(op.axis, x.rank), x.rank), op.epsilon), scale, bias)


@rule(ops.RMSNormalization, dtypes=FLOATS)
def rms_normalization(b: Builder, op: Any, x: Tensor, scale: Tensor) -> Tensor:
    if x.dtype != scale.dtype:
        raise Declined
    x = b.stored(x)
    return _scaled(b, x * _inverse_deviation(b, x, range(axis_of(op.axis, x.rank), x.rank), op.epsilon), scale, None)


@rule(ops.InstanceNormalization, dtypes=FLOATS)
def instance_normalization(b: Builder, op: Any, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    scale, bias = per_channel(b, x, scale), per_channel(b, x, bias)
    return _scaled(b, standardised(b, x, range(2, x.rank), op.epsilon), scale, bias)


@rule(ops.GroupNormalization, dtypes=FLOATS)
def group_normalization(b: Builder, op: Any, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    scale, bias = per_channel(b, x, scale), per_channel(b, x, bias)
    if op.per_group or scale.dtype != x.dtype or x.shape[1] % op.num_groups:
        raise Declined
    groups = b.stored(x).reshaped(x.shape[0], op.num_groups, x.shape[1] // op.num_groups, *x.shape[2:])
    return _scaled(b, reshape(b, standardised(b, groups, range(2, groups.rank), op.epsilon), x.shape), scale, bias)


@rule(ops.BatchNormalization, dtypes=FLOATS, elementwise=True)
def batch_normalization(b: Builder, op: Any, x: Tensor, *parameters: Tensor) -> Tensor:
    if op.training_mode or len(b.node.results) > 1:
        raise Declined
    dtype = x.widened().dtype
    scale, bias, center, variance = (constant(per_channel(b, x, vector)).astype(dtype) for vector in parameters)
    with np.errstate(all="ignore"):
        factor: Array = scale / np.sqrt(variance + op.epsilon)
    return apply(m.multiply_add, x - Tensor.of(center), Tensor.of(factor), Tensor.of(bias))


@rule(ops.ImageScaler, dtypes=SINGLES, elementwise=True)
def image_scaler(b: Builder, op: Any, x: Tensor) -> Tensor:
    if x.rank != 4:
        raise Declined
    return x * float(op.scale) + per_channel(b, x, Tensor.of(np.array(op.bias or [0] * x.shape[1], FLOAT32)))
