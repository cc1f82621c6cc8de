import math
from collections.abc import Sequence

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined, constant
from aidge_onnx.backends.cpu.loops.expressions import Reducer
from aidge_onnx.backends.cpu.loops.nest import typical
from aidge_onnx.backends.cpu.loops.reducing import MAXIMUM, MINIMUM, PRODUCT, SUM, reduce_last
from aidge_onnx.backends.cpu.loops.tensor import Axis, Tensor, apply
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.code import where
from aidge_onnx.backends.cpu.rulebook import rule
from aidge_onnx.core.dtypes import FLOAT64, FLOATS, INT32, INT64
from aidge_onnx.core.sizes import Span
from aidge_onnx.ops.axes import axis_of
from aidge_onnx.ops.reduction import Reduction

_MOST_AT_ONCE = 2048
"""Beyond so many terms the inner axes are reduced first, which gives the threads and the lanes more to share."""
_REDUCERS = {ops.ReduceSum: SUM, ops.ReduceProd: PRODUCT, ops.ReduceMax: MAXIMUM, ops.ReduceMin: MINIMUM}


def reduced(b: Builder, reducer: Reducer, x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    x = b.viewable(x).widened()
    order = x.order
    long = [axis for axis in order if axis in axes and x.shape[axis] > 1]
    if len(long) > 1 and math.prod(typical(x.shape[axis]) for axis in long) > _MOST_AT_ONCE:
        x = b.stored(reduced(b, reducer, x, long[1:]))
    kept = [axis for axis in range(x.rank) if keepdims or axis not in axes]
    rows = x.view(
        [*(Axis(1) if i in axes else Axis(x.shape[i], i) for i in kept), *(Axis(x.shape[i], i) for i in axes)]
    )
    return reduce_last(len(axes), reducer, rows, order=[kept.index(i) for i in order if i in kept])


def mean(b: Builder, x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    return reduced(b, SUM, x, axes, keepdims) / math.prod(x.shape[axis] for axis in axes)


def _axes(op: Reduction, x: Tensor, given: Tensor | None) -> tuple[int, ...]:
    return op.reduced_axes(x.rank, constant(given) if given and given.size else None)


def squared(x: Tensor) -> Tensor:
    return apply(lambda x: x * x, x)


@rule(*_REDUCERS, dtypes=FLOATS | {INT32, INT64})
def reduce_plainly(b: Builder, op: Reduction, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return reduced(b, _REDUCERS[type(op)], x, _axes(op, x, axes), op.keepdims)


@rule(ops.ReduceMean, dtypes=FLOATS)
def reduce_mean(b: Builder, op: Reduction, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return mean(b, x, _axes(op, x, axes), op.keepdims)


@rule(ops.ReduceSumSquare, dtypes=FLOATS)
def reduce_sum_square(b: Builder, op: Reduction, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return reduced(b, SUM, squared(b.viewable(x)), _axes(op, x, axes), op.keepdims)


@rule(ops.ReduceL2, dtypes=FLOATS)
def reduce_l2(b: Builder, op: Reduction, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return apply(m.sqrt, reduce_sum_square(b, op, b.viewable(x).cast(FLOAT64), axes)).cast(x.widened().dtype)


def first_extreme(b: Builder, reducer: Reducer, x: Tensor, axis: int, keepdims: bool) -> Tensor:
    """The index of the first maximum or minimum, or of the first NaN."""
    x, size = b.stored(x), x.shape[axis]
    if size >= 2**31:
        raise Declined
    indices = Tensor.counting(Span(0, size)).reshaped(size, *[1] * (x.rank - axis - 1))
    indices = b.stored(indices.cast(INT32))
    extreme = b.stored(reduced(b, reducer, x, [axis]))
    found = apply(
        lambda index, x, extreme: where(x.equals(extreme) | m.is_nan(x), index, 2**31 - 1), indices, x, extreme
    )
    return reduced(b, MINIMUM, found, [axis], keepdims).cast(INT64)


@rule(ops.ArgMax, ops.ArgMin, dtypes=FLOATS | {INT32, INT64})
def arg_extreme(b: Builder, op: ops.ArgMax | ops.ArgMin, x: Tensor) -> Tensor:
    if op.select_last_index:
        raise Declined
    return first_extreme(
        b, MAXIMUM if isinstance(op, ops.ArgMax) else MINIMUM, x, axis_of(op.axis, x.rank), op.keepdims
    )
