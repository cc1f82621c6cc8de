import numpy as np

from aidge_onnx.backends.backward import register_backward
from aidge_onnx.backends.reference.training import dropout as forward
from aidge_onnx.core.dtypes import Array
from aidge_onnx.ops.training import Dropout


@register_backward(Dropout, "reference")
def dropout(
    op: Dropout, dy: Array, x: Array, ratio: Array | None = None, training: Array | None = None, *, y: Array
) -> tuple[Array, Array | None]:
    if training is None or not training.item():
        return dy, None
    # y tells what was dropped, except where x is 0. There any draw explains y, so a new one is as good.
    drawn, _ = forward(op, np.ones_like(x), ratio, training)
    d_ratio = None if ratio is None else (dy * y).sum() / (1 - ratio)
    return dy * np.where(x == 0, drawn, y / x), d_ratio
