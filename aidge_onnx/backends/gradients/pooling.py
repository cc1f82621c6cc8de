import math

import numpy as np

from aidge_onnx.backends.backward import register_backward
from aidge_onnx.backends.gradients.movement import scatter_add
from aidge_onnx.backends.reference.pooling import max_indices
from aidge_onnx.backends.reference.window import overlap_add
from aidge_onnx.core.dtypes import Array
from aidge_onnx.ops.pooling import AveragePool, GlobalAveragePool, GlobalMaxPool, MaxPool, average_counts, pool_window


@register_backward(MaxPool, "reference")
def max_pool(op: MaxPool, dy: Array, x: Array, *, y: Array) -> Array:
    indices = max_indices(x, y, pool_window(op, x.shape))
    return scatter_add(indices + 1, dy, x.size + 1)[1:].reshape(x.shape)  # -1 is a window of padding alone


@register_backward(AveragePool, "reference")
def average_pool(op: AveragePool, dy: Array, x: Array) -> Array:
    window = pool_window(op, x.shape)
    share = dy / average_counts(op, x.shape).astype(dy.dtype)
    taps = np.expand_dims(share, tuple(range(2, x.ndim)))
    return overlap_add(np.broadcast_to(taps, (*x.shape[:2], *window.kernel, *window.output)), window, x.shape[2:])


@register_backward(GlobalAveragePool, "reference")
def global_average_pool(op: GlobalAveragePool, dy: Array, x: Array) -> Array:
    return np.broadcast_to(dy / math.prod(x.shape[2:]), x.shape)


@register_backward(GlobalMaxPool, "reference")
def global_max_pool(op: GlobalMaxPool, dy: Array, x: Array) -> Array:
    planes = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
    first = np.arange(planes.shape[2]) == planes.argmax(2, keepdims=True)
    return np.where(first.reshape(x.shape), dy, 0)
