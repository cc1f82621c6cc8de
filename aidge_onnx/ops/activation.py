"""Activation functions."""

from aidge_onnx.core.fields import attribute
from aidge_onnx.core.operator import Operator, operator


@operator(onnx="Relu")
class ReLU(Operator):
    """max(x, 0). NaN stays NaN."""


@operator(onnx="LeakyRelu")
class LeakyReLU(Operator):
    """x where x >= 0, else negative_slope * x."""

    negative_slope: float = attribute("alpha", default=0.01)
