"""Between real numbers and their codes, real = (code - zero_point) * scale, and products that are summed in codes."""

from collections.abc import Sequence

from aidge_onnx.core.accuracy import ARITHMETIC, QUANTIZED, THRESHOLD, Accuracy
from aidge_onnx.core.dtypes import INT32, DType
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.convolution import Convolution, conv_window
from aidge_onnx.ops.window import AutoPad, windowed_shape


@operator()
class QuantizeLinear(Operator):
    """saturate(round(x / scale) + zero_point), with one scale in all, one per index of `axis`, or one per block."""

    accuracy = THRESHOLD
    exact = True  # the precision is part of its meaning
    axis: int = 1
    block_size: int = 0
    output_dtype: DType | None = None
    saturate: bool = True
    precision: DType | None = None
    """Of the division; by default that of the scale."""

    def validate(self) -> None:
        if self.block_size < 0:
            raise ValueError("block_size is negative")


@operator()
class DequantizeLinear(Operator):
    """(x - zero_point) * scale, with one scale in all, one per index of `axis`, or one per block."""

    accuracy = ARITHMETIC
    exact = True
    axis: int = 1
    block_size: int = 0
    output_dtype: DType | None = None

    def validate(self) -> None:
        if self.block_size < 0:
            raise ValueError("block_size is negative")


@operator()
class DynamicQuantizeLinear(Operator):
    """x as uint8, with the scale and the zero point that just cover its range and 0."""

    accuracy = Accuracy("quantized", jumps=True)


@operator()
class MatMulInteger(Operator):
    """(a - a_zero_point) (b - b_zero_point) in int32. The zero points may be by row of a and by column of b."""


@operator()
class QLinearMatMul(Operator):
    """MatMulInteger, scaled to the output's codes."""

    accuracy = QUANTIZED


@operator()
class ConvInteger(Convolution):
    """Conv(x - x_zero_point, w - w_zero_point) in int32. The weights may have a zero point for each filter."""

    auto_pad: AutoPad = "NOTSET"

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type] | None:
        return _convolved(self, inputs[0], inputs[1], INT32)


@operator()
class QLinearConv(Convolution):
    """ConvInteger plus a bias, scaled to the output's codes."""

    accuracy = QUANTIZED
    auto_pad: AutoPad = "NOTSET"

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type] | None:
        zero_point = inputs[7]
        return _convolved(self, inputs[0], inputs[3], zero_point.dtype if zero_point else None)


def _convolved(op: Convolution, x: Value | None, w: Value | None, dtype: DType | None) -> list[Type] | None:
    if not (x and x.shape and w and w.is_static) or dtype is None:
        return None
    dims = w.tensor.dims
    shape = (x.shape[0], dims[1] * op.group, *x.shape[2:])
    return [TensorType(dtype, windowed_shape(shape, dims[0], lambda given: conv_window(op, given, dims)))]
