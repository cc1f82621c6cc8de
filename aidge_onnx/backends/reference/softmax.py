import math

import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT16, FLOAT32, FLOATS, Array
from aidge_onnx.ops.softmax import Hardmax, LogSoftmax, Softmax


@register_forward(Softmax, "reference", FLOATS - {FLOAT16}, inplace=True)
def softmax(op: Softmax, x: Array, *, out: Array | None = None) -> Array:
    row = op.row_axes(x.ndim)
    weights = np.exp(x - x.max(row, keepdims=True, initial=-np.inf))
    return np.asarray(np.divide(weights, weights.sum(row, keepdims=True), out=out))


@register_forward(Softmax, "reference", [FLOAT16], inplace=True)
def softmax_float16(op: Softmax, x: Array) -> Array:
    """ONNX's function body holds the exponentials and their sum in float16, and its node cases rely on that.

    The result stays within a few units in the last place of one that is rounded once.
    """
    row, x = op.row_axes(x.ndim), x.astype(FLOAT32)
    weights = _with_11_bits(np.exp(x - x.max(row, keepdims=True, initial=-np.inf)))
    return np.asarray(weights / _with_11_bits(weights.sum(row, keepdims=True)), FLOAT16)


def _with_11_bits(x: Array) -> Array:
    """The precision of float16 without its range, which the sum of a long row would leave."""
    fraction, exponent = np.frexp(x)
    return np.asarray(np.ldexp(np.rint(fraction * 2**11), exponent - 11))


@register_forward(LogSoftmax, "reference", FLOATS, inplace=True)
def log_softmax(op: LogSoftmax, x: Array) -> Array:
    row = op.row_axes(x.ndim)
    shifted = x - x.max(row, keepdims=True, initial=-np.inf)
    # The largest element adds 1 to the sum. Leaving that to log1p keeps what the small ones add.
    largest = shifted == 0
    ties = largest.sum(row, x.dtype, keepdims=True) - 1
    return np.asarray(shifted - np.log1p(np.where(largest, 0, np.exp(shifted)).sum(row, keepdims=True) + ties))


@register_forward(Hardmax, "reference", FLOATS, inplace=True)
def hardmax(op: Hardmax, x: Array) -> Array:
    row = op.row_axes(x.ndim)
    if x.size == 0:
        return x
    rows = x.reshape(math.prod(x.shape[: row[0]]), -1, math.prod(x.shape[row[-1] + 1 :]))
    chosen = np.arange(rows.shape[1])[:, None] == rows.argmax(1, keepdims=True)
    return np.asarray(chosen, x.dtype).reshape(x.shape)
