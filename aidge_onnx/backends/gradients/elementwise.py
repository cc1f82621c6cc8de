"""The gradient is `dy` times the slope. At a kink, the slope is that of the left."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.backward import register_backward, summed_to
from aidge_onnx.backends.reference.elementwise import aligned, erf
from aidge_onnx.backends.reference.elementwise import dropout as forward_dropout
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops.elementwise import Binary

# The slopes of y along a and along b.
_BINARY_SLOPES: dict[type[Binary], Callable[[Array, Array, Array], tuple[Any, Any]]] = {
    ops.Add: lambda a, b, y: (1, 1),
    ops.Sub: lambda a, b, y: (1, -1),
    ops.Mul: lambda a, b, y: (b, a),
    ops.Div: lambda a, b, y: (1 / b, -y / b),
    ops.Pow: lambda a, b, y: (np.where(b == 0, 0, b * a ** (b - 1.0)), np.where(a > 0, y * np.log(a), 0)),
    ops.PRelu: lambda a, b, y: (np.where(a > 0, 1, b), np.minimum(a, 0)),
}


def _gelu(op: ops.Gelu, x: Array, y: Array) -> Any:
    if op.approximate != "tanh":
        return 0.5 * (1 + erf(x * math.sqrt(0.5))) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    factor = math.sqrt(2 / math.pi)
    t = np.tanh(factor * (x + 0.044715 * x * x * x))
    return 0.5 * (1 + t) + 0.5 * x * (1 - t * t) * factor * (1 + 3 * 0.044715 * x * x)


_SLOPES: dict[type[Operator], Callable[[Any, Array, Array], Any]] = {
    ops.LeakyReLU: lambda op, x, y: np.where(x > 0, 1, x.dtype.type(op.negative_slope)),
    ops.Elu: lambda op, x, y: np.where(x > 0, 1, y + op.alpha),
    ops.Sigmoid: lambda op, x, y: y * (1 - y),
    ops.HardSigmoid: lambda op, x, y: ((y > 0) & (y < 1)) * x.dtype.type(op.alpha),
    ops.HardSwish: lambda op, x, y: np.where(x > 3, 1, np.where(x > -3, x / 3 + 0.5, 0)),
    ops.Softplus: lambda op, x, y: -np.expm1(-y),
    ops.Gelu: _gelu,
    ops.Tanh: lambda op, x, y: 1 - y * y,
    ops.Neg: lambda op, x, y: -1,
    ops.Abs: lambda op, x, y: np.sign(x),
    ops.Exp: lambda op, x, y: y,
    ops.Log: lambda op, x, y: 1 / x,
    ops.Sqrt: lambda op, x, y: 0.5 / y,
    ops.Reciprocal: lambda op, x, y: -y * y,
    ops.Erf: lambda op, x, y: 2 / math.sqrt(math.pi) * np.exp(-x * x),
}


def times_slope(op: Operator, dy: Array, x: Array, *, y: Array) -> Array:
    return np.asarray(dy * _SLOPES[type(op)](op, x, y))


for _op_class in _SLOPES:
    register_backward(_op_class, "reference")(times_slope)


@register_backward(ops.ReLU, "reference")
def relu(op: ops.ReLU, dy: Array, x: Array) -> Array:
    return np.where(x > 0, dy, 0)


@register_backward(ops.Clip, "reference")
def clip(op: ops.Clip, dy: Array, x: Array, low: Array | None = None, high: Array | None = None) -> tuple[Array, ...]:
    lowest, highest = -np.inf if low is None else low.item(), np.inf if high is None else high.item()
    above = np.maximum(x, lowest) > highest
    below = (x <= lowest) & ~above
    return np.where(above | below, 0, dy), dy[below].sum(keepdims=True), dy[above].sum(keepdims=True)


def binary(op: Binary, dy: Array, a: Array, b: Array, *, y: Array) -> tuple[Array, Array]:
    operand = aligned(op, a, b)
    along_a, along_b = _BINARY_SLOPES[type(op)](a, operand, y)
    return dy * along_a, summed_to(np.asarray(dy * along_b), operand.shape).reshape(b.shape)


for _binary_class in _BINARY_SLOPES:
    register_backward(_binary_class, "reference")(binary)


@register_backward(ops.Sum, "reference")
@register_backward(ops.Mean, "reference")
def total(op: ops.Sum | ops.Mean, dy: Array, *inputs: Array) -> tuple[Array, ...]:
    return (dy / len(inputs) if isinstance(op, ops.Mean) else dy,) * len(inputs)


@register_backward(ops.Max, "reference")
@register_backward(ops.Min, "reference")
def extreme(op: ops.Max | ops.Min, dy: Array, *inputs: Array, y: Array) -> tuple[Array, ...]:
    """Inputs that tie share it."""
    winners: Sequence[Array] = [x == y for x in inputs]
    share = dy / np.sum(winners, 0, dy.dtype)
    return tuple(share * winner for winner in winners)


@register_backward(ops.Where, "reference")
def where(op: ops.Where, dy: Array, condition: Array, a: Array, b: Array) -> tuple[None, Array, Array]:
    return None, np.where(condition, dy, 0), np.where(condition, 0, dy)


@register_backward(ops.Dropout, "reference")
def dropout(
    op: ops.Dropout, dy: Array, x: Array, ratio: Array | None = None, training: Array | None = None, *, y: Array
) -> tuple[Array, Array | None]:
    if training is None or not training.item():
        return dy, None
    # y tells what was dropped, except where x is 0. There any draw explains y, so a new one is as good.
    drawn, _ = forward_dropout(op, np.ones_like(x), ratio, training)
    d_ratio = None if ratio is None else (dy * y).sum() / (1 - ratio)
    return dy * np.where(x == 0, drawn, y / x), d_ratio
