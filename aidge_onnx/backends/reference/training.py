from collections.abc import Callable, Sequence

import numpy as np

from aidge_onnx.backends.reference.normalization import log_softmax
from aidge_onnx.backends.reference.operands import expect_indices, expect_shape
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT8S, FLOATS, Array
from aidge_onnx.ops.normalization import LogSoftmax
from aidge_onnx.ops.training import (
    Adagrad,
    Adam,
    Dropout,
    Momentum,
    NegativeLogLikelihoodLoss,
    Optimizer,
    SoftmaxCrossEntropyLoss,
)


@register_forward(NegativeLogLikelihoodLoss, "reference", FLOATS)
def negative_log_likelihood(
    op: NegativeLogLikelihoodLoss | SoftmaxCrossEntropyLoss, x: Array, target: Array, weight: Array | None = None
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


@register_forward(SoftmaxCrossEntropyLoss, "reference", FLOATS)
def softmax_cross_entropy(
    op: SoftmaxCrossEntropyLoss, scores: Array, target: Array, weight: Array | None = None
) -> tuple[Array, Array]:
    log_probabilities = log_softmax(LogSoftmax(axis=1), scores)
    return negative_log_likelihood(op, log_probabilities, target, weight), log_probabilities


@register_forward(Dropout, "reference", FLOATS | FLOAT8S)
def dropout(op: Dropout, x: Array, ratio: Array | None = None, training: Array | None = None) -> tuple[Array, Array]:
    kept = np.broadcast_to(True, x.shape)
    if training is not None and training.item():
        rate = 0.5 if ratio is None else float(ratio.item())
        if not 0 <= rate < 1:
            raise ValueError(f"its ratio must be at least 0 and below 1, not {rate}")
        kept = np.random.default_rng(None if op.seed is None else op.seed % 2**64).random(x.shape) >= rate
        x = np.asarray(x.astype(np.float64) * kept / (1 - rate), x.dtype)
    return x, kept.astype(x.dtype) if op.float_mask else kept


@register_forward(Momentum, "reference", FLOATS)
def momentum(op: Momentum, rate: Array, step: Array, *tensors: Array) -> tuple[Array, ...]:
    def update(x: Array, g: Array, v: Array) -> tuple[Array, ...]:
        g = op.norm_coefficient * x + g
        v = op.alpha * v + (op.beta if step.item() > 0 else 1) * g
        return x - rate.item() * (g + op.alpha * v if op.mode == "nesterov" else v), v

    return _each_weight(op, update, tensors)


@register_forward(Adagrad, "reference", FLOATS)
def adagrad(op: Adagrad, rate: Array, step: Array, *tensors: Array) -> tuple[Array, ...]:
    def update(x: Array, g: Array, h: Array) -> tuple[Array, ...]:
        g = op.norm_coefficient * x + g
        h = h + g * g
        return x - rate.item() / (1 + step.item() * op.decay_factor) * g / (np.sqrt(h) + op.epsilon), h

    return _each_weight(op, update, tensors)


@register_forward(Adam, "reference", FLOATS)
def adam(op: Adam, rate: Array, step: Array, *tensors: Array) -> tuple[Array, ...]:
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
