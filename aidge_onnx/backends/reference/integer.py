"""The sums are computed in float64, where they are exact, since NumPy has no fast product of integers."""

import numpy as np

from aidge_onnx.backends.reference.convolution import add_bias, convolve
from aidge_onnx.backends.reference.matrix import matmul
from aidge_onnx.backends.reference.quantize import centred, dequantize, dynamic_quantize_linear, requantize
from aidge_onnx.backends.reference.recurrent import lstm
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT8S, FLOAT32, INT8, INT32, INT64, UINT8, Array
from aidge_onnx.ops.convolution import Convolution, conv_window
from aidge_onnx.ops.integer import ConvInteger, DynamicQuantizeLSTM, MatMulInteger, QLinearConv, QLinearMatMul
from aidge_onnx.ops.matrix import MatMul
from aidge_onnx.ops.quantize import DynamicQuantizeLinear

_BYTES = frozenset({INT8, UINT8})


@register_forward(MatMulInteger, "reference", _BYTES)
def matmul_integer(
    op: MatMulInteger, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    return _product(a, b, a_zero, b_zero).astype(INT64).astype(INT32)


@register_forward(QLinearMatMul, "reference", _BYTES | FLOAT8S)
def qlinear_matmul(
    op: QLinearMatMul,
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
    return matmul(MatMul(), a, centred(b, None if b_zero is None else _by_column(b_zero, b)))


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


@register_forward(ConvInteger, "reference", _BYTES)
def conv_integer(
    op: ConvInteger, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None
) -> Array:
    return _convolution(op, x, w, x_zero, w_zero).astype(INT64).astype(INT32)


@register_forward(QLinearConv, "reference", _BYTES)
def qlinear_conv(
    op: QLinearConv,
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


@register_forward(DynamicQuantizeLSTM, "reference", [FLOAT32])
def dynamic_quantize_lstm(
    op: DynamicQuantizeLSTM,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None,
    lengths: Array | None,
    initial_h: Array | None,
    initial_c: Array | None,
    peepholes: Array | None,
    w_scale: Array,
    w_zero: Array,
    r_scale: Array,
    r_zero: Array,
) -> tuple[Array, ...]:
    def real(weights: Array, scale: Array, zero: Array) -> Array:
        """The parameters are by direction, or by direction and column."""
        return dequantize(weights, *(p.reshape(len(weights), 1, -1) for p in (scale, zero))).mT

    def rounded(x: Array) -> Array:
        return dequantize(*dynamic_quantize_linear(DynamicQuantizeLinear(), x))

    w, r = real(w, w_scale, w_zero), real(r, r_scale, r_zero)
    x = np.concatenate([rounded(x[: (read := len(x) if lengths is None else lengths.max(initial=0))]), x[read:]])
    return lstm(op, x, w, r, b, lengths, initial_h, initial_c, peepholes, recall=rounded)
