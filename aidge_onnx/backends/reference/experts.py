import numpy as np

from aidge_onnx.backends.reference.operands import expect_shape
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT32, FLOATS, Array
from aidge_onnx.ops.block_quantized import codes_in
from aidge_onnx.ops.experts import ExpertProduct


@register_forward(ExpertProduct, "reference", FLOATS)
def expert_product(
    op: ExpertProduct, x: Array, chosen: Array, w: Array, scales: Array | None = None, zeros: Array | None = None
) -> Array:
    depth = w.shape[2] * (8 // op.bits if op.bits else 1)
    expect_shape("rows", x, (len(chosen), 1 if x.shape[1] == 1 else chosen.shape[1], depth))
    x, y = np.broadcast_to(x, (*chosen.shape, depth)), np.empty((*chosen.shape, w.shape[1]), x.dtype)
    for expert in np.unique(chosen):
        matrix = w[expert]
        if op.bits and scales is not None:
            matrix = codes_in(matrix, op.bits).reshape(*scales.shape[1:], -1).astype(FLOAT32)
            matrix -= 1 << op.bits - 1 if zeros is None else zeros[expert, ..., None]
            matrix *= scales[expert, ..., None]
        y[chosen == expert] = x[chosen == expert] @ matrix.reshape(-1, depth).T
    return y
