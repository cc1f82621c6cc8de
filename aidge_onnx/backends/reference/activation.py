import math

import ml_dtypes
import numpy as np

from aidge_onnx.backends.reference.erf import erf
from aidge_onnx.backends.reference.ufuncs import aligned
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOATS, INTEGERS, NUMBERS, SIGNED, Array
from aidge_onnx.ops.activation import (
    Celu,
    Clip,
    Elu,
    GeGLU,
    Gelu,
    HardSigmoid,
    HardSwish,
    LeakyReLU,
    Mish,
    PRelu,
    ReLU,
    Selu,
    Shrink,
    Sigmoid,
    Softplus,
    Softsign,
    SwiGLU,
    Swish,
    ThresholdedRelu,
)
from aidge_onnx.ops.axes import scalar


@register_forward(ReLU, "reference", FLOATS | SIGNED, inplace=True)
def relu(op: ReLU, x: Array) -> Array:
    return np.where(x < 0, 0, x)


@register_forward(LeakyReLU, "reference", FLOATS, inplace=True)
def leaky_relu(op: LeakyReLU, x: Array) -> Array:
    return np.where(x < 0, x * op.negative_slope, x)


@register_forward(PRelu, "reference", NUMBERS)
def prelu(op: PRelu, x: Array, slope: Array) -> Array:
    return np.where(x < 0, x * aligned(op, x, slope), x)


@register_forward(ThresholdedRelu, "reference", FLOATS, inplace=True)
def thresholded_relu(op: ThresholdedRelu, x: Array) -> Array:
    return np.where(x > op.alpha, x, 0)


@register_forward(Clip, "reference", NUMBERS, inplace=True)
def clip(op: Clip, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    limits = ml_dtypes.iinfo(x.dtype) if x.dtype in INTEGERS else ml_dtypes.finfo(x.dtype)
    lowest = limits.min if low is None else scalar(low, "min")
    highest = limits.max if high is None else scalar(high, "max")
    raised = np.where(x < lowest, lowest, x)
    return np.where(raised > highest, highest, raised)


@register_forward(Shrink, "reference", NUMBERS, inplace=True)
def shrink(op: Shrink, x: Array) -> Array:
    return np.where(x < -op.lambd, x + op.bias, np.where(x > op.lambd, x - op.bias, 0)).astype(x.dtype)


@register_forward(Elu, "reference", FLOATS, inplace=True)
def elu(op: Elu | Selu, x: Array) -> Array:
    return np.where(x < 0, op.alpha * np.expm1(x), x)


@register_forward(Selu, "reference", FLOATS, inplace=True)
def selu(op: Selu, x: Array) -> Array:
    return op.gamma * elu(op, x)


@register_forward(Celu, "reference", FLOATS, inplace=True)
def celu(op: Celu, x: Array) -> Array:
    return np.asarray(np.maximum(0, x) + np.minimum(0, op.alpha * np.expm1(x / op.alpha)))


@register_forward(Sigmoid, "reference", FLOATS, inplace=True)
def sigmoid(op: Sigmoid, x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


@register_forward(HardSigmoid, "reference", FLOATS, inplace=True)
def hard_sigmoid(op: HardSigmoid, x: Array) -> Array:
    return np.clip(op.alpha * x + op.beta, 0, 1)


@register_forward(Swish, "reference", FLOATS, inplace=True)
def swish(op: Swish | SwiGLU, x: Array) -> Array:
    return np.asarray(x / (1 + np.exp(-op.alpha * x)))


@register_forward(HardSwish, "reference", FLOATS, inplace=True)
def hard_swish(op: HardSwish, x: Array) -> Array:
    return np.asarray(x * np.clip(x * (1 / 6) + 0.5, 0, 1))


@register_forward(Softplus, "reference", FLOATS, inplace=True)
def softplus(op: Softplus | Mish, x: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


@register_forward(Softsign, "reference", FLOATS, inplace=True)
def softsign(op: Softsign, x: Array) -> Array:
    return np.asarray(x / (1 + np.abs(x)))


@register_forward(Mish, "reference", FLOATS, inplace=True)
def mish(op: Mish, x: Array) -> Array:
    return np.asarray(x * np.tanh(softplus(op, x)))


@register_forward(Gelu, "reference", FLOATS, inplace=True)
def gelu(op: Gelu | GeGLU, x: Array) -> Array:
    if op.approximate == "tanh":
        return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))
    return np.asarray(0.5 * x * (1 + erf(x * math.sqrt(0.5))))


@register_forward(GeGLU, "reference", FLOATS)
@register_forward(SwiGLU, "reference", FLOATS)
def gated(op: GeGLU | SwiGLU, gate: Array, x: Array) -> Array:
    if gate.shape != x.shape:
        raise ValueError(f"its inputs must have one shape, not {list(gate.shape)} and {list(x.shape)}")
    return np.asarray((gelu(op, gate) if isinstance(op, GeGLU) else swish(op, gate)) * x)
