import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT32, INT32
from aidge_onnx.export_c.builder import Builder, rule
from aidge_onnx.export_c.syntax import Refused
from aidge_onnx.export_c.tensors import Tensor
from aidge_onnx.ops.axes import axis_of
from aidge_onnx.ops.fixed_point import CODES


@rule(ops.QuantizeLinear, wish="as its result")
def quantize(b: Builder, op: ops.QuantizeLinear, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    y = b.result(x)
    if y.dtype not in CODES or op.precision not in (None, FLOAT32):
        raise Refused("it has a kernel only for codes of 8 or 16 bits, in the precision of float32")
    return b.each(f"quantize_{y.word}", y, x, *_spread(b, op, y, scale, zero))


@rule(ops.DequantizeLinear, dtypes=CODES | {INT32}, wish="as its result")
def dequantize(b: Builder, op: ops.DequantizeLinear, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    y = b.result(x)
    if y.dtype != FLOAT32:
        raise Refused("it has a kernel only for results of float32")
    return b.each(f"dequantize_{x.word}", y, x, *_spread(b, op, x, scale, zero))


def _spread(
    b: Builder, op: ops.QuantizeLinear | ops.DequantizeLinear, codes: Tensor, scale: Tensor, zero: Tensor | None
) -> list[Tensor]:
    """The scale and the zero point, so that they broadcast."""
    if op.block_size or scale.dtype != FLOAT32:
        raise Refused("it has no kernel for blocks, or for scales that are not float32")

    def spread(x: Tensor) -> Tensor:
        return x.viewed() if x.size == 1 else x.viewed(x.size, *[1] * (codes.rank - axis_of(op.axis, codes.rank) - 1))

    return [spread(scale).named("scale"), spread(zero or b.constant(np.zeros((), codes.dtype))).named("zero")]
