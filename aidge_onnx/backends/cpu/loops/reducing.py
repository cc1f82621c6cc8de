"""Sums, extremes and sums of products, as lazy tensors."""

import math
from collections.abc import Sequence
from operator import add, mul

import numpy as np

from aidge_onnx.backends.cpu.loops.expressions import Reduce, Reducer
from aidge_onnx.backends.cpu.loops.tensor import Tensor
from aidge_onnx.backends.cpu.native.maths import maximum, minimum
from aidge_onnx.core.sizes import broadcast_shapes

SUM = Reducer(add, lambda dtype: 0, in_blocks=True)
SUM_IN_ORDER = Reducer(add, lambda dtype: 0, in_order=True)
PRODUCT = Reducer(mul, lambda dtype: 1)
MAXIMUM = Reducer(maximum, lambda dtype: -math.inf if dtype.kind == "f" else np.iinfo(dtype).min, cost=3)
MINIMUM = Reducer(minimum, lambda dtype: math.inf if dtype.kind == "f" else np.iinfo(dtype).max, cost=3)


def reduce_last(axes: int, reducer: Reducer, *factors: Tensor, order: Sequence[int] | None = None) -> Tensor:
    """Reduce the last `axes` axes of one tensor, or sum those of the product of two."""
    shape = broadcast_shapes(*(factor.shape for factor in factors))
    kept, operands = len(shape) - axes, tuple(factor.broadcast(shape).widened().expr for factor in factors)
    assert not any(factor.pending for factor in factors)
    dtype = operands[0].dtype if reducer.dtype is None else reducer.dtype
    result = Tensor(shape[:kept], Reduce(dtype, reducer, operands, shape[kept:]))
    return result.preferring(order or range(kept))


def dot_last(axes: int, a: Tensor, b: Tensor, order: Sequence[int] | None = None) -> Tensor:
    return reduce_last(axes, SUM, a, b, order=order)
