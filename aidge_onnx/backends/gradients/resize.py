import numpy as np

from aidge_onnx.backends.backward import register_backward
from aidge_onnx.core.dtypes import Array
from aidge_onnx.ops.resize import Resize, Upsample, samplings


@register_backward(Resize, "reference")
def resize(
    op: Resize, dy: Array, x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None
) -> Array:
    """Along each axis it is a matrix. The region and the scales count as settings, which get no gradient."""
    for axis, table in samplings(op, x.shape, roi, scales, sizes, x.dtype).items():
        matrix = np.zeros((len(table.indices), x.shape[axis]), dy.dtype)
        np.add.at(matrix, (np.arange(len(matrix))[:, None], table.indices), table.weights)
        matrix[table.outside] = 0
        dy = np.moveaxis(np.moveaxis(dy, axis, -1) @ matrix, -1, axis)
    return dy


@register_backward(Upsample, "reference")
def upsample(op: Upsample, dy: Array, x: Array, scales: Array) -> Array:
    return resize(op.as_resize, dy, x, None, scales)
