from collections.abc import Callable, Sequence

import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOATS, Array
from aidge_onnx.ops.optimizers import Adagrad, Adam, Momentum, Optimizer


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
