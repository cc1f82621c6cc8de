import math

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.reference.operands import expect_broadcast, expect_shape
from aidge_onnx.backends.reference.reduction import reduce_sum
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOATS, Array
from aidge_onnx.ops.axes import axes_of, axis_of


def _per_channel(x: Array, *parameters: Array) -> list[Array]:
    """Vectors with one entry for each channel, shaped to broadcast against `x`."""
    channels = x.shape[1] if x.ndim > 1 else 1
    for parameter in parameters:
        expect_shape("parameters", parameter, (channels,))
    return [parameter.reshape(channels, *[1] * (x.ndim - 2)) for parameter in parameters]


@register_forward(ops.BatchNormalization, "reference", FLOATS)
def batch_normalization(
    op: ops.BatchNormalization, x: Array, scale: Array, bias: Array, mean: Array, var: Array
) -> tuple[Array, ...]:
    per_element = not op.spatial and all(p.shape == x.shape[1:] for p in (scale, bias, mean, var))
    scale, bias, center, spread = (scale, bias, mean, var) if per_element else _per_channel(x, scale, bias, mean, var)
    statistics = []
    if op.training_mode:
        axes = (0,) if per_element else (0, *range(2, x.ndim))
        center, spread = (moment(axes, np.float64).reshape(center.shape) for moment in (x.mean, x.var))
        current = [moment.reshape(mean.shape) for moment in (center, spread)]
        running = [old * op.momentum + new * (1 - op.momentum) for old, new in zip((mean, var), current, strict=True)]
        statistics = [moment.astype(mean.dtype) for moment in running + current]
    y = x - center.astype(x.dtype)
    y *= (scale / np.sqrt(spread + op.epsilon)).astype(x.dtype)
    y += bias
    return y, *statistics


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    # In float64, because NumPy adds along an outer axis one by one.
    total = x.sum(axes, np.float64, keepdims=True)
    return np.asarray(total / math.prod(x.shape[axis] for axis in axes), x.dtype)


def _standardised(x: Array, axes: tuple[int, ...], epsilon: float) -> tuple[Array, Array, Array]:
    """`x` at mean 0 and variance 1, its mean, and the reciprocal of its standard deviation."""
    mean = _mean(x, axes)
    y = x - mean
    reciprocal = 1 / np.sqrt(_mean(y * y, axes) + epsilon)
    y *= reciprocal
    return y, mean, reciprocal


def _axes_from(axis: int, x: Array) -> tuple[int, ...]:
    return tuple(range(axis_of(axis, x.ndim), x.ndim))


@register_forward(ops.InstanceNormalization, "reference", FLOATS)
def instance_normalization(op: ops.InstanceNormalization, x: Array, scale: Array, bias: Array) -> Array:
    scale, bias = _per_channel(x, scale, bias)
    return np.asarray(_standardised(x, _axes_from(2, x), op.epsilon)[0] * scale + bias)


@register_forward(ops.GroupNormalization, "reference", FLOATS)
def group_normalization(op: ops.GroupNormalization, x: Array, scale: Array, bias: Array) -> Array:
    if x.ndim < 2 or x.shape[1] % op.num_groups:
        raise ValueError(f"num_groups={op.num_groups} does not divide the channels of the shape {list(x.shape)}")
    if op.per_group:
        scale, bias = (parameter.repeat(x.shape[1] // op.num_groups, 0) for parameter in (scale, bias))
    scale, bias = _per_channel(x, scale, bias)
    groups = x.reshape(len(x), op.num_groups, math.prod(x.shape[1:]) // op.num_groups)
    return np.asarray(_standardised(groups, (2,), op.epsilon)[0].reshape(x.shape) * scale + bias)


@register_forward(ops.LayerNormalization, "reference", FLOATS)
def layer_normalization(
    op: ops.LayerNormalization, x: Array, scale: Array, bias: Array | None = None
) -> tuple[Array, ...]:
    expect_broadcast("scale", scale, x.shape)
    expect_broadcast("bias", bias, x.shape)
    y, mean, reciprocal = _standardised(x, _axes_from(op.axis, x), op.epsilon)
    y *= scale
    if bias is not None:
        y += bias
    return y, mean.astype(op.stash_type), reciprocal.astype(op.stash_type)


@register_forward(ops.RMSNormalization, "reference", FLOATS)
def rms_normalization(op: ops.RMSNormalization, x: Array, scale: Array) -> Array:
    expect_broadcast("scale", scale, x.shape)
    return np.asarray(x / np.sqrt(_mean(x * x, _axes_from(op.axis, x)) + op.epsilon) * scale, scale.dtype)


@register_forward(ops.MeanVarianceNormalization, "reference", FLOATS)
def mean_variance_normalization(op: ops.MeanVarianceNormalization, x: Array) -> Array:
    axes = axes_of(op.axes or range(x.ndim), x.ndim)
    centred = x - _mean(x, axes)
    return np.asarray(centred / (np.sqrt(_mean(centred * centred, axes)) + op.epsilon))


@register_forward(ops.LpNormalization, "reference", FLOATS)
def lp_normalization(op: ops.LpNormalization, x: Array) -> Array:
    norm = np.linalg.norm(x.astype(np.float64), op.p, op.axis, keepdims=True)
    return np.where(norm == 0, 0, x / norm).astype(x.dtype)


@register_forward(ops.LRN, "reference", FLOATS)
def lrn(op: ops.LRN, x: Array) -> Array:
    squares, total = x * x, x * x
    for shift in range(1, min(op.size // 2 + 1, x.shape[1])):
        total[:, :-shift] += squares[:, shift:]
        if shift <= (op.size - 1) // 2:
            total[:, shift:] += squares[:, :-shift]
    return np.asarray(x / (op.bias + op.alpha / op.size * total) ** op.beta)


@register_forward(ops.Softmax, "reference", FLOATS, inplace=True)
def softmax(op: ops.Softmax, x: Array, *, out: Array | None = None) -> Array:
    row = op.row_axes(x.ndim)
    weights = np.exp(x - x.max(row, keepdims=True, initial=-np.inf))
    return np.asarray(np.divide(weights, _total(weights, row), out=out))


@register_forward(ops.LogSoftmax, "reference", FLOATS, inplace=True)
def log_softmax(op: ops.LogSoftmax, x: Array) -> Array:
    row = op.row_axes(x.ndim)
    shifted = x - x.max(row, keepdims=True, initial=-np.inf)
    # The largest element adds 1 to the sum. Leaving that to log1p keeps what the small ones add.
    largest = shifted == 0
    ties = largest.sum(row, x.dtype, keepdims=True) - 1
    return np.asarray(shifted - np.log1p(_total(np.where(largest, 0, np.exp(shifted)), row) + ties))


def _total(x: Array, row: tuple[int, ...]) -> Array:
    return np.asarray(reduce_sum(x, row), x.dtype)


@register_forward(ops.Hardmax, "reference", FLOATS, inplace=True)
def hardmax(op: ops.Hardmax, x: Array) -> Array:
    row = op.row_axes(x.ndim)
    if x.size == 0:
        return x
    rows = x.reshape(math.prod(x.shape[: row[0]]), -1, math.prod(x.shape[row[-1] + 1 :]))
    chosen = np.arange(rows.shape[1])[:, None] == rows.argmax(1, keepdims=True)
    return np.asarray(chosen, x.dtype).reshape(x.shape)
