"""Operators of several operands that broadcast."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aidge_onnx.backends.backward import register_backward, summed_to
from aidge_onnx.backends.reference.ufuncs import aligned
from aidge_onnx.core.dtypes import Array
from aidge_onnx.ops.activation import PRelu
from aidge_onnx.ops.arithmetic import Add, Binary, Div, Max, Mean, Min, Mul, Pow, Sub, Sum
from aidge_onnx.ops.logic import Where

# The slopes of y along a and along b.
_SLOPES: dict[type[Binary], Callable[[Array, Array, Array], tuple[Any, Any]]] = {
    Add: lambda a, b, y: (1, 1),
    Sub: lambda a, b, y: (1, -1),
    Mul: lambda a, b, y: (b, a),
    Div: lambda a, b, y: (1 / b, -y / b),
    Pow: lambda a, b, y: (np.where(b == 0, 0, b * a ** (b - 1.0)), np.where(a > 0, y * np.log(a), 0)),
    PRelu: lambda a, b, y: (np.where(a > 0, 1, b), np.minimum(a, 0)),
}


def binary(op: Binary, dy: Array, a: Array, b: Array, *, y: Array) -> tuple[Array, Array]:
    operand = aligned(op, a, b)
    along_a, along_b = _SLOPES[type(op)](a, operand, y)
    return dy * along_a, summed_to(np.asarray(dy * along_b), operand.shape).reshape(b.shape)


for _op_class in _SLOPES:
    register_backward(_op_class, "reference")(binary)


@register_backward(Sum, "reference")
@register_backward(Mean, "reference")
def total(op: Sum | Mean, dy: Array, *inputs: Array) -> tuple[Array, ...]:
    return (dy / len(inputs) if isinstance(op, Mean) else dy,) * len(inputs)


@register_backward(Max, "reference")
@register_backward(Min, "reference")
def extreme(op: Max | Min, dy: Array, *inputs: Array, y: Array) -> tuple[Array, ...]:
    """Inputs that tie share it."""
    winners: Sequence[Array] = [x == y for x in inputs]
    share = dy / np.sum(winners, 0, dy.dtype)
    return tuple(share * winner for winner in winners)


@register_backward(Where, "reference")
def where(op: Where, dy: Array, condition: Array, a: Array, b: Array) -> tuple[None, Array, Array]:
    return None, np.where(condition, dy, 0), np.where(condition, 0, dy)
