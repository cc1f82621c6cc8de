"""The integer graph, with the arithmetic of its reference kernels. Floats between codes live in registers only."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from operator import add, mul, sub

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined, constant
from aidge_onnx.backends.cpu.loops.tensor import Axis, Tensor, apply, filled
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.casts import cast
from aidge_onnx.backends.cpu.native.code import Reg, where
from aidge_onnx.backends.cpu.rulebook import RULES, rule
from aidge_onnx.backends.cpu.rules.convolution import convolve
from aidge_onnx.backends.cpu.rules.elementwise import leaky
from aidge_onnx.backends.cpu.rules.integer_sums import fits_int32, integer_convolution, integer_product
from aidge_onnx.backends.cpu.rules.matrix import product, swapped
from aidge_onnx.backends.cpu.rules.quantize import BYTES, rounded
from aidge_onnx.backends.cpu.rules.words import Factor
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, DType
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.sizes import broadcast_shapes
from aidge_onnx.ops import fixed_point
from aidge_onnx.ops.convolution import conv_window
from aidge_onnx.ops.fixed_point import CODES, WIDEST_SHIFT, Encoding, FixedPoint, FixedPointProduct, QuantizedLeakyReLU

_ARITHMETIC: dict[type[Operator], Callable[[Reg, Reg], Reg]] = {ops.Add: add, ops.Sub: sub, ops.Mul: mul}


@rule(QuantizedLeakyReLU, dtypes=frozenset({INT8, INT16}), elementwise=True)
def quantized_leaky_relu(b: Builder, op: QuantizedLeakyReLU, x: Tensor) -> Tensor:
    shift, limits = min(abs(op.exponent), WIDEST_SHIFT), np.iinfo(x.dtype)

    def leaky(x: Reg) -> Reg:
        scaled = cast(x, INT64) * op.alpha << shift if op.exponent > 0 else cast(x, INT32) * op.alpha >> shift
        return where(x < 0, cast(m.clip(scaled, limits.min, limits.max), x.dtype), x)

    return apply(leaky, x)


def _decoded(x: Tensor, encoding: Encoding, dtype: DType) -> Tensor:
    scale, zero = (Tensor.of(each.astype(dtype)) for each in encoding.scale_and_zero(x.rank))
    return (x.cast(dtype) - zero if any(encoding.zeros) else x.cast(dtype)) * scale


def _rounded(op: FixedPoint, steps: Tensor) -> Tensor:
    return rounded(steps, filled(op.result.zeros[0], INT32), op.result.dtype, op.limits)


def _encoded(op: FixedPoint, y: Tensor) -> Tensor:
    return _rounded(op, y / filled(op.result.scales[0], y.dtype))


def _rescaled(op: FixedPoint, x: Tensor, encoding: Encoding) -> Tensor:
    if encoding != op.result:
        return _encoded(op, _decoded(x, encoding, op.precision))
    return x if op.limits == encoding.limits else apply(m.clip, x, *(filled(limit, x.dtype) for limit in op.limits))


# Products


def _factor(x: Tensor, encoding: Encoding) -> Factor:
    zeros = encoding.scale_and_zero(x.rank)[1].astype(INT32)
    return Factor(x, Tensor.of(zeros) if len(set(encoding.zeros)) > 1 else filled(encoding.zeros[0], INT32))


def _sums_in_int32(x: Tensor, w: Tensor, count: int) -> bool:
    """Other sums are made in float64, which is exact too."""
    return {x.dtype, w.dtype} <= BYTES and fits_int32(count)


def _integer_bias(op: FixedPointProduct, bias: Tensor | None, count: int) -> Tensor | None:
    """The bias, if it can join sums of `count` products in int32."""
    if not (bias and bias.weights and op.bias_is_in_sums):
        return None
    largest = int(np.abs(constant(bias).astype(INT64)).max())
    return Tensor.of(constant(bias).astype(INT32)) if fits_int32(count, largest) else None


def _requantized(b: Builder, op: FixedPointProduct, sums: Tensor, bias: Tensor | None, axis: int) -> Tensor:
    """`bias` has yet to be added, and the channels lie along `axis`."""

    def by_channel(x: Tensor) -> Tensor:
        return x.reshaped() if x.size == 1 else x.reshaped(*x.shape, *[1] * (sums.rank - axis - 1))

    if op.result == fixed_point.REALS:
        y = sums.cast(FLOAT32) * by_channel(Tensor.of(op.sum_scales.astype(FLOAT32)))
        if bias and op.encodings[2]:
            bias = _decoded(bias, op.encoding(2), FLOAT32)
        return y + by_channel(b.stored(bias)) if bias else y
    if bias and op.bias_is_in_sums:
        sums = sums.cast(FLOAT64) + by_channel(b.stored(bias)).cast(FLOAT64)
    elif bias:
        real = _decoded(bias, op.encoding(2), op.precision) if op.encodings[2] else bias
        sums = sums.cast(FLOAT64) + by_channel(b.stored(real.cast(FLOAT64) / Tensor.of(op.sum_scales).cast(FLOAT64)))
    low, high = op.result.limits
    # A power of two needs no float64 if every sum that float32 would round saturates.
    is_exact = sums.dtype == INT32 and high - low < 2**24 * op.multipliers.min() and op.multipliers.max() < 2**24
    precision = FLOAT32 if is_exact else op.precision
    return _rounded(op, sums.cast(precision) * by_channel(Tensor.of(op.multipliers.astype(precision))))


@rule(fixed_point.FixedPointConv, dtypes=CODES)
def conv(b: Builder, op: FixedPointProduct, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    assert isinstance(op.inner, ops.Conv)
    window, count, groups = conv_window(op.inner, x.shape, w.shape), math.prod(w.shape[1:]), op.inner.group
    if bias and bias.shape != w.shape[:1]:
        raise Declined
    factors = _factor(x, op.encoding(0)), _factor(w, op.encoding(1))
    if not _sums_in_int32(x, w, count):
        pixels, taps = (factor.centred(b, FLOAT64) for factor in factors)
        return _requantized(b, op, convolve(b, pixels, b.stored(taps), window, groups), bias, 1)
    added = _integer_bias(op, bias, count)
    sums = integer_convolution(b, *factors, window, groups, added and added.reshaped(w.shape[0], *[1] * (w.rank - 2)))
    return _requantized(b, op, sums, None if added else bias, 1)


@rule(fixed_point.FixedPointMatMul, dtypes=CODES)
def matmul(b: Builder, op: FixedPointProduct, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    left, right = _factor(x, op.encoding(0)), _factor(w, op.encoding(1))
    if isinstance(op.inner, ops.Gemm) and op.inner.transA:
        left = Factor(swapped(b.viewable(x)), left.zero)
    if isinstance(op.inner, ops.Gemm) and op.inner.transB:
        right = Factor(swapped(b.viewable(w)), right.zero.reshaped(*right.zero.shape[:1]))
    if not x.rank or (bias and broadcast_shapes(bias.shape, b.result.dims) != b.result.dims):
        raise Declined
    if w.rank > 1 and _sums_in_int32(x, w, count := left.codes.shape[-1]):
        added = _integer_bias(op, bias, count)
        sums, bias = integer_product(b, left, right, added), None if added else bias
    else:
        sums = product(b, left.centred(b, FLOAT64), right.centred(b, FLOAT64))
    return _requantized(b, op, sums, bias, sums.rank - 1)


# The other layers


@rule(fixed_point.FixedPointRescale, dtypes=CODES, elementwise=True)
def rescale(b: Builder, op: FixedPoint, x: Tensor, *bounds: Tensor | None) -> Tensor:
    return _rescaled(op, x, op.encoding(0))


@rule(fixed_point.FixedPointBinary, dtypes=CODES, elementwise=True)
def binary(b: Builder, op: FixedPoint, *inputs: Tensor) -> Tensor:
    if getattr(op.inner, "axis", None) is not None:
        raise Declined
    reals = (_decoded(x, op.encoding(i), op.precision) for i, x in enumerate(inputs))
    return _encoded(op, apply(_ARITHMETIC[type(op.inner)], *reals))


@rule(fixed_point.FixedPointLeakyReLU, dtypes=CODES, elementwise=True)
def leaky_relu(b: Builder, op: FixedPoint, x: Tensor) -> Tensor:
    assert isinstance(op.inner, ops.LeakyReLU)
    slope = filled(op.inner.negative_slope, op.precision)
    return _encoded(op, apply(leaky, _decoded(x, op.encoding(0), op.precision), slope))


@rule(fixed_point.FixedPointTable, dtypes=CODES)
def table(b: Builder, op: fixed_point.FixedPointTable, x: Tensor) -> Tensor:
    assert op.table is not None
    x, entries = b.stored(x), Tensor.of(np.clip(op.table, *op.limits))
    view = entries.view([*map(Axis, x.shape)], {0: -op.encoding(0).limits[0]}).memory
    assert view
    return Tensor(x.shape, replace(view, shift=x.cast(INT64).expr))


@rule(fixed_point.FixedPointConcat, dtypes=CODES)
def concat(b: Builder, op: FixedPoint, *inputs: Tensor) -> Tensor:
    pieces = (x if op.encoding(i) == op.result else b.viewable(x) for i, x in enumerate(inputs))
    return _inner(b, op, *(_rescaled(op, x, op.encoding(i)) for i, x in enumerate(pieces)))


@rule(fixed_point.FixedPointMean, fixed_point.FixedPointSoftmax, dtypes=CODES)
def formula(b: Builder, op: FixedPoint, x: Tensor, *settings: Tensor | None) -> Tensor:
    precision = op.precision if op.precision in RULES[type(op.inner)].dtypes else FLOAT32
    return _encoded(op, _inner(b, op, _decoded(b.stored(x), op.encoding(0), precision), *settings))


@rule(fixed_point.FixedPointMaxPool, fixed_point.FixedPointResize, dtypes=CODES)
def selection(b: Builder, op: FixedPoint, x: Tensor, *settings: Tensor | None) -> Tensor:
    """What only picks elements can pick codes."""
    if getattr(op.inner, "mode", "nearest") != "nearest" or op.encoding(0) != op.result:
        return formula(b, op, x, *settings)
    return _rescaled(op, _inner(b, op, x, *settings), op.result)


@rule(fixed_point.FixedPointPad, dtypes=CODES)
def pad(
    b: Builder, op: FixedPoint, x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    fill = b.stored(value) if value else filled(0, FLOAT32)
    if value and len(op.encodings) > 2 and op.encodings[2]:
        fill = _decoded(fill, op.encoding(2), op.precision)
    x = x if op.encoding(0) == op.result else b.viewable(x)
    return _inner(b, op, _rescaled(op, x, op.encoding(0)), pads, _encoded(op, fill.cast(op.precision)), axes)


def _inner(b: Builder, op: FixedPoint, *inputs: Tensor | None) -> Tensor:
    result = RULES[type(op.inner)].function(b, op.inner, *inputs)
    assert isinstance(result, Tensor)
    return result
