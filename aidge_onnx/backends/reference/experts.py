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
    for name, by_block in ("scales", scales), ("zero points", zeros):
        if by_block is not None:
            expect_shape(name, by_block, (*w.shape[:2], op.blocks(depth)))

    def spread(by_block: Array) -> Array:
        return by_block.repeat(op.block_size, -1)[:, :depth] if op.block_size else by_block

    x, y = np.broadcast_to(x, (*chosen.shape, depth)), np.empty((*chosen.shape, w.shape[1]), x.dtype)
    for expert in np.unique(chosen):
        matrix = w[expert]
        if op.bits and scales is not None:
            matrix = codes_in(matrix, op.bits).astype(FLOAT32)
            matrix -= 1 << op.bits - 1 if zeros is None else spread(zeros[expert])
            matrix *= spread(scales[expert])
        y[chosen == expert] = x[chosen == expert] @ matrix.T
    return y
