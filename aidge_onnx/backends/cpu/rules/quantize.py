"""The quantized operators as ONNX has them, whose scales and zero points may be data."""

from __future__ import annotations

import math
from functools import partial
from operator import mul, truediv

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined, constant
from aidge_onnx.backends.cpu.loops.reducing import MAXIMUM
from aidge_onnx.backends.cpu.loops.tensor import Tensor, apply, filled
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.casts import cast
from aidge_onnx.backends.cpu.native.code import Reg, where
from aidge_onnx.backends.cpu.native.peaks import SIGN
from aidge_onnx.backends.cpu.rulebook import rule
from aidge_onnx.backends.cpu.rules.integer_sums import fits_int32, integer_convolution, integer_product
from aidge_onnx.backends.cpu.rules.normalization import per_channel
from aidge_onnx.backends.cpu.rules.reduction import reduced
from aidge_onnx.backends.cpu.rules.words import Factor, folded
from aidge_onnx.core.dtypes import FLOAT32, INT8, INT32, INT64, UINT8, DType
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops.axes import axis_of
from aidge_onnx.ops.convolution import Convolution, conv_window
from aidge_onnx.ops.fixed_point import CODES

BYTES = frozenset({INT8, UINT8})


def _spread(
    b: Builder, parameter: Tensor | None, x: Tensor | None = None, axis: int = 0, dtype: DType = FLOAT32
) -> Tensor:
    """A scale or a zero point: one number, or one for each index of `axis` of `x`."""
    if parameter is None:
        return filled(0, dtype)
    if parameter.size == 1 and parameter.rank <= 1:
        shape: tuple[int, ...] = ()
    elif x and parameter.shape == (x.shape[axis := axis_of(axis, x.rank)],):
        shape = parameter.size, *[1] * (x.rank - axis - 1)
    else:
        raise Declined
    if parameter.weights:
        return Tensor.of(constant(parameter).astype(dtype).reshape(shape))
    return b.stored(b.stored(parameter).cast(dtype)).reshaped(*shape)


def rounded(steps: Tensor, zero: Tensor, to: DType, limits: tuple[int, int] | None = None) -> Tensor:
    """The codes of numbers that are in units of the scale, with ties to even. NaN gives the least."""
    if to not in CODES:
        raise Declined
    low, high = (filled(limit, steps.dtype) for limit in limits or (np.iinfo(to).min, np.iinfo(to).max))
    real_zero = Tensor.of(constant(zero).astype(steps.dtype)) if zero.weights else zero.cast(steps.dtype)
    low, high = (folded(lambda limit, zero: limit - zero, limit, real_zero) for limit in (low, high))

    def code(steps: Reg, low: Reg, high: Reg, zero: Reg) -> Reg:
        inside = where((raised := where(steps > low, steps, low)) < high, raised, high)
        shifted = inside + 1.5 * 2.0 ** np.finfo(steps.dtype).nmant  # its last bits are now the whole number
        return cast(cast(shifted.convert("bitcast", INT32 if steps.dtype == FLOAT32 else INT64), INT32) + zero, to)

    return apply(code, steps, low, high, zero, dtype=to)


