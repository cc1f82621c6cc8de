import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT32, INT64, NUMBERS, Array
from aidge_onnx.core.limits import check_size
from aidge_onnx.ops.axes import axis_of, scalar, sizes
from aidge_onnx.ops.generator import ConstantOfShape, EyeLike, OneHot, Range


@register_forward(ConstantOfShape, "reference")
def constant_of_shape(op: ConstantOfShape, shape: Array) -> Array:
    dims, value = sizes(shape, "shape"), np.zeros((), FLOAT32) if op.value is None else op.value.reshape(())
    check_size(dims, value.itemsize)
    return np.full(dims, value)


@register_forward(EyeLike, "reference")
def eye_like(op: EyeLike, x: Array) -> Array:
    rows, columns = x.shape
    return np.eye(rows, columns, op.k, x.dtype if op.dtype is None else op.dtype)


@register_forward(Range, "reference", NUMBERS)
def range_(op: Range, start: Array, limit: Array, delta: Array) -> Array:
    length, dtype = op.length(start, limit, delta), op.working_dtype(start.dtype)
    check_size([length], INT64.itemsize)
    steps = np.arange(length).astype(dtype) * delta.astype(dtype).ravel()
    return np.asarray(start.astype(dtype).ravel() + steps, start.dtype)


@register_forward(OneHot, "reference", NUMBERS)
def one_hot(op: OneHot, indices: Array, depth: Array, values: Array) -> Array:
    axis, classes = axis_of(op.axis, indices.ndim + 1), int(scalar(depth, "depth"))
    if classes < 1 or values.shape != (2,):
        raise ValueError("its depth must be positive, and its values a vector of two elements")
    check_size([max(indices.size, 1), classes], INT64.itemsize)
    indices = np.trunc(indices.astype(np.float64))  # an index that this rounds is out of range anyway
    if op.negative_indices:
        indices = np.where(indices < 0, indices + classes, indices)
    return np.moveaxis(np.where(indices[..., None] == np.arange(classes), values[1:], values[:1]), -1, axis)
