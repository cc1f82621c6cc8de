"""Functions of one element: the gradient is `dy` times the slope. At a kink, the slope is that of the left."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from aidge_onnx.backends.backward import register_backward
from aidge_onnx.backends.reference.erf import erf
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops import activation, unary
from aidge_onnx.ops.activation import Clip, Gelu, ReLU


def _gelu(op: Gelu, x: Array, y: Array) -> Any:
    if op.approximate != "tanh":
        return 0.5 * (1 + erf(x * math.sqrt(0.5))) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    factor = math.sqrt(2 / math.pi)
    t = np.tanh(factor * (x + 0.044715 * x * x * x))
    return 0.5 * (1 + t) + 0.5 * x * (1 - t * t) * factor * (1 + 3 * 0.044715 * x * x)


_SLOPES: dict[type[Operator], Callable[[Any, Array, Array], Any]] = {
    activation.LeakyReLU: lambda op, x, y: np.where(x > 0, 1, x.dtype.type(op.negative_slope)),
    activation.Elu: lambda op, x, y: np.where(x > 0, 1, y + op.alpha),
    activation.Sigmoid: lambda op, x, y: y * (1 - y),
    activation.HardSigmoid: lambda op, x, y: ((y > 0) & (y < 1)) * x.dtype.type(op.alpha),
    activation.HardSwish: lambda op, x, y: np.where(x > 3, 1, np.where(x > -3, x / 3 + 0.5, 0)),
    activation.Softplus: lambda op, x, y: -np.expm1(-y),
    activation.Gelu: _gelu,
    unary.Tanh: lambda op, x, y: 1 - y * y,
    unary.Neg: lambda op, x, y: -1,
    unary.Abs: lambda op, x, y: np.sign(x),
    unary.Exp: lambda op, x, y: y,
    unary.Log: lambda op, x, y: 1 / x,
    unary.Sqrt: lambda op, x, y: 0.5 / y,
    unary.Reciprocal: lambda op, x, y: -y * y,
    unary.Erf: lambda op, x, y: 2 / math.sqrt(math.pi) * np.exp(-x * x),
}


def times_slope(op: Operator, dy: Array, x: Array, *, y: Array) -> Array:
    return np.asarray(dy * _SLOPES[type(op)](op, x, y))


for _op_class in _SLOPES:
    register_backward(_op_class, "reference")(times_slope)


@register_backward(ReLU, "reference")
def relu(op: ReLU, dy: Array, x: Array) -> Array:
    return np.where(x > 0, dy, 0)


@register_backward(Clip, "reference")
def clip(op: Clip, dy: Array, x: Array, low: Array | None = None, high: Array | None = None) -> tuple[Array, ...]:
    lowest, highest = -np.inf if low is None else low.item(), np.inf if high is None else high.item()
    above = np.maximum(x, lowest) > highest
    below = (x <= lowest) & ~above
    return np.where(above | below, 0, dy), dy[below].sum(keepdims=True), dy[above].sum(keepdims=True)
