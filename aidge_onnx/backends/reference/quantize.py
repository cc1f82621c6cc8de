import ml_dtypes
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from aidge_onnx.backends.reference.cast import cast
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT8,
    INT32,
    NARROW_FLOATS,
    NARROW_INTEGERS,
    UINT8,
    Array,
    DType,
)
from aidge_onnx.ops.cast import Cast
from aidge_onnx.ops.quantize import DequantizeLinear, DynamicQuantizeLinear, QuantizeLinear


@register_forward(QuantizeLinear, "reference")
def quantize_linear(op: QuantizeLinear, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
    if zero_point is None:
        zero_point = np.zeros((), UINT8 if op.output_dtype is None else op.output_dtype)
    precision = scale.dtype if op.precision is None else op.precision
    if precision not in FLOATS:  # an integer or a power of two has no division of its own
        precision = FLOAT64 if precision == INT32 else FLOAT32
    steps = x.astype(precision, copy=False) / _spread(op, scale, x.shape).astype(precision)
    return requantize(steps, _spread(op, zero_point, x.shape), saturate=op.saturate)


@register_forward(DequantizeLinear, "reference")
def dequantize_linear(op: DequantizeLinear, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
    to = scale.dtype if op.output_dtype is None else op.output_dtype
    zero_point = None if zero_point is None else _spread(op, zero_point, x.shape)
    return dequantize(x, _spread(op, scale, x.shape), zero_point).astype(to, copy=False)


@register_forward(DynamicQuantizeLinear, "reference", [FLOAT32])
def dynamic_quantize_linear(op: DynamicQuantizeLinear, x: Array) -> tuple[Array, Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray(1 if high == low else (high - low) / 255, FLOAT32)
    zero_point = requantize(-low / scale, np.zeros((), UINT8))
    return requantize(x / scale, zero_point), scale, zero_point


def requantize(steps: Array, zero_point: Array, *, saturate: bool = True) -> Array:
    """Real numbers in units of the scale, as codes of the zero point's type. NaN gives the lowest integer."""
    to = zero_point.dtype
    steps = np.asarray(steps, FLOAT64 if steps.dtype == FLOAT64 else FLOAT32)
    if to in NARROW_FLOATS:
        return cast(Cast(to, saturate), np.asarray(steps + zero_point.astype(FLOAT32)))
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


def _spread(op: QuantizeLinear | DequantizeLinear, parameter: Array, shape: tuple[int, ...]) -> Array:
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
