import math
from collections.abc import Sequence

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT32, INT64
from aidge_onnx.core.operator import Operator
from aidge_onnx.export_c.builder import Builder, rule
from aidge_onnx.export_c.calls import Out, Table, walk
from aidge_onnx.export_c.rules.elementwise import NUMERIC
from aidge_onnx.export_c.syntax import Refused
from aidge_onnx.export_c.tensors import Tensor, array_of
from aidge_onnx.ops.axes import axis_of, scalar
from aidge_onnx.ops.reduction import ArgReduction, Cumulative, Reduction

_REDUCTIONS: dict[type[Operator], tuple[str, str, str]] = {
    ops.ReduceSum: ("add", "same", ""),
    ops.ReduceProd: ("mul", "same", ""),
    ops.ReduceMin: ("min", "same", ""),
    ops.ReduceMax: ("max", "same", ""),
    ops.GlobalMaxPool: ("max", "same", ""),
    ops.ReduceL1: ("add", "abs", ""),
    ops.ReduceSumSquare: ("add", "square", ""),
    ops.ReduceL2: ("add", "square", "sqrt"),
    ops.ReduceLogSum: ("add", "same", "log"),
}
"""What joins the elements, what is first made of each, and what is then made of the total."""


def reduced_axes(op: Operator, x: Tensor, axes: Tensor | None = None) -> tuple[int, ...]:
    """Of a reduction or a global pool."""
    return op.reduced_axes(x.rank, array_of(axes)) if isinstance(op, Reduction) else tuple(range(2, x.rank))


def kept_shape(x: Tensor, axes: Sequence[int]) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(x.shape)]


def reduction_walks(x: Tensor, axes: Sequence[int], y: Tensor) -> tuple[Table, Table]:
    """Over the result, and over what becomes one element of it."""
    if not x.size:
        raise Refused("its input is empty")
    kept = kept_shape(x, axes)
    along = x.window([size if axis in axes else 1 for axis, size in enumerate(x.shape)], x.strides)
    return walk(y.viewed(*kept), x.window(kept, x.strides), role="kept"), walk(along, along, role="along")


def row_walks(x: Tensor, axis: int, y: Tensor) -> tuple[Table, Table]:
    """Over the rows, and along one. The result has the input's rank."""
    row = Table("axis", [(x.shape[axis], y.strides[axis], x.strides[axis], 0, 0)], "row")
    return walk(y.part(axis, 0), x.part(axis, 0), role="kept"), row


def reduce(b: Builder, join: str, term: str, x: Tensor, axes: Sequence[int], y: Tensor | None = None) -> Tensor:
    y = y or Tensor.new(x.dtype, kept_shape(x, axes), x.order)
    b.call(f"reduce_{join}_{term}_{x.word}", *reduction_walks(x, axes, y), _start(b, join, x), x, Out(y))
    return y


def mean(b: Builder, term: str, x: Tensor, axes: Sequence[int], y: Tensor | None = None) -> Tensor:
    y = reduce(b, "add", term, x, axes, y)
    return b.apply("div", y, math.prod(x.shape[axis] for axis in axes), to=y)


def _start(b: Builder, join: str, x: Tensor) -> Tensor:
    low, high = (-np.inf, np.inf) if x.dtype == FLOAT32 else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return b.constant({"add": 0, "mul": 1, "max": low, "min": high}[join], "start", x.dtype)


@rule(*_REDUCTIONS, dtypes=NUMERIC)
def reduction(b: Builder, op: Operator, x: Tensor, axes: Tensor | None = None) -> Tensor:
    join, term, last = _REDUCTIONS[type(op)]
    y = reduce(b, join, term, x, reduced_axes(op, x, axes), b.result(x))
    return b.apply(last, y, to=y) if last else y


@rule(ops.ReduceMean, ops.GlobalAveragePool)
def reduce_mean(b: Builder, op: Operator, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return mean(b, "same", x, reduced_axes(op, x, axes), b.result(x))


@rule(ops.ReduceLogSumExp)
def log_sum_exp(b: Builder, op: Operator, x: Tensor, given: Tensor | None = None) -> Tensor:
    axes, y, largest = reduced_axes(op, x, given), b.result(x), float(np.finfo(FLOAT32).max)
    top = b.apply("clip", reduce(b, "max", "same", x, axes), -largest, largest)
    reduce(b, "add", "exp", b.apply("sub", x, top), axes, y)
    return b.apply("add", b.apply("log", y, to=y), top.viewed(*y.shape), to=y)


@rule(ops.ArgMax, ops.ArgMin, dtypes=NUMERIC)
def arg_extreme(b: Builder, op: ArgReduction, x: Tensor) -> Tensor:
    name, axis = "max" if isinstance(op, ops.ArgMax) else "min", axis_of(op.axis, x.rank)
    return find_extreme(b, name, x, axis, op.select_last_index).viewed(*b.shape)


def find_extreme(b: Builder, name: str, x: Tensor, axis: int, takes_last: bool = False) -> Tensor:
    if not x.size:
        raise Refused("its input is empty")
    y = Tensor.new(INT64, kept_shape(x, [axis]))
    b.call(f"arg_{name}_{x.word}", *row_walks(x, axis, y), takes_last, x, Out(y))
    return y


@rule(ops.CumSum, ops.CumProd, dtypes=NUMERIC, wish="as its result")
def cumulative(b: Builder, op: Cumulative, x: Tensor, given: Tensor) -> Tensor:
    axis, y = axis_of(int(scalar(given.array, "axis")), x.rank), b.result(x)
    join = "add" if isinstance(op, ops.CumSum) else "mul"
    order = [slice(None, None, -1 if op.reverse and i == axis else 1) for i in range(x.rank)]
    source, target = x.sliced(order), y.sliced(order)
    arguments = *row_walks(source, axis, target), op.exclusive, _start(b, join, x), source, Out(target)
    b.call(f"accumulate_{join}_{x.word}", *arguments, overwrites=True)
    return y
