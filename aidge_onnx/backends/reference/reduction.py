import math
from collections.abc import Callable
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import BOOL, FLOAT64, FLOATS, INTEGERS, NUMBERS, Array, DType
from aidge_onnx.ops.axes import axis_of, scalar
from aidge_onnx.ops.reduction import ArgReduction, Cumulative, Reduction

Axes = tuple[int, ...]
Formula = Callable[[Array, Axes], Any]


def _reduces(op_class: type[Reduction], dtypes: frozenset[DType] = NUMBERS) -> Callable[[Formula], Formula]:
    """Register a formula that keeps the reduced axes, and may give a wider dtype."""

    def register(formula: Formula) -> Formula:
        def kernel(op: Reduction, x: Array, axes: Array | None = None) -> Array:
            reduced = op.reduced_axes(x.ndim, axes)
            result = np.asarray(formula(x, reduced)).astype(x.dtype, copy=False)
            return result if op.keepdims else result.squeeze(reduced)

        kernel.__name__ = formula.__name__
        register_forward(op_class, "reference", dtypes)(kernel)
        return formula

    return register


@_reduces(ops.ReduceSum)
def reduce_sum(x: Array, axes: Axes) -> Any:
    # NumPy adds pairwise only along the innermost axis. Along the others, float32 would drift.
    return x.sum(axes, FLOAT64 if x.dtype in FLOATS else None, keepdims=True)


@_reduces(ops.ReduceMean)
def reduce_mean(x: Array, axes: Axes) -> Any:
    total, count = reduce_sum(x, axes), max(math.prod(x.shape[axis] for axis in axes), 1)
    return (total - np.fmod(total, count)) // count if x.dtype in INTEGERS else total / count


@_reduces(ops.ReduceProd)
def reduce_prod(x: Array, axes: Axes) -> Any:
    return x.prod(axes, keepdims=True)


@_reduces(ops.ReduceMax, NUMBERS | {BOOL})
def reduce_max(x: Array, axes: Axes) -> Any:
    return x.max(axes, keepdims=True, initial=_extremes(x.dtype)[0])


@_reduces(ops.ReduceMin, NUMBERS | {BOOL})
def reduce_min(x: Array, axes: Axes) -> Any:
    return x.min(axes, keepdims=True, initial=_extremes(x.dtype)[1])


def _extremes(dtype: DType) -> tuple[float, float]:
    if dtype in INTEGERS:
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == BOOL else (-np.inf, np.inf)


@_reduces(ops.ReduceSumSquare)
def reduce_sum_square(x: Array, axes: Axes) -> Any:
    return reduce_sum(np.square(x), axes)


@_reduces(ops.ReduceL1)
def reduce_l1(x: Array, axes: Axes) -> Any:
    return reduce_sum(np.abs(x), axes)


@_reduces(ops.ReduceL2)
def reduce_l2(x: Array, axes: Axes) -> Any:
    return np.sqrt(reduce_sum_square(x.astype(FLOAT64), axes))


@_reduces(ops.ReduceLogSum)
def reduce_log_sum(x: Array, axes: Axes) -> Any:
    return np.log(reduce_sum(x, axes))


@_reduces(ops.ReduceLogSumExp)
def reduce_log_sum_exp(x: Array, axes: Axes) -> Any:
    x = x.astype(FLOAT64)
    shift = np.nan_to_num(reduce_max(x, axes), posinf=0, neginf=0)
    return reduce_log_sum(np.exp(x - shift), axes) + shift


@register_forward(ops.ArgMax, "reference", NUMBERS)
@register_forward(ops.ArgMin, "reference", NUMBERS)
def arg_extreme(op: ArgReduction, x: Array) -> Array:
    axis, find = axis_of(op.axis, x.ndim), np.argmax if isinstance(op, ops.ArgMax) else np.argmin
    found = x.shape[axis] - 1 - find(np.flip(x, axis), axis) if op.select_last_index else find(x, axis)
    return np.expand_dims(found, axis) if op.keepdims else np.asarray(found)


@register_forward(ops.CumSum, "reference", NUMBERS)
@register_forward(ops.CumProd, "reference", NUMBERS)
def cumulative(op: Cumulative, x: Array, axis: Array) -> Array:
    along = axis_of(int(scalar(axis, "axis")), x.ndim)
    accumulate: Callable[..., Array] = np.cumulative_sum if isinstance(op, ops.CumSum) else np.cumulative_prod
    order = slice(None, None, -1 if op.reverse else 1)
    totals = accumulate(np.moveaxis(x, along, -1)[..., order], axis=-1, dtype=x.dtype, include_initial=op.exclusive)
    return np.moveaxis(totals[..., : x.shape[along]][..., order], -1, along)


@register_forward(ops.LogCumSumExp, "reference", FLOATS)
def log_cum_sum_exp(op: ops.LogCumSumExp, x: Array) -> Array:
    return np.logaddexp.accumulate(x, axis_of(op.axis, x.ndim), FLOAT64).astype(x.dtype)
