"""Sums of codes are computed in float64, where they are exact, since NumPy has no fast product of integers."""

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from aidge_onnx import ops
from aidge_onnx.backends.reference.cast import cast
from aidge_onnx.backends.reference.convolution import add_bias, convolve
from aidge_onnx.backends.reference.matrix import matmul
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import (
    FLOAT8S,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT8,
    INT32,
    INT64,
    NARROW_FLOATS,
    NARROW_INTEGERS,
    UINT8,
    Array,
    DType,
)
from aidge_onnx.ops.convolution import Convolution, conv_window

_BYTES = frozenset({INT8, UINT8})


@register_forward(ops.QuantizeLinear, "reference")
def quantize_linear(op: ops.QuantizeLinear, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
    if zero_point is None:
        zero_point = np.zeros((), UINT8 if op.output_dtype is None else op.output_dtype)
    precision = scale.dtype if op.precision is None else op.precision
    if precision not in FLOATS:  # an integer or a power of two has no division of its own
        precision = FLOAT64 if precision == INT32 else FLOAT32
    steps = x.astype(precision, copy=False) / _spread(op, scale, x.shape).astype(precision)
    return requantize(steps, _spread(op, zero_point, x.shape), saturate=op.saturate)


@register_forward(ops.DequantizeLinear, "reference")
def dequantize_linear(op: ops.DequantizeLinear, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
    to = scale.dtype if op.output_dtype is None else op.output_dtype
    zero_point = None if zero_point is None else _spread(op, zero_point, x.shape)
    return dequantize(x, _spread(op, scale, x.shape), zero_point).astype(to, copy=False)


@register_forward(ops.DynamicQuantizeLinear, "reference", [FLOAT32])
def dynamic_quantize_linear(op: ops.DynamicQuantizeLinear, x: Array) -> tuple[Array, Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray(1 if high == low else (high - low) / 255, FLOAT32)
    zero_point = requantize(-low / scale, np.zeros((), UINT8))
    return requantize(x / scale, zero_point), scale, zero_point


def requantize(steps: Array, zero_point: Array, *, saturate: bool = True) -> Array:
    """Real numbers in units of the scale, as codes of the zero point's type. NaN gives the lowest integer."""
    to = zero_point.dtype
    steps = np.asarray(steps, FLOAT64 if steps.dtype == FLOAT64 else FLOAT32)
    if to in NARROW_FLOATS:
        return cast(ops.Cast(to, saturate), np.asarray(steps + zero_point.astype(FLOAT32)))
    limits = ml_dtypes.iinfo(to)
    codes = np.fmin(np.fmax(np.rint(steps) + zero_point.astype(FLOAT32), limits.min), limits.max)
    return np.asarray(codes.astype(INT8) if to in NARROW_INTEGERS else codes).astype(to)


def dequantize(x: Array, scale: Array, zero_point: Array | None) -> Array:
    """In float32."""
    steps = centred(x, zero_point, FLOAT64 if x.dtype == INT32 else FLOAT32)
    return np.asarray(steps.astype(FLOAT32, copy=False) * scale.astype(FLOAT32))


def centred(x: Array, zero_point: Array | None, dtype: DType = FLOAT64) -> Array:
    """x - zero_point. In float64 every sum of products of such codes is exact, and BLAS can compute it."""
    return np.asarray(x.astype(dtype) if zero_point is None else x.astype(dtype) - zero_point.astype(dtype))


def _spread(op: ops.QuantizeLinear | ops.DequantizeLinear, parameter: Array, shape: tuple[int, ...]) -> Array:
    """A scale or a zero point, so that it broadcasts to `shape`."""
    if parameter.size == 1 and parameter.ndim <= 1:
        return parameter.reshape(())
    axis = normalize_axis_index(op.axis, len(shape))
    size = shape[axis]
    expected = (*shape[:axis], -(-size // op.block_size), *shape[axis + 1 :]) if op.block_size else (size,)
    if parameter.shape != expected:
        raise ValueError(
            f"the scale and the zero point must be scalars or of shape {list(expected)}, not {list(parameter.shape)}"
        )
    if op.block_size:
        return parameter.take(np.arange(size) // op.block_size, axis)
    return parameter.reshape(size, *[1] * (len(shape) - axis - 1))


@register_forward(ops.MatMulInteger, "reference", _BYTES)
def matmul_integer(
    op: ops.MatMulInteger, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    return _product(a, b, a_zero, b_zero).astype(INT64).astype(INT32)


@register_forward(ops.QLinearMatMul, "reference", _BYTES | FLOAT8S)
def qlinear_matmul(
    op: ops.QLinearMatMul,
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
) -> Array:
    scale = _by_row(a_scale, a).astype(FLOAT32) * _by_column(b_scale, b).astype(FLOAT32)
    return _rescaled(_product(a, b, a_zero, b_zero), scale, y_scale, y_zero)


def _product(a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
    a = centred(a, None if a_zero is None else _by_row(a_zero, a))
    return matmul(ops.MatMul(), a, centred(b, None if b_zero is None else _by_column(b_zero, b)))


def _by_row(parameter: Array, a: Array) -> Array:
    return _one_or(parameter[:, None] if parameter.ndim == 1 else parameter, (*a.shape[:-1], 1))


def _by_column(parameter: Array, b: Array) -> Array:
    return _one_or(parameter, (*b.shape[:-2], 1, b.shape[-1]))


def _one_or(parameter: Array, shape: tuple[int, ...]) -> Array:
    """A scale or a zero point, which is one number or has the last axes of `shape`."""
    if parameter.size != 1 and parameter.shape != shape[len(shape) - parameter.ndim :]:
        expected = f"be one number or of shape {list(shape)}" if shape else "be one number"
        raise ValueError(f"a scale or a zero point has the shape {list(parameter.shape)}, but must {expected}")
    return parameter.reshape(()) if parameter.size == 1 else parameter


def _rescaled(sums: Array, scale: Array, y_scale: Array, y_zero: Array) -> Array:
    return requantize(sums.astype(FLOAT32) * (scale / _one_or(y_scale, ()).astype(FLOAT32)), _one_or(y_zero, ()))


@register_forward(ops.ConvInteger, "reference", _BYTES)
def conv_integer(
    op: ops.ConvInteger, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None
) -> Array:
    return _convolution(op, x, w, x_zero, w_zero).astype(INT64).astype(INT32)


@register_forward(ops.QLinearConv, "reference", _BYTES)
def qlinear_conv(
    op: ops.QLinearConv,
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
) -> Array:
    sums = add_bias(_convolution(op, x, w, x_zero, w_zero), bias)
    return _rescaled(sums, _one_or(x_scale, ()) * _by_filter(w_scale, w, w.ndim - 2), y_scale, y_zero)


def _convolution(op: Convolution, x: Array, w: Array, x_zero: Array | None, w_zero: Array | None) -> Array:
    x = centred(x, None if x_zero is None else _one_or(x_zero, ()))
    w = centred(w, None if w_zero is None else _by_filter(w_zero, w, w.ndim - 1))
    return convolve(x, w, conv_window(op, x.shape, w.shape), op.group)


def _by_filter(parameter: Array, w: Array, axes_after: int) -> Array:
    return _one_or(parameter, w.shape[:1]).reshape(-1, *[1] * axes_after)
