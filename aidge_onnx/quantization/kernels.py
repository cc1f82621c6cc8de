"""The kernels of the integer layers: exact sums in int64, then one rounding and saturation."""

import math
from functools import reduce

import numpy as np

from aidge_onnx.backends.reference.convolution import convolve
from aidge_onnx.backends.reference.pooling import global_max_pool, max_pool
from aidge_onnx.backends.reference.ufuncs import aligned
from aidge_onnx.backends.reference.window import patches
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT64, INT8, INT16, INT64, Array
from aidge_onnx.ops.activation import LeakyReLU
from aidge_onnx.ops.arithmetic import Add
from aidge_onnx.ops.convolution import Conv, conv_window
from aidge_onnx.ops.matrix import Gemm
from aidge_onnx.ops.movement import Concat
from aidge_onnx.ops.pooling import AveragePool, GlobalMaxPool, MaxPool, average_counts, pool_window
from aidge_onnx.quantization import layers
from aidge_onnx.quantization.arithmetic import as_multiplier, divide, rescale, saturate, total
from aidge_onnx.quantization.layers import FixedPoint

_FIXED = INT8, INT16


def _for_products(x: Array) -> Array:
    """NumPy multiplies matrices quickly only in floats. float64 holds a sum of 2**23 products of int16 exactly."""
    return x.astype(FLOAT64)


def _biased(op: FixedPoint, products: Array, bias: Array | None) -> Array:
    terms = [(products.astype(INT64), op.exponents[0] + op.exponents[1])]
    return total(terms if bias is None else [*terms, (bias, op.exponents[2])], op.exponent)


@register_forward(layers.FixedPointConv, "reference", _FIXED)
def integer_conv(op: FixedPoint, x: Array, w: Array, bias: Array | None = None) -> Array:
    assert isinstance(op.inner, Conv)
    products = convolve(_for_products(x), _for_products(w), conv_window(op.inner, x.shape, w.shape), op.inner.group)
    return saturate(_biased(op, products, None if bias is None else bias.reshape(-1, *[1] * (x.ndim - 2))), x.dtype)


@register_forward(layers.FixedPointMatMul, "reference", _FIXED)
def integer_matmul(op: FixedPoint, a: Array, b: Array, bias: Array | None = None) -> Array:
    if isinstance(op.inner, Gemm):
        a, b = a.T if op.inner.transA else a, b.T if op.inner.transB else b
    return saturate(_biased(op, np.asarray(_for_products(a) @ _for_products(b)), bias), a.dtype)


@register_forward(layers.FixedPointAdd, "reference", _FIXED, inplace=True)
def integer_add(op: FixedPoint, a: Array, b: Array) -> Array:
    assert isinstance(op.inner, Add)
    return saturate(total([(a, op.exponents[0]), (aligned(op.inner, a, b), op.exponents[1])], op.exponent), a.dtype)


@register_forward(layers.FixedPointConcat, "reference", _FIXED)
def integer_concat(op: FixedPoint, *inputs: Array) -> Array:
    assert isinstance(op.inner, Concat)
    parts = [saturate(rescale(x, own, op.exponent), x.dtype) for x, own in zip(inputs, op.exponents, strict=True)]
    return np.concatenate(parts, op.inner.axis)


@register_forward(layers.FixedPointAveragePool, "reference", _FIXED)
def integer_average_pool(op: FixedPoint, x: Array) -> Array:
    spatial = tuple(range(2, x.ndim))
    if isinstance(op.inner, AveragePool):
        sums = patches(x, pool_window(op.inner, x.shape)).sum(spatial, INT64)
        counts = np.asarray(reduce(np.multiply.outer, average_counts(op.inner, x.shape)))
    else:
        sums, counts = x.sum(spatial, INT64, keepdims=True), np.array(math.prod(x.shape[2:]))
    finer = min(op.exponents[0], op.exponent)
    return saturate(divide(rescale(sums, op.exponents[0], finer), rescale(counts, op.exponent, finer)), x.dtype)


@register_forward(layers.FixedPointMaxPool, "reference", _FIXED)
def integer_max_pool(op: FixedPoint, x: Array) -> Array:
    return np.asarray(max_pool(op.inner, x) if isinstance(op.inner, MaxPool) else global_max_pool(GlobalMaxPool(), x))


@register_forward(layers.FixedPointReLU, "reference", _FIXED, inplace=True)
def integer_relu(op: FixedPoint, x: Array, *, out: Array | None = None) -> Array:
    return np.asarray(np.maximum(x, 0, out=out))


@register_forward(layers.FixedPointLeakyReLU, "reference", _FIXED, inplace=True)
def integer_leaky_relu(op: FixedPoint, x: Array) -> Array:
    assert isinstance(op.inner, LeakyReLU)
    (own,), (multiplier, shift) = op.exponents, as_multiplier(op.inner.negative_slope)
    negative = rescale(x.astype(INT64) * multiplier, own + shift, op.exponent)
    return saturate(np.where(x < 0, negative, rescale(x, own, op.exponent)), x.dtype)
