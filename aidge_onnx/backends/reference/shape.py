import math

import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import ALL_DTYPES, INT64, STRING, Array
from aidge_onnx.core.limits import check_size
from aidge_onnx.ops.axes import axes_of, axis_of, integers, sizes
from aidge_onnx.ops.shape import BitCast, Expand, Flatten, Reshape, Shape, Size, Squeeze, Transpose, Unsqueeze


@register_forward(Shape, "reference")
def shape_of(op: Shape, x: Array) -> Array:
    return np.array(x.shape[op.start : op.end], INT64)


@register_forward(Size, "reference")
def size_of(op: Size, x: Array) -> Array:
    return np.array(x.size, INT64)


@register_forward(Reshape, "reference", view=True)
def reshape(op: Reshape, x: Array, shape: Array) -> Array:
    dims = integers(shape, "shape")
    if min(dims, default=0) < -1 or (0 in dims[x.ndim :] and not op.allowzero):
        raise ValueError(f"{dims} is not a shape for a tensor of shape {list(x.shape)}")
    return x.reshape([x.shape[axis] if dim == 0 and not op.allowzero else dim for axis, dim in enumerate(dims)])


@register_forward(Flatten, "reference", view=True)
def flatten(op: Flatten, x: Array) -> Array:
    axis = op.axis if op.axis == x.ndim else axis_of(op.axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@register_forward(Squeeze, "reference", view=True)
def squeeze(op: Squeeze, x: Array, axes: Array | None = None) -> Array:
    return x.squeeze(None if axes is None else tuple({axis_of(axis, x.ndim) for axis in integers(axes, "axes")}))


@register_forward(Unsqueeze, "reference", view=True)
def unsqueeze(op: Unsqueeze, x: Array, axes: Array) -> Array:
    return np.expand_dims(x, axes_of(integers(axes, "axes"), x.ndim + axes.size))


@register_forward(Transpose, "reference", view=True)
def transpose(op: Transpose, x: Array) -> Array:
    return x.transpose(op.perm)


@register_forward(Expand, "reference", view=True)
def expand(op: Expand, x: Array, shape: Array) -> Array:
    dims = np.broadcast_shapes(x.shape, tuple(sizes(shape, "shape")))
    check_size(dims, x.itemsize)
    return np.broadcast_to(x, dims)


@register_forward(BitCast, "reference", ALL_DTYPES - {STRING})
def bit_cast(op: BitCast, x: Array) -> Array:
    return x.copy().view(op.to)
