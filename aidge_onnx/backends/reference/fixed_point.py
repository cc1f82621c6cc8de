"""The kernels of the integer graph. Sums of products are exact, and the rest follows ONNX's formulas to the letter."""

from collections.abc import Callable

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.reference.convolution import convolve
from aidge_onnx.backends.reference.matrix import matmul
from aidge_onnx.backends.reference.operands import expect_broadcast, expect_shape
from aidge_onnx.backends.reference.quantize import centred
from aidge_onnx.backends.registry import FORWARD, REFERENCE, register_forward
from aidge_onnx.core.dtypes import FLOAT32, INT8, INT16, INT64, Array, DType
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops import fixed_point
from aidge_onnx.ops.convolution import conv_window
from aidge_onnx.ops.fixed_point import CODES, WIDEST_SHIFT, Encoding, FixedPoint, FixedPointProduct, QuantizedLeakyReLU

ROUNDING = "to nearest, ties to even"


@register_forward(QuantizedLeakyReLU, "reference", [INT8, INT16], inplace=True)
def quantized_leaky_relu(op: QuantizedLeakyReLU, x: Array) -> Array:
    product, shift, limits = x.astype(INT64) * op.alpha, min(abs(op.exponent), WIDEST_SHIFT), np.iinfo(x.dtype)
    scaled = product << shift if op.exponent > 0 else product >> shift
    return np.where(x < 0, np.clip(scaled, limits.min, limits.max).astype(x.dtype), x)


def encode(x: Array, encoding: Encoding, limits: tuple[int, int] | None = None) -> Array:
    """As QuantizeLinear, in the precision of `x`."""
    with np.errstate(all="ignore"):
        return _rounded(x / encoding.scale_and_zero(x.ndim)[0], encoding, limits or encoding.limits)


def decode(codes: Array, encoding: Encoding, precision: DType = FLOAT32) -> Array:
    scale, zero = encoding.scale_and_zero(codes.ndim)
    return np.asarray(centred(codes, zero, precision) * scale)


def _rounded(steps: Array, encoding: Encoding, limits: tuple[int, int]) -> Array:
    """NaN gives the least code."""
    codes = np.rint(steps) + encoding.scale_and_zero(steps.ndim)[1]
    return np.asarray(np.fmin(np.fmax(codes, limits[0]), limits[1]), encoding.dtype)


def clamp_for(bounds: tuple[float, float], encoding: Encoding) -> tuple[int, int]:
    """Rounding keeps the order, so clamping codes to these is the same as clipping numbers to `bounds`."""
    low, high = encode(np.array(bounds, FLOAT32), encoding).tolist()
    return low, high


def tabulate(function: Callable[[Array], Array], source: Encoding, result: Encoding) -> Array:
    low, high = source.limits
    return encode(function(decode(np.arange(low, high + 1), source)), result)


def in_float(op: Operator, x: Array, *others: Array | None) -> Array:
    """What the reference kernel of a float operator gives."""
    kernel = FORWARD.own(op, REFERENCE, (x.dtype, x.dtype))
    assert kernel is not None
    with np.errstate(all="ignore"):
        return np.asarray(kernel.function(op, x, *others))


def _factors(op: FixedPoint, *inputs: Array) -> list[Array]:
    """NumPy multiplies matrices quickly only in floats. float64 holds a sum of 2**21 products of codes exactly."""
    return [centred(x, op.encoding(i).scale_and_zero(x.ndim)[1]) for i, x in enumerate(inputs)]


def _scaled(op: FixedPointProduct, sums: Array, bias: Array | None, axes_after_channels: int) -> Array:
    def by_channel(x: Array) -> Array:
        return x.reshape(()) if x.size == 1 else x.reshape(*x.shape, *[1] * axes_after_channels)

    if bias is not None and op.bias_is_in_sums:
        sums = sums + by_channel(bias)
    elif bias is not None:
        real = decode(bias, op.encoding(2), op.precision) if op.encodings[2] else bias
        sums = sums + by_channel(real.astype(sums.dtype) / op.sum_scales)
    steps = sums.astype(op.precision) * by_channel(op.multipliers)
    return steps.astype(FLOAT32) if op.result == fixed_point.REALS else _rounded(steps, op.result, op.limits)


@register_forward(fixed_point.FixedPointConv, "reference", CODES)
def integer_conv(op: FixedPointProduct, x: Array, w: Array, bias: Array | None = None) -> Array:
    assert isinstance(op.inner, ops.Conv)
    expect_shape("bias", bias, w.shape[:1])
    x, w = _factors(op, x, w)
    return _scaled(op, convolve(x, w, conv_window(op.inner, x.shape, w.shape), op.inner.group), bias, x.ndim - 2)


@register_forward(fixed_point.FixedPointMatMul, "reference", CODES)
def integer_matmul(op: FixedPointProduct, a: Array, b: Array, bias: Array | None = None) -> Array:
    a, b = _factors(op, a, b)
    if isinstance(op.inner, ops.Gemm):
        a, b = a.T if op.inner.transA else a, b.T if op.inner.transB else b
    sums = matmul(ops.MatMul(), a, b)
    if bias is not None:
        expect_broadcast("C", bias, sums.shape)
    return _scaled(op, sums, bias, 0)


@register_forward(fixed_point.FixedPointTable, "reference", CODES, inplace=True)
def integer_table(op: fixed_point.FixedPointTable, x: Array) -> Array:
    assert op.table is not None
    return np.asarray(np.clip(op.table, *op.limits)[x.astype(np.intp) - op.encoding(0).limits[0]])


@register_forward(fixed_point.FixedPointRescale, "reference", CODES, inplace=True)
def integer_rescale(op: FixedPoint, x: Array, *bounds: Array | None) -> Array:
    if op.encoding(0) == op.result:
        return np.asarray(np.clip(x, *op.limits))
    return encode(decode(x, op.encoding(0), op.precision), op.result, op.limits)


@register_forward(fixed_point.FixedPointBinary, "reference", CODES, inplace=True)
@register_forward(fixed_point.FixedPointLeakyReLU, "reference", CODES, inplace=True)
@register_forward(fixed_point.FixedPointSoftmax, "reference", CODES, inplace=True)
@register_forward(fixed_point.FixedPointConcat, "reference", CODES)
@register_forward(fixed_point.FixedPointMean, "reference", CODES)
@register_forward(fixed_point.FixedPointMaxPool, "reference", CODES)
@register_forward(fixed_point.FixedPointPad, "reference", CODES)
@register_forward(fixed_point.FixedPointResize, "reference", CODES)
def integer_formula(op: FixedPoint, x: Array, *others: Array | None) -> Array:
    pairs = zip(others, op.encodings[1:], strict=False)
    reals = [
        decode(other, encoding, op.precision) if encoding and other is not None else other for other, encoding in pairs
    ]
    return encode(in_float(op.inner, decode(x, op.encoding(0), op.precision), *reals), op.result, op.limits)
