import math

import numpy as np

from aidge_onnx.backends.reference.reduction import reduce_sum
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOATS, Array
from aidge_onnx.ops.softmax import Hardmax, LogSoftmax, Softmax


@register_forward(Softmax, "reference", FLOATS, inplace=True)
def softmax(op: Softmax, x: Array, *, out: Array | None = None) -> Array:
    row = op.row_axes(x.ndim)
    weights = np.exp(x - x.max(row, keepdims=True, initial=-np.inf))
    return np.asarray(np.divide(weights, _total(weights, row), out=out))


@register_forward(LogSoftmax, "reference", FLOATS, inplace=True)
def log_softmax(op: LogSoftmax, x: Array) -> Array:
    row = op.row_axes(x.ndim)
    shifted = x - x.max(row, keepdims=True, initial=-np.inf)
    # The largest element adds 1 to the sum. Leaving that to log1p keeps what the small ones add.
    largest = shifted == 0
    ties = largest.sum(row, x.dtype, keepdims=True) - 1
    return np.asarray(shifted - np.log1p(_total(np.where(largest, 0, np.exp(shifted)), row) + ties))


def _total(x: Array, row: tuple[int, ...]) -> Array:
    return np.asarray(reduce_sum(x, row), x.dtype)


@register_forward(Hardmax, "reference", FLOATS, inplace=True)
def hardmax(op: Hardmax, x: Array) -> Array:
    row = op.row_axes(x.ndim)
    if x.size == 0:
        return x
    rows = x.reshape(math.prod(x.shape[: row[0]]), -1, math.prod(x.shape[row[-1] + 1 :]))
    chosen = np.arange(rows.shape[1])[:, None] == rows.argmax(1, keepdims=True)
    return np.asarray(chosen, x.dtype).reshape(x.shape)