@rule(ops.QuantizeLinear, dtypes=frozenset({FLOAT32}), elementwise=True)
def quantize(b: Builder, op: ops.QuantizeLinear, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    if op.block_size or (scale.dtype if op.precision is None else op.precision) != FLOAT32:
        raise Declined
    if b.result.dtype not in CODES:
        raise Declined
    return rounded(x / _spread(b, scale, x, op.axis), _spread(b, zero, x, op.axis, INT32), b.result.dtype)


@rule(ops.DequantizeLinear, dtypes=CODES, elementwise=True)
def dequantize(b: Builder, op: ops.DequantizeLinear, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    if op.block_size:
        raise Declined
    return (x.cast(FLOAT32) - _spread(b, zero, x, op.axis)) * _spread(b, scale, x, op.axis)


def dynamically_quantized(b: Builder, x: Tensor, peaks: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """The codes that just cover the range of `x` and 0, their scale and their zero point."""
    peaks = peaks or b.stored(_peaks(b, b.stored(x)))
    high, depth = (apply(_reach, peaks.at(0, side), dtype=FLOAT32) for side in (0, 1))
    found = apply(lambda span: where(span.equals(0), 1, span / 255), high + depth)
    x, scale, zero = b.stored(x), b.scratch((), FLOAT32), b.scratch((), UINT8)
    b.store([(scale, found), (zero, rounded(depth / found, filled(0, INT32), UINT8))])
    return rounded(x / scale, zero.cast(INT32), UINT8), scale, zero


def _peaks(b: Builder, x: Tensor) -> Tensor:
    signs = Tensor.of(np.array([0, SIGN], INT32)).reshaped(2, *[1] * x.rank)
    bits = apply(lambda sign, x: x.convert("bitcast", INT32) ^ sign, signs, x)
    return reduced(b, MAXIMUM, bits, range(1, bits.rank), False)


def _reach(bits: Reg) -> Reg:
    return m.at_least(bits, 0).convert("bitcast", FLOAT32)


@rule(ops.DynamicQuantizeLinear, dtypes=frozenset({FLOAT32}))
def dynamic_quantize(b: Builder, op: ops.DynamicQuantizeLinear, x: Tensor) -> tuple[Tensor, ...]:
    return dynamically_quantized(b, x, b.searched(next(b.node.reads()), partial(_peaks, b)))


def _factors(
    b: Builder, x: Tensor, x_zero: Tensor | None, w: Tensor, w_zero: Tensor | None, axis: int
) -> tuple[Factor, Factor]:
    """Each index of `axis` of `w` makes sums of its own."""
    if w.dtype not in BYTES or w.rank < 2:
        raise Declined
    return Factor(x, _spread(b, x_zero, dtype=INT32)), Factor(w, _spread(b, w_zero, w, axis, INT32))


@rule(ops.MatMulInteger, dtypes=BYTES)
def matmul_integer(
    b: Builder, op: Operator, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    return integer_product(b, *_factors(b, x, x_zero, w, w_zero, -1))


@rule(ops.ConvInteger, dtypes=BYTES)
def conv_integer(
    b: Builder, op: Convolution, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    window = conv_window(op, x.shape, w.shape)
    return integer_convolution(b, *_factors(b, x, x_zero, w, w_zero, 0), window, op.group)


def _rescaled(
    b: Builder, sums: Tensor, x_scale: Tensor, w_scale: Tensor, axis: int, y_scale: Tensor, y_zero: Tensor
) -> Tensor:
    scale = folded(truediv, folded(mul, _spread(b, x_scale), _spread(b, w_scale, sums, axis)), _spread(b, y_scale))
    return rounded(sums.cast(FLOAT32) * b.stored(scale), _spread(b, y_zero, dtype=INT32), y_zero.dtype)


@rule(ops.QLinearMatMul, dtypes=BYTES)
def qlinear_matmul(b: Builder, op: ops.QLinearMatMul, *inputs: Tensor) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = inputs
    if not (x.rank and fits_int32(x.shape[-1])):
        raise Declined
    return _rescaled(b, matmul_integer(b, op, x, w, x_zero, w_zero), x_scale, w_scale, -1, y_scale, y_zero)


@rule(ops.QLinearConv, dtypes=BYTES)
def qlinear_conv(b: Builder, op: ops.QLinearConv, *inputs: Tensor) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = inputs
    if (any(bias) and bias[0].dtype != INT32) or not fits_int32(math.prod(w.shape[1:])):
        raise Declined
    sums = conv_integer(b, op, x, w, x_zero, w_zero)
    sums = sums.cast(INT64) + per_channel(b, sums, bias[0]).cast(INT64) if any(bias) else sums
    return _rescaled(b, sums, x_scale, w_scale, 1, y_scale, y_zero)
