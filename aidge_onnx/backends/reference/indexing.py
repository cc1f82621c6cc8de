import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT64, FLOATS, INT64, NUMBERS, UNSIGNED, Array
from aidge_onnx.core.limits import check_size
from aidge_onnx.ops.axes import axis_of, scalar, with_dim
from aidge_onnx.ops.indexing import Combination

Index = tuple[Array, ...]
"""NumPy's index: an array of coordinates for each leading axis."""


@register_forward(ops.Gather, "reference")
def gather(op: ops.Gather, x: Array, indices: Array) -> Array:
    axis = axis_of(op.axis, x.ndim)
    return np.asarray(x.take(_within(indices, x, axis), axis), x.dtype)


@register_forward(ops.GatherElements, "reference")
def gather_elements(op: ops.GatherElements, x: Array, indices: Array) -> Array:
    return x[element_index(x, indices, op.axis)]


@register_forward(ops.GatherND, "reference")
def gather_nd(op: ops.GatherND, x: Array, indices: Array) -> Array:
    return np.asarray(x[None][slice_index(x, indices, op.batch_dims)], x.dtype)


@register_forward(ops.ScatterElements, "reference")
@register_forward(ops.Scatter, "reference")
def scatter_elements(op: ops.ScatterElements | ops.Scatter, x: Array, indices: Array, updates: Array) -> Array:
    _check_updates(updates, indices.shape)
    reduction = op.reduction if isinstance(op, ops.ScatterElements) else "none"
    return _scattered(x, element_index(x, indices, op.axis), updates, reduction)


@register_forward(ops.ScatterND, "reference")
def scatter_nd(op: ops.ScatterND, x: Array, indices: Array, updates: Array) -> Array:
    index = slice_index(x, indices)
    _check_updates(updates, indices.shape[:-1] + x.shape[indices.shape[-1] :])
    return _scattered(x[None], index, updates, op.reduction)[0, ...]


@register_forward(ops.TensorScatter, "reference")
def tensor_scatter(op: ops.TensorScatter, cache: Array, update: Array, starts: Array | None = None) -> Array:
    axis = axis_of(op.axis, cache.ndim)
    if axis == 0:
        raise ValueError("its axis cannot be the batch axis")
    batch, capacity, length = len(cache), cache.shape[axis], update.shape[axis]
    starts = np.zeros(batch, INT64) if starts is None else starts
    if update.shape != with_dim(cache.shape, axis, length) or length > capacity or starts.shape != (batch,):
        raise ValueError(f"its update and write_indices do not fit a cache of shape {list(cache.shape)}")
    if op.mode == "linear" and ((starts < 0) | (starts > capacity - length)).any():
        raise ValueError(f"an update of {length} steps at {starts.tolist()} leaves a cache of {capacity}")
    result, steps = cache.copy(), (starts[:, None] % capacity + np.arange(length)) % capacity
    np.moveaxis(result, axis, 1)[np.arange(batch)[:, None], steps] = np.moveaxis(update, axis, 1)
    return result


def element_index(x: Array, indices: Array, axis: int) -> Index:
    """The elements of `x` that GatherElements reads."""
    axis = axis_of(axis, x.ndim)
    if indices.ndim != x.ndim or any(indices.shape[a] > x.shape[a] for a in range(x.ndim) if a != axis):
        raise ValueError(f"indices of shape {list(indices.shape)} do not fit data of shape {list(x.shape)}")
    own = np.indices(indices.shape, sparse=True)
    return (*own[:axis], _within(indices, x, axis), *own[axis + 1 :])


def slice_index(x: Array, indices: Array, batch_dims: int = 0) -> Index:
    """The slices of `x[None]` that GatherND reads. The extra axis gives empty coordinates something to index."""
    fits = 0 <= batch_dims < indices.ndim and batch_dims + indices.shape[-1] <= x.ndim
    if not fits or indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise ValueError(f"indices of shape {list(indices.shape)} do not fit data of shape {list(x.shape)}")
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    given = (_within(indices[..., i], x, batch_dims + i) for i in range(indices.shape[-1]))
    return (np.zeros(indices.shape[:-1], INT64), *batch, *given)


