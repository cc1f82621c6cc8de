import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import NUMBERS, Array
from aidge_onnx.ops.axes import axis_of, scalar
from aidge_onnx.ops.selection import Compress, NonZero, TopK, Unique


@register_forward(Compress, "reference")
def compress(op: Compress, x: Array, condition: Array) -> Array:
    return x.compress(condition, None if op.axis is None else axis_of(op.axis, x.ndim))


@register_forward(NonZero, "reference")
def non_zero(op: NonZero, x: Array) -> Array:
    return np.argwhere(x).T


@register_forward(TopK, "reference", NUMBERS)
def top_k(op: TopK, x: Array, k: Array) -> tuple[Array, Array]:
    axis, count = axis_of(op.axis, x.ndim), scalar(k, "k")
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, but the axis has {x.shape[axis]} elements")
    if op.largest:  # reversed twice, so that equal elements stay in their order
        order = x.shape[axis] - 1 - np.flip(np.flip(x, axis).argsort(axis, kind="stable"), axis)
    else:
        order = x.argsort(axis, kind="stable")
    indices = order.take(np.arange(count), axis)
    return np.take_along_axis(x, indices, axis), indices


@register_forward(Unique, "reference")
def unique(op: Unique, x: Array) -> tuple[Array, Array, Array, Array]:
    x, axis = (x.ravel(), 0) if op.axis is None else (x, axis_of(op.axis, x.ndim))
    # NumPy cannot compare slices of strings, so the elements are replaced by their ranks.
    ranks = x if x.ndim == 1 else np.unique(x, return_inverse=True)[1].reshape(x.shape)
    _, first, inverse, counts = np.unique(ranks, True, True, True, axis=None if x.ndim == 1 else axis)
    if not op.sorted:
        order = first.argsort()
        first, inverse, counts = first[order], order.argsort()[inverse], counts[order]
    return x.take(first, axis), first, inverse.ravel(), counts
