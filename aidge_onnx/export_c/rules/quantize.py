import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT32, INT8, INT32, UINT8
from aidge_onnx.export_c.builder import Builder, rule
from aidge_onnx.export_c.calls import Out, Struct
from aidge_onnx.export_c.rules.convolution import filters_of
from aidge_onnx.export_c.rules.matrix import Factors
from aidge_onnx.export_c.rules.reduction import reduce
from aidge_onnx.export_c.rules.window import images, window_fields
from aidge_onnx.export_c.syntax import Refused
from aidge_onnx.export_c.tensors import Tensor
from aidge_onnx.ops.axes import axis_of
from aidge_onnx.ops.convolution import conv_window
from aidge_onnx.ops.fixed_point import CODES

_BYTES = frozenset({INT8, UINT8})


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
        if x.size == 1:
            return x.viewed()
        size, *later = codes.shape[axis_of(op.axis, codes.rank) :]
        if x.shape != (size,):
            raise ValueError(f"the scale and the zero point must be scalars or of shape [{size}], not {list(x.shape)}")
        return x.viewed(size, *[1] * len(later))

    return [spread(scale).named("scale"), spread(zero or b.constant(np.zeros((), codes.dtype))).named("zero")]


@rule(ops.DynamicQuantizeLinear, wish="as its result")
def dynamic_quantize(b: Builder, op: ops.DynamicQuantizeLinear, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = (b.apply(end, reduce(b, end, "same", x, range(x.rank)).viewed(), 0) for end in ("min", "max"))
    scale = b.apply("dynamicscale", low, high)
    zero = b.each("quantize_u8", Tensor.new(UINT8, ()), b.apply("neg", low), scale, b.constant(0, "zero", UINT8))
    return b.each("quantize_u8", b.result(x), x, scale, zero), scale, zero


@rule(ops.MatMulInteger, dtypes=_BYTES)
def matmul_integer(
    b: Builder, op: ops.MatMulInteger, a: Tensor, w: Tensor, a_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    factors, y, zeros = Factors.of(b, op, a, w), b.result(), _zero_points(b, w, w_zero)
    operands = factors.a, _one_zero_point(b, a, a_zero), factors.w, zeros
    b.call(f"matmul_sums_{a.word}_{w.word}", *factors.walks(y, zeros), *operands, Out(y))
    return y


@rule(ops.ConvInteger, dtypes=_BYTES, wish="channels last")
def conv_integer(
    b: Builder, op: ops.ConvInteger, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    window, (x, y) = conv_window(op, x.shape, w.shape), images(b, x)
    zeros = b.packed(_zero_points(b, w, w_zero).broadcast(w.shape[:1]), role="zeros")
    operands = b.packed(filters_of(w), role="weights"), zeros, x, _one_zero_point(b, x, x_zero)
    b.call(
        f"conv_sums_{x.word}_{w.word}",
        Struct("window", window_fields(window, x, y), "window"),
        op.group,
        *operands,
        Out(y),
    )
    b.count(y.size * (w.size // w.shape[0]))
    return y


def _zero_points(b: Builder, x: Tensor, zero: Tensor | None) -> Tensor:
    return b.constant(0, "zero", x.dtype) if zero is None else zero.viewed() if zero.size == 1 else zero


def _one_zero_point(b: Builder, x: Tensor, zero: Tensor | None) -> Tensor:
    if zero and zero.size != 1:
        raise Refused("its first input has more than one zero point")
    return _zero_points(b, x, zero)