def _within(indices: Array, x: Array, axis: int) -> Array:
    size = x.shape[axis]
    if not indices.size:
        return indices
    for index in indices.min(), indices.max():
        if not -size <= index < size:
            raise ValueError(f"the index {index} is out of range for axis {axis}, of size {size}")
    return indices


def _check_updates(updates: Array, shape: tuple[int, ...]) -> None:
    if updates.shape != shape:
        raise ValueError(f"its updates must have the shape {list(shape)}, not {list(updates.shape)}")


def _scattered(x: Array, index: Index, updates: Array, reduction: Combination) -> Array:
    if reduction == "mean":
        return _scattered_mean(x, index, updates)
    result = x.copy()
    if reduction == "none":
        result[index] = updates[()]
    else:
        {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[reduction].at(result, index, updates)
    return result


def _scattered_mean(x: Array, index: Index, updates: Array) -> Array:
    """Each term is divided before they are added, so that the sum cannot overflow."""
    if x.dtype not in NUMBERS:
        raise ValueError("only numbers have a mean")
    wide = FLOAT64 if x.dtype in FLOATS else np.dtype(np.uint64) if x.dtype in UNSIGNED else INT64
    counts = _scattered(np.ones(x.shape, wide), index, np.ones((), wide), "add")
    if x.dtype in FLOATS:
        return _scattered(x / counts, index, updates / counts[index], "add").astype(x.dtype)
    quotients = _scattered(x // counts, index, updates // counts[index], "add")
    remainders = _scattered(x % counts, index, updates % counts[index], "add")
    return np.asarray(quotients + remainders // counts).astype(x.dtype)


@register_forward(ops.Compress, "reference")
def compress(op: ops.Compress, x: Array, condition: Array) -> Array:
    return x.compress(condition, None if op.axis is None else axis_of(op.axis, x.ndim))


@register_forward(ops.NonZero, "reference")
def non_zero(op: ops.NonZero, x: Array) -> Array:
    return np.argwhere(x).T


@register_forward(ops.TopK, "reference", NUMBERS)
def top_k(op: ops.TopK, x: Array, k: Array) -> tuple[Array, Array]:
    axis, count = axis_of(op.axis, x.ndim), scalar(k, "k")
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, but the axis has {x.shape[axis]} elements")
    if op.largest:  # reversed twice, so that equal elements stay in their order
        order = x.shape[axis] - 1 - np.flip(np.flip(x, axis).argsort(axis, kind="stable"), axis)
    else:
        order = x.argsort(axis, kind="stable")
    indices = order.take(np.arange(count), axis)
    return np.take_along_axis(x, indices, axis), indices


@register_forward(ops.Unique, "reference")
def unique(op: ops.Unique, x: Array) -> tuple[Array, Array, Array, Array]:
    x, axis = (x.ravel(), 0) if op.axis is None else (x, axis_of(op.axis, x.ndim))
    # NumPy cannot compare slices of strings, so the elements are replaced by their ranks.
    ranks = x if x.ndim == 1 else np.unique(x, return_inverse=True)[1].reshape(x.shape)
    _, first, inverse, counts = np.unique(ranks, True, True, True, axis=None if x.ndim == 1 else axis)
    if not op.sorted:
        order = first.argsort()
        first, inverse, counts = first[order], order.argsort()[inverse], counts[order]
    return x.take(first, axis), first, inverse.ravel(), counts


@register_forward(ops.OneHot, "reference", NUMBERS)
def one_hot(op: ops.OneHot, indices: Array, depth: Array, values: Array) -> Array:
    axis, classes = axis_of(op.axis, indices.ndim + 1), int(scalar(depth, "depth"))
    if classes < 1 or values.shape != (2,):
        raise ValueError("its depth must be positive, and its values a vector of two elements")
    check_size([max(indices.size, 1), classes], INT64.itemsize)
    indices = np.trunc(indices.astype(np.float64))  # an index that this rounds is out of range anyway
    if op.negative_indices:
        indices = np.where(indices < 0, indices + classes, indices)
    return np.moveaxis(np.where(indices[..., None] == np.arange(classes), values[1:], values[:1]), -1, axis)
