"""Matrix products."""

import numpy as np

from aidge_onnx.backends.cpu.builder import Builder, Declined, constant
from aidge_onnx.backends.cpu.loops.expressions import Reducer
from aidge_onnx.backends.cpu.loops.nest import typical, typical_strides
from aidge_onnx.backends.cpu.loops.reducing import SUM, reduce_last
from aidge_onnx.backends.cpu.loops.tensor import Tensor, apply
from aidge_onnx.backends.cpu.loops.weights import recipe_step
from aidge_onnx.backends.cpu.native.maths import finite
from aidge_onnx.backends.cpu.rulebook import rule
from aidge_onnx.backends.cpu.rules.repetition import repetition_of
from aidge_onnx.core.dtypes import FLOAT32, FLOATS, HALVES, INT32, INT64, Array
from aidge_onnx.ops.matrix import Gemm, MatMul

_ROWS_WORTH_A_COPY = 8


def operand(b: Builder, x: Tensor) -> Tensor:
    """`x` in memory, as a reduction can read it again and again: halves are widened once."""
    if x.dtype in HALVES and x.weights:
        return Tensor.of(x.weights.then(_widened, shape=x.shape, dtype=FLOAT32))
    return b.stored(x.widened())


@recipe_step
def _widened(halves: Array) -> Array:
    return halves.astype(FLOAT32)


def checked_finite(b: Builder, x: Tensor) -> Tensor:
    """`x` in memory. NaN or an infinity in it leaves the node, or the call, to the registered kernels."""
    if not x.weights:
        return b.stored(apply(finite, x))
    if not np.isfinite(constant(x)).all():
        raise Declined
    return x


def swapped(x: Tensor) -> Tensor:
    return x.transposed([*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _readable(b: Builder, right: Tensor, rows: int) -> Tensor:
    """With enough rows to pay for it, a copy whose columns are neighbours and whose rows do not evict each other."""
    assert right.memory
    (down, across), rows = typical_strides(right.memory)[-2:], typical(rows)
    if right.weights or rows < _ROWS_WORTH_A_COPY or (across <= 1 and (down % 128 or rows < 8 * _ROWS_WORTH_A_COPY)):
        return right
    return b.write(right, b.spaced(right.shape, right.dtype))


def product(b: Builder, left: Tensor, right: Tensor, reducer: Reducer = SUM) -> Tensor:
    """As `numpy.matmul`."""
    left, right = operand(b, left), operand(b, right)
    if not (left.rank and right.rank) or left.shape[-1] != right.shape[-min(right.rank, 2)]:
        raise Declined
    if right.rank == 1:
        return reduce_last(1, reducer, left, right)
    if left.rank == 1:
        return reduce_last(1, reducer, left, swapped(right))
    (*batch, rows, depth), columns = left.shape, right.shape[-1]
    if (
        left.weights and not right.weights and typical(rows) > typical(columns)
    ):  # the lanes run along the weights, which are packed
        order = [*range(max(left.rank, right.rank))]
        order[-2:] = order[:-3:-1]
    else:
        order = None
        right = _readable(b, right, rows)
    left, right = left.reshaped(*batch, rows, 1, depth), swapped(right).reshaped(*right.shape[:-2], 1, columns, depth)
    return reduce_last(1, reducer, left, right, order=order)


@rule(MatMul, dtypes=FLOATS | {INT32, INT64})
def matmul(b: Builder, op: MatMul, left: Tensor, right: Tensor) -> Tensor:
    heads, repetition = right.rank - 3, repetition_of(right)
    if not (repetition and repetition.axis == heads == left.rank - 3 and left.shape[heads] == right.shape[heads]):
        return product(b, left, right)
    # The heads that share their keys or values get an axis of their own.
    *groups, depth, columns = repetition.distinct.shape
    left = operand(b, left).reshaped(*left.shape[:heads], groups[-1], repetition.times, *left.shape[-2:])
    y = product(b, left, repetition.distinct.reshaped(*groups, 1, depth, columns))
    parts = [[(lambda whole: whole.reshaped(*y.shape), y)]]
    return Tensor.deferred(b.result.dims, y.dtype, range(right.rank), lambda: parts)


@rule(Gemm, dtypes=FLOATS)
def gemm(b: Builder, op: Gemm, left: Tensor, right: Tensor, addend: Tensor | None = None) -> Tensor:
    if (left.rank, right.rank) != (2, 2):
        raise Declined
    left, right = (swapped(b.viewable(x)) if flip else x for x, flip in ((left, op.transA), (right, op.transB)))
    y = product(b, left, right)
    y = y if op.alpha == 1 else y * op.alpha
    if addend is None:
        return y
    addend = b.stored(addend).broadcast(y.shape)
    return y + (addend if op.beta == 1 else addend * op.beta) if op.beta else y
