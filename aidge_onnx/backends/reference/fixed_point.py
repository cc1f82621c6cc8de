"""Fixed-point arithmetic and kernels: exact sums in int64, then one rounding and saturation.

All but QuantizedLeakyReLU round to nearest with ties to even, as QuantizeLinear does.
"""

import math

import numpy as np

from aidge_onnx.backends.reference.convolution import convolve
from aidge_onnx.backends.reference.elementwise import aligned
from aidge_onnx.backends.reference.pooling import global_max_pool, max_pool
from aidge_onnx.backends.reference.window import patches
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT64, INT8, INT16, INT64, Array, DType
from aidge_onnx.ops import fixed_point
from aidge_onnx.ops.convolution import Conv, conv_window
from aidge_onnx.ops.elementwise import Add, LeakyReLU
from aidge_onnx.ops.fixed_point import WIDEST_SHIFT, FixedPoint, QuantizedLeakyReLU
from aidge_onnx.ops.matrix import Gemm
from aidge_onnx.ops.movement import Concat
from aidge_onnx.ops.pooling import AveragePool, GlobalMaxPool, MaxPool, average_counts, pool_window

ROUNDING = "to nearest, ties to even"
_BITS = 61
"""What is left of int64 after a sign, and room to add and to round."""
_FRACTION_BITS = 32
_SLOPE_BITS = 15
_FIXED = INT8, INT16


@register_forward(QuantizedLeakyReLU, "reference", [INT8, INT16], inplace=True)
def quantized_leaky_relu(op: QuantizedLeakyReLU, x: Array) -> Array:
    product, shift, limits = x.astype(INT64) * op.alpha, min(abs(op.exponent), WIDEST_SHIFT), np.iinfo(x.dtype)
    scaled = product << shift if op.exponent > 0 else product >> shift
    return np.where(x < 0, np.clip(scaled, limits.min, limits.max).astype(x.dtype), x)


def to_fixed(x: Array, exponent: int, dtype: DType) -> Array:
    return saturate(np.rint(np.ldexp(x.astype(FLOAT64), -exponent)), dtype)


def to_float(x: Array, exponent: int) -> Array:
    return np.asarray(np.ldexp(x.astype(FLOAT64), exponent))


def saturate(x: Array, dtype: DType) -> Array:
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(x, limits.min, limits.max), dtype)


def divide(x: Array, divisor: Array | int) -> Array:
    """By a positive divisor."""
    quotient, remainder = np.divmod(x, divisor)
    return np.asarray(quotient + (2 * remainder + (quotient & 1) > divisor))


def rescale(x: Array, old: int, new: int) -> Array:
    """From one exponent to another, as int64. What would overflow that stays too large for any tensor."""
    x, shift = x.astype(INT64, copy=False), min(abs(old - new), _BITS)
    if old >= new:
        return np.asarray(np.clip(x, -(1 << _BITS - shift), 1 << _BITS - shift) << shift)
    return np.asarray((x + ((1 << shift - 1) - 1) + ((x >> shift) & 1)) >> shift)


def total(terms: list[tuple[Array, int]], exponent: int) -> Array:
    """The sum of tensors with their exponents, rounded once, to `exponent`."""
    common = max(min(own for _, own in terms), exponent - _FRACTION_BITS)
    return rescale(np.asarray(sum(rescale(x, own, common) for x, own in terms)), common, exponent)


def as_multiplier(slope: float) -> tuple[int, int]:
    """A multiplier and an exponent that come nearest to a slope."""
    mantissa, exponent = math.frexp(slope)
    return round(math.ldexp(mantissa, _SLOPE_BITS)), exponent - _SLOPE_BITS


def _for_products(x: Array) -> Array:
    """NumPy multiplies matrices quickly only in floats. float64 holds a sum of 2**23 products of int16 exactly."""
    return x.astype(FLOAT64)


def _biased(op: FixedPoint, products: Array, bias: Array | None) -> Array:
    terms = [(products.astype(INT64), op.exponents[0] + op.exponents[1])]
    return total(terms if bias is None else [*terms, (bias, op.exponents[2])], op.exponent)


@register_forward(fixed_point.FixedPointConv, "reference", _FIXED)
def integer_conv(op: FixedPoint, x: Array, w: Array, bias: Array | None = None) -> Array:
    assert isinstance(op.inner, Conv)
    products = convolve(_for_products(x), _for_products(w), conv_window(op.inner, x.shape, w.shape), op.inner.group)
    return saturate(_biased(op, products, None if bias is None else bias.reshape(-1, *[1] * (x.ndim - 2))), x.dtype)


@register_forward(fixed_point.FixedPointMatMul, "reference", _FIXED)
def integer_matmul(op: FixedPoint, a: Array, b: Array, bias: Array | None = None) -> Array:
    if isinstance(op.inner, Gemm):
        a, b = a.T if op.inner.transA else a, b.T if op.inner.transB else b
    return saturate(_biased(op, np.asarray(_for_products(a) @ _for_products(b)), bias), a.dtype)


@register_forward(fixed_point.FixedPointAdd, "reference", _FIXED, inplace=True)
def integer_add(op: FixedPoint, a: Array, b: Array) -> Array:
    assert isinstance(op.inner, Add)
    return saturate(total([(a, op.exponents[0]), (aligned(op.inner, a, b), op.exponents[1])], op.exponent), a.dtype)


@register_forward(fixed_point.FixedPointConcat, "reference", _FIXED)
def integer_concat(op: FixedPoint, *inputs: Array) -> Array:
    assert isinstance(op.inner, Concat)
    parts = [saturate(rescale(x, own, op.exponent), x.dtype) for x, own in zip(inputs, op.exponents, strict=True)]
    return np.concatenate(parts, op.inner.axis)


@register_forward(fixed_point.FixedPointAveragePool, "reference", _FIXED)
def integer_average_pool(op: FixedPoint, x: Array) -> Array:
    spatial = tuple(range(2, x.ndim))
    if isinstance(op.inner, AveragePool):
        sums = patches(x, pool_window(op.inner, x.shape)).sum(spatial, INT64)
        counts = average_counts(op.inner, x.shape)
    else:
        sums, counts = x.sum(spatial, INT64, keepdims=True), np.array(math.prod(x.shape[2:]))
    finer = min(op.exponents[0], op.exponent)
    return saturate(divide(rescale(sums, op.exponents[0], finer), rescale(counts, op.exponent, finer)), x.dtype)


@register_forward(fixed_point.FixedPointMaxPool, "reference", _FIXED)
def integer_max_pool(op: FixedPoint, x: Array) -> Array:
    return np.asarray(max_pool(op.inner, x) if isinstance(op.inner, MaxPool) else global_max_pool(GlobalMaxPool(), x))


@register_forward(fixed_point.FixedPointReLU, "reference", _FIXED, inplace=True)
def integer_relu(op: FixedPoint, x: Array, *, out: Array | None = None) -> Array:
    return np.asarray(np.maximum(x, 0, out=out))


@register_forward(fixed_point.FixedPointLeakyReLU, "reference", _FIXED, inplace=True)
def integer_leaky_relu(op: FixedPoint, x: Array) -> Array:
    assert isinstance(op.inner, LeakyReLU)
    (own,), (multiplier, shift) = op.exponents, as_multiplier(op.inner.negative_slope)
    negative = rescale(x.astype(INT64) * multiplier, own + shift, op.exponent)
    return saturate(np.where(x < 0, negative, rescale(x, own, op.exponent)), x.dtype)
