"""Quantized operators. Their sums are exact: in float32 where the weights keep them below 2**24, else in int32."""

from __future__ import annotations

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined, constant
from aidge_onnx.backends.cpu.loops.reducing import MAXIMUM, MINIMUM
from aidge_onnx.backends.cpu.loops.tensor import Tensor, apply, filled
from aidge_onnx.backends.cpu.loops.weights import recipe_step
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.casts import whole_to_integer
from aidge_onnx.backends.cpu.native.code import Reg, where
from aidge_onnx.backends.cpu.rulebook import rule
from aidge_onnx.backends.cpu.rules.convolution import convolve
from aidge_onnx.backends.cpu.rules.matrix import product
from aidge_onnx.backends.cpu.rules.normalization import per_channel
from aidge_onnx.backends.cpu.rules.reduction import reduced
from aidge_onnx.core.dtypes import FLOAT32, INT8, INT16, INT32, INT64, INTEGERS, UINT8, Array, DType
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops.axes import axis_of
from aidge_onnx.ops.convolution import Convolution, conv_window

_BYTES = frozenset({INT8, UINT8})
_CODES = frozenset(dtype for dtype in INTEGERS if dtype.itemsize <= 2)


def _spread(b: Builder, parameter: Tensor | None, x: Tensor | None = None, axis: int = 0) -> Tensor:
    """A scale or a zero point in float32: one number, or one for each index of `axis` of `x`."""
    if parameter is None:
        return filled(0, FLOAT32)
    if parameter.size == 1 and parameter.rank <= 1:
        shape: tuple[int, ...] = ()
    elif x and parameter.shape == (x.shape[axis := axis_of(axis, x.rank)],):
        shape = parameter.size, *[1] * (x.rank - axis - 1)
    else:
        raise Declined
    if parameter.weights:
        return Tensor.of(constant(parameter).astype(FLOAT32).reshape(shape))
    return b.stored(b.stored(parameter).cast(FLOAT32)).reshaped(*shape)


def _requantized(b: Builder, steps: Tensor, zero: Tensor, to: DType) -> Tensor:
    if to not in _CODES or not b.target.rounds:
        raise Declined
    limits = np.iinfo(to)

    def code(steps: Reg, zero: Reg) -> Reg:
        whole = m.rint(steps) + zero
        return whole_to_integer(m.at_most(where(whole > limits.min, whole, limits.min), limits.max), to)

    return apply(code, steps, zero, dtype=to)


@rule(ops.QuantizeLinear, dtypes=frozenset({FLOAT32}), elementwise=True)
def quantize(b: Builder, op: ops.QuantizeLinear, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    if op.block_size or (scale.dtype if op.precision is None else op.precision) != FLOAT32:
        raise Declined
    return _requantized(b, x / _spread(b, scale, x, op.axis), _spread(b, zero, x, op.axis), b.result.dtype)


@rule(ops.DequantizeLinear, dtypes=_CODES, elementwise=True)
def dequantize(b: Builder, op: ops.DequantizeLinear, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    if op.block_size:
        raise Declined
    return (x.cast(FLOAT32) - _spread(b, zero, x, op.axis)) * _spread(b, scale, x, op.axis)


@rule(ops.DynamicQuantizeLinear, dtypes=frozenset({FLOAT32}))
def dynamic_quantize(b: Builder, op: ops.DynamicQuantizeLinear, x: Tensor) -> tuple[Tensor, ...]:
    x = b.stored(x)
    low = b.stored(apply(lambda low: m.at_most(low, 0), reduced(b, MINIMUM, x, range(x.rank), False)))
    high = apply(lambda high: m.at_least(high, 0), reduced(b, MAXIMUM, x, range(x.rank), False))
    scale = b.stored(apply(lambda high, low: where(high.equals(low), 1, (high - low) / 255), high, low))
    zero = b.stored(_requantized(b, low / scale * -1, filled(0, FLOAT32), UINT8))
    return _requantized(b, x / scale, zero.cast(FLOAT32), UINT8), scale, zero


@recipe_step
def _centred(codes: Array, zeros: tuple[float, ...], axis: int, dtype: DType) -> Array:
    return np.asarray(codes.astype(dtype) - np.array(zeros, dtype).reshape(-1, *[1] * (codes.ndim - axis - 1)))


def _factors(
    b: Builder, x: Tensor, x_zero: Tensor | None, w: Tensor, w_zero: Tensor | None, axis: int
) -> tuple[Tensor, Tensor]:
    """Both without their zero points. Each index of `axis` of `w` makes sums of its own."""
    zeros, dtype = _spread(b, w_zero, w, axis), INT32
    if w.weights and zeros.weights and w.dtype in _BYTES:
        recipe = tuple(constant(zeros).ravel().tolist()), axis
        magnitudes = np.abs(_centred(constant(w), *recipe, INT16))
        if 255 * magnitudes.sum(tuple(i for i in range(w.rank) if i != axis), INT64).max() <= 2**24:
            dtype = FLOAT32
        w = Tensor.of(w.weights.then(_centred, *recipe, dtype, shape=w.shape, dtype=dtype))
    else:
        w = b.stored(w.cast(dtype) - zeros.cast(dtype))
    return x.cast(dtype) - _spread(b, x_zero).cast(dtype), w


@rule(ops.MatMulInteger, dtypes=_BYTES)
def matmul_integer(
    b: Builder, op: Operator, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    if w.rank < 2:
        raise Declined
    return _as_int32(product(b, *_factors(b, x, x_zero, w, w_zero, w.rank - 1)))


@rule(ops.ConvInteger, dtypes=_BYTES)
def conv_integer(
    b: Builder, op: Convolution, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    window = conv_window(op, x.shape, w.shape)
    return _as_int32(convolve(b, *_factors(b, x, x_zero, w, w_zero, 0), window, op.group))


def _as_int32(sums: Tensor) -> Tensor:
    return sums if sums.dtype == INT32 else apply(lambda x: whole_to_integer(x, INT32), sums, dtype=INT32)


def _rescaled(
    b: Builder, sums: Tensor, x_scale: Tensor, w_scale: Tensor, axis: int, y_scale: Tensor, y_zero: Tensor
) -> Tensor:
    scale = b.stored(_spread(b, x_scale) * _spread(b, w_scale, sums, axis) / _spread(b, y_scale))
    return _requantized(b, sums.cast(FLOAT32) * scale, _spread(b, y_zero), y_zero.dtype)


@rule(ops.QLinearMatMul, dtypes=_BYTES)
def qlinear_matmul(b: Builder, op: ops.QLinearMatMul, *inputs: Tensor) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = inputs
    return _rescaled(b, matmul_integer(b, op, x, w, x_zero, w_zero), x_scale, w_scale, -1, y_scale, y_zero)


@rule(ops.QLinearConv, dtypes=_BYTES)
def qlinear_conv(b: Builder, op: ops.QLinearConv, *inputs: Tensor) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = inputs
    if any(bias) and bias[0].dtype != INT32:
        raise Declined
    sums = conv_integer(b, op, x, w, x_zero, w_zero)
    sums = sums + per_channel(b, sums, bias[0]) if any(bias) else sums
    return _rescaled(b, sums, x_scale, w_scale, 1, y_scale, y_zero)
