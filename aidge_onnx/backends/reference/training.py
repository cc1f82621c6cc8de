from collections.abc import Callable, Sequence

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.reference.normalization import log_softmax
from aidge_onnx.backends.reference.operands import expect_indices, expect_shape
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOATS, Array
from aidge_onnx.ops.training import Optimizer


@register_forward(ops.NegativeLogLikelihoodLoss, "reference", FLOATS)
def negative_log_likelihood(
    op: ops.NegativeLogLikelihoodLoss | ops.SoftmaxCrossEntropyLoss,
    x: Array,
    target: Array,
    weight: Array | None = None,
) -> Array:
    expect_shape("target", target, (len(x), *x.shape[2:]))
    expect_shape("weight", weight, (x.shape[1],))
    counted = np.full(target.shape, True) if op.ignore_index is None else target != op.ignore_index
    target = np.where(counted, target, 0)
    expect_indices("target", target, x.shape[1])
    weights = np.where(counted, x.dtype.type(1) if weight is None else weight[target], 0)
    losses = np.where(counted, -np.take_along_axis(x, target[:, None], 1)[:, 0] * weights, 0)
    if op.reduction == "none":
        return losses
    return np.asarray(losses.sum() / weights.sum() if op.reduction == "mean" else losses.sum())


@register_forward(ops.SoftmaxCrossEntropyLoss, "reference", FLOATS)
def softmax_cross_entropy(
    op: ops.SoftmaxCrossEntropyLoss, scores: Array, target: Array, weight: Array | None = None
) -> tuple[Array, Array]:
    log_probabilities = log_softmax(ops.LogSoftmax(axis=1), scores)
    return negative_log_likelihood(op, log_probabilities, target, weight), log_probabilities


@register_forward(ops.Momentum, "reference", FLOATS)
def momentum(op: ops.Momentum, rate: Array, step: Array, *tensors: Array) -> tuple[Array, ...]:
    def update(x: Array, g: Array, v: Array) -> tuple[Array, ...]:
        g = op.norm_coefficient * x + g
        v = op.alpha * v + (op.beta if step.item() > 0 else 1) * g
        return x - rate.item() * (g + op.alpha * v if op.mode == "nesterov" else v), v

    return _each_weight(op, update, tensors)


@register_forward(ops.Adagrad, "reference", FLOATS)
def adagrad(op: ops.Adagrad, rate: Array, step: Array, *tensors: Array) -> tuple[Array, ...]:
    def update(x: Array, g: Array, h: Array) -> tuple[Array, ...]:
        g = op.norm_coefficient * x + g
        h = h + g * g
        return x - rate.item() / (1 + step.item() * op.decay_factor) * g / (np.sqrt(h) + op.epsilon), h

    return _each_weight(op, update, tensors)


@register_forward(ops.Adam, "reference", FLOATS)
def adam(op: ops.Adam, rate: Array, step: Array, *tensors: Array) -> tuple[Array, ...]:
    t = step.item()
    adjusted = rate.item() * ((1 - op.beta**t) ** 0.5 / (1 - op.alpha**t) if t > 0 else 1)

    def update(x: Array, g: Array, v: Array, h: Array) -> tuple[Array, ...]:
        g = op.norm_coefficient * x + g
        v = op.alpha * v + (1 - op.alpha) * g
        h = op.beta * h + (1 - op.beta) * g * g
        return (1 - op.norm_coefficient_post) * (x - adjusted * v / (np.sqrt(h) + op.epsilon)), v, h

    return _each_weight(op, update, tensors)


def _each_weight(op: Optimizer, update: Callable[..., Sequence[Array]], tensors: Sequence[Array]) -> tuple[Array, ...]:
    count = len(tensors) // (2 + op.states)
    results = [update(*tensors[weight::count]) for weight in range(count)]
    return tuple(tensor for group in zip(*results, strict=True) for tensor in group)
