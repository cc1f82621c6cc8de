import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOATS, SIGNED, Array
from aidge_onnx.ops.activation import LeakyReLU, ReLU


@register_forward(ReLU, "reference", FLOATS | SIGNED, inplace=True)
def relu(op: ReLU, x: Array) -> Array:
    return np.where(x < 0, 0, x)


@register_forward(LeakyReLU, "reference", FLOATS, inplace=True)
def leaky_relu(op: LeakyReLU, x: Array) -> Array:
    return np.where(x < 0, x * op.negative_slope, x)
