import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import Array
from aidge_onnx.ops.slice import Slice, slices


@register_forward(Slice, "reference", view=True)
def slice_(
    op: Slice, x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    return np.asarray(x[slices(x.shape, starts, ends, axes, steps)], x.dtype)
