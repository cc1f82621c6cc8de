"""Products with the packed weights of the experts that each token has chosen."""

import numpy as np

from aidge_onnx.backends.cpu.builder import Builder, Declined
from aidge_onnx.backends.cpu.loops.tensor import Axis, Tensor
from aidge_onnx.backends.cpu.loops.weights import Weights, recipe_step
from aidge_onnx.backends.cpu.rulebook import rule
from aidge_onnx.backends.cpu.rules.block_quantized import exact_product
from aidge_onnx.backends.cpu.rules.indexing import indexed
from aidge_onnx.core.dtypes import FLOAT32, INT32, UINT8, Array
from aidge_onnx.ops.experts import ExpertProduct

_LEAST_BLOCK = 16


@recipe_step
def _expert_panels(array: Array, width: int, blocks: int) -> Array:
    """[expert, panel, block, word or scale, column]"""
    words = np.ascontiguousarray(array).view(INT32) if array.dtype == UINT8 else array
    return np.moveaxis(words.reshape(len(array), array.shape[1] // width, width, blocks, -1), 2, -1)


def _of_chosen(b: Builder, weights: Weights, chosen: Tensor, width: int, blocks: int) -> Tensor:
    """[token, choice, panel, column, block, word or scale]"""
    experts, columns, length = weights.shape
    dtype, count = (INT32, length // 4) if weights.dtype == UINT8 else (weights.dtype, length)
    shape = experts, columns // width, blocks, count // blocks, width
    panels = Tensor.of(weights.then(_expert_panels, width, blocks, shape=shape, dtype=dtype))
    axes = [*map(Axis, chosen.shape), *(Axis(shape[axis], axis) for axis in (1, 4, 2, 3))]
    return indexed(b, panels, axes, {0: chosen.reshaped(*chosen.shape, 1, 1, 1, 1)})


@rule(ExpertProduct, dtypes=frozenset({FLOAT32}))
def expert_product(
    b: Builder, op: ExpertProduct, x: Tensor, chosen: Tensor, w: Tensor, *by_block: Tensor | None
) -> Tensor:
    """Weights that are floats are left to NumPy, which reads those of an expert once for all its tokens."""
    given = [each.weights for each in (w, *by_block) if each]
    stacks = [each for each in given if each and len(each.shape) == 3]
    if not op.bits or len(stacks) < max(len(given), 2):
        raise Declined
    (experts, columns, blocks), depth, width = stacks[1].shape, w.shape[2] * 8 // op.bits, b.target.lanes
    if x.shape[2] != depth or depth % (blocks * _LEAST_BLOCK) or columns % width or w.shape[:2] != (experts, columns):
        raise Declined
    if stacks[-1].shape != stacks[1].shape or blocks * (op.block_size or depth) != depth:
        raise Declined
    chosen = b.stored(chosen)
    words, *factors = (_of_chosen(b, stack, chosen, width, blocks) for stack in stacks)
    rows = b.stored(x).reshaped(*x.shape[:2], 1, 1, blocks, depth // blocks)
    return b.stored(exact_product(rows, words, factors, op.bits)).reshaped(*chosen.shape, columns)
