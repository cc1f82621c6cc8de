import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT32, INT64, NUMBERS, Array
from aidge_onnx.core.limits import check_size
from aidge_onnx.ops.axes import sizes
from aidge_onnx.ops.generator import ConstantOfShape, EyeLike, Range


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
