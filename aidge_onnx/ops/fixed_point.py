"""Operators on int8 and int16 tensors whose elements stand for themselves times a power of two."""

from collections.abc import Sequence

import numpy as np

from aidge_onnx.core.dtypes import FLOAT32, INT8, INT16, Array, DType, dtype_name
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import Type

WIDEST_SHIFT = 31
"""A product of two int16 has 31 bits, so a longer shift either way gives the same."""


@operator(domain="aidge_onnx")
class QuantizedLeakyReLU(Operator):
    """x where x >= 0, else (x * alpha) >> -exponent, floored and saturated, as in Espressif's ESP-DL.

    The slope is alpha * 2**exponent, and alpha must fit the tensor's dtype.
    """

    exact = True
    keeps_exponent = True
    alpha: int
    exponent: int

    def validate(self) -> None:
        self.require_fit(INT16)
        if abs(self.exponent) >= 2**31:
            raise ValueError(f"exponent {self.exponent} does not fit int32")

    def require_fit(self, dtype: DType) -> None:
        if dtype not in {INT8, INT16}:
            raise ValueError(f"it works on int8 or int16, not on {dtype_name(dtype)}")
        limits = np.iinfo(dtype)
        if not limits.min <= self.alpha <= limits.max:
            raise ValueError(
                f"alpha {self.alpha} does not fit {dtype.name} ({limits.min} to {limits.max}); "
                "halve it and raise the exponent by one until it does"
            )

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        if len(inputs) != 1 or inputs[0] is None or outputs != 1:
            raise ValueError("it has one input and one output")
        if inputs[0].type:
            self.require_fit(inputs[0].tensor.dtype)
        return [inputs[0].type]


@operator(onnx="")
class FixedPoint(Operator):
    """`inner` of the numbers that the inputs stand for, rounded to the first input's dtype and saturated.

    `quantize` makes these. Inference takes their shapes from `inner`.
    """

    exact = True
    inner: Operator
    exponents: Ints
    """Of the inputs."""
    exponent: int


@operator(onnx="")
class FixedPointConv(FixedPoint):
    """Conv, with an int32 bias."""


@operator(onnx="")
class FixedPointMatMul(FixedPoint):
    """MatMul, or Gemm without factors and with an int32 bias."""


@operator(onnx="")
class FixedPointAdd(FixedPoint):
    """Add."""


@operator(onnx="")
class FixedPointConcat(FixedPoint):
    """Concat."""


@operator(onnx="")
class FixedPointAveragePool(FixedPoint):
    """AveragePool or GlobalAveragePool."""


@operator(onnx="")
class FixedPointMaxPool(FixedPoint):
    """MaxPool or GlobalMaxPool."""

    keeps_exponent = True


@operator(onnx="")
class FixedPointReLU(FixedPoint):
    """ReLU."""

    keeps_exponent = True


@operator(onnx="")
class FixedPointLeakyReLU(FixedPoint):
    """LeakyReLU, with a slope of 15 bits. Unlike QuantizedLeakyReLU it rounds to nearest."""


def scale_and_zero(exponent: int, dtype: DType) -> tuple[Array, Array]:
    """The last two inputs of QuantizeLinear and DequantizeLinear."""
    return np.array(2.0**exponent, FLOAT32), np.zeros((), dtype)
