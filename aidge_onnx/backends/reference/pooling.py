import math

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.reference.window import patches, tap_views
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT64, FLOATS, INT8, UINT8, Array
from aidge_onnx.core.limits import check_size
from aidge_onnx.ops.pooling import average_counts, pool_window, unpooled_shape
from aidge_onnx.ops.window import Window


def _pooled(combine: np.ufunc, x: Array, window: Window, fill: float = 0) -> Array:
    """Each window, reduced. NumPy is quick on long runs, so the shorter of taps and positions goes outside."""
    if math.prod(window.kernel) > math.prod(window.output):
        total = FLOAT64 if combine is np.add else None  # a running float32 total would drift
        return np.asarray(combine.reduce(patches(x, window, fill), _spatial(x), total), x.dtype)
    first, *others = tap_views(x, window, fill)
    y = first.copy()
    for view in others:
        combine(y, view, out=y)
    return y


def _spatial(x: Array) -> tuple[int, ...]:
    if x.ndim < 2:
        raise ValueError(f"its input needs a batch and a channel axis, but has rank {x.ndim}")
    return tuple(range(2, x.ndim))


@register_forward(ops.MaxPool, "reference", FLOATS | {INT8, UINT8})
def max_pool(op: ops.MaxPool, x: Array, *, outputs: int = 1) -> Array | tuple[Array, Array]:
    window = pool_window(op, x.shape)
    y = _pooled(np.maximum, x, window, -np.inf if x.dtype in FLOATS else np.iinfo(x.dtype).min)
    return y if outputs == 1 else (y, max_indices(x, y, window, op.storage_order))


def max_indices(x: Array, y: Array, window: Window, column_major: bool = False) -> Array:
    """Where in the flattened `x` each window first holds its maximum `y`; -1 for a window of padding alone."""
    area = math.prod(x.shape[2:])
    indices = np.arange(area).reshape(1, 1, *x.shape[2:], order="F" if column_major else "C")
    found = np.full(y.shape, -1)
    for view, index in zip(tap_views(x, window), tap_views(indices, window, -1), strict=True):
        np.copyto(found, index, where=(found < 0) & ((view == y) | (view != view)))
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
    return np.where(found < 0, -1, found + planes * area)


@register_forward(ops.AveragePool, "reference", FLOATS)
def average_pool(op: ops.AveragePool, x: Array) -> Array:
    window = pool_window(op, x.shape)
    divisors = average_counts(op, x.shape)
    return np.asarray(_pooled(np.add, x, window) / divisors.astype(x.dtype))


@register_forward(ops.LpPool, "reference", FLOATS)
def lp_pool(op: ops.LpPool, x: Array) -> Array:
    return _pooled(np.add, np.abs(x) ** op.p, pool_window(op, x.shape)) ** (1 / op.p)


@register_forward(ops.GlobalMaxPool, "reference", FLOATS)
def global_max_pool(op: ops.GlobalMaxPool, x: Array) -> Array:
    return np.asarray(x.max(_spatial(x), keepdims=True))


@register_forward(ops.GlobalAveragePool, "reference", FLOATS)
def global_average_pool(op: ops.GlobalAveragePool, x: Array) -> Array:
    return np.asarray(x.sum(_spatial(x), np.float64, keepdims=True) / math.prod(x.shape[2:]), x.dtype)


@register_forward(ops.GlobalLpPool, "reference", FLOATS)
def global_lp_pool(op: ops.GlobalLpPool, x: Array) -> Array:
    return np.asarray((np.abs(x) ** op.p).sum(_spatial(x), keepdims=True) ** (1 / op.p))


@register_forward(ops.MaxUnpool, "reference", FLOATS)
def max_unpool(op: ops.MaxUnpool, x: Array, indices: Array, output_shape: Array | None = None) -> Array:
    shape = unpooled_shape(op, x.shape) if output_shape is None else tuple(output_shape.tolist())
    if indices.shape != x.shape or len(shape) != x.ndim or shape[:2] != x.shape[:2]:
        raise ValueError(f"indices {list(indices.shape)} and output {list(shape)} do not fit the input {list(x.shape)}")
    check_size(shape, x.itemsize)
    y = np.zeros(shape, x.dtype)
    if ((indices < 0) | (indices >= y.size)).any():
        raise ValueError(f"an index is outside the output's {y.size} elements")
    y.put(indices, x)
    return y
