"""Between real numbers and the codes that stand for them: real = (code - zero_point) * scale."""

from aidge_onnx.core.accuracy import ARITHMETIC, THRESHOLD, Accuracy
from aidge_onnx.core.dtypes import DType
from aidge_onnx.core.operator import Operator, operator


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
