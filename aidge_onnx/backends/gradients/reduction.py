import math

import numpy as np

from aidge_onnx.backends.backward import register_backward
from aidge_onnx.core.dtypes import Array
from aidge_onnx.ops.reduction import ReduceMax, ReduceMean, ReduceMin, ReduceSum


@register_backward(ReduceSum, "reference")
@register_backward(ReduceMean, "reference")
def reduce(op: ReduceSum | ReduceMean, dy: Array, x: Array, axes: Array | None = None) -> Array:
    gone = op.reduced_axes(x.ndim, axes)
    count = math.prod(x.shape[axis] for axis in gone) if isinstance(op, ReduceMean) else 1
    return np.broadcast_to((dy if op.keepdims else np.expand_dims(dy, gone)) / count, x.shape)


@register_backward(ReduceMax, "reference")
@register_backward(ReduceMin, "reference")
def extreme(op: ReduceMax | ReduceMin, dy: Array, x: Array, axes: Array | None = None, *, y: Array) -> Array:
    """Elements that tie share it."""
    gone = op.reduced_axes(x.ndim, axes)
    dy, y = (kept if op.keepdims else np.expand_dims(kept, gone) for kept in (dy, y))
    return np.where(x == y, dy / np.sum(x == y, gone, dy.dtype, keepdims=True), 0)
