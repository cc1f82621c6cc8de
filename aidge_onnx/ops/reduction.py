"""Reductions over axes, and running totals along one."""

from collections.abc import Sequence

from aidge_onnx.core.accuracy import EXACT, SUM, THRESHOLD, Accuracy
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.fields import constant_input
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.axes import axis_of, integers, operands


@operator(onnx="")
class Reduction(Operator):
    """The base of the Reduce operators. No axes means all of them, or with `noop_with_empty_axes` none."""

    axes: Sequence[int] | None = constant_input(1, default=None)
    keepdims: bool = True
    noop_with_empty_axes: bool = False

    def reduced_axes(self, rank: int, axes: Array | None) -> tuple[int, ...]:
        if axes is None or axes.size == 0:
            return () if self.noop_with_empty_axes else tuple(range(rank))
        chosen = {axis_of(axis, max(rank, 1)) for axis in integers(axes, "axes")}  # PyTorch gives scalars an axis
        return tuple(axis for axis in range(rank) if axis in chosen)

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None] | None:
        # The newest schemas refuse integers that older opsets take.
        x, axes = operands(inputs, 2)
        if not (x and x.type):
            return None
        if x.shape is None:
            return [x.tensor]
        if axes and axes.fixed is None and axes.shape != (0,):
            return [TensorType(x.tensor.dtype, (None,) * len(x.shape) if self.keepdims else None)]
        gone = self.reduced_axes(len(x.shape), axes.fixed if axes else None)
        shape = (1 if axis in gone else dim for axis, dim in enumerate(x.shape) if self.keepdims or axis not in gone)
        return [TensorType(x.tensor.dtype, tuple(shape))]


@operator()
class ReduceSum(Reduction):
    """The sum."""

    accuracy = SUM


@operator()
class ReduceMean(Reduction):
    """The mean. That of integers is rounded toward zero. That of nothing is undefined, and 0 as in onnxruntime."""

    accuracy = SUM


@operator()
class ReduceProd(Reduction):
    """The product."""


@operator()
class ReduceMax(Reduction):
    """The largest element. NaN wins."""

    accuracy = EXACT


@operator()
class ReduceMin(Reduction):
    """The smallest element. NaN wins."""

    accuracy = EXACT


@operator()
class ReduceSumSquare(Reduction):
    """The sum of squares."""

    accuracy = SUM


@operator()
class ReduceL1(Reduction):
    """The sum of magnitudes."""

    accuracy = SUM


@operator()
class ReduceL2(Reduction):
    """The square root of the sum of squares."""


@operator()
class ReduceLogSum(Reduction):
    """The logarithm of the sum."""

    accuracy = Accuracy("logarithm")


@operator()
class ReduceLogSumExp(Reduction):
    """log(sum(exp(x))), without overflow."""

    accuracy = Accuracy("logarithm")


@operator(onnx="")
class ArgReduction(Operator):
    """The base of ArgMax and ArgMin."""

    accuracy = THRESHOLD
    axis: int = 0
    keepdims: bool = True
    select_last_index: bool = False


@operator()
class ArgMax(ArgReduction):
    """The index of the largest element along an axis."""


@operator()
class ArgMin(ArgReduction):
    """The index of the smallest element along an axis."""


@operator(onnx="")
class Cumulative(Operator):
    """The base of CumSum and CumProd. With `exclusive`, an element is left out of its own total."""

    axis: int | None = constant_input(1, default=None)
    exclusive: bool = False
    reverse: bool = False


@operator()
class CumSum(Cumulative):
    """The running sum along an axis."""

    accuracy = SUM


@operator()
class CumProd(Cumulative):
    """The running product along an axis."""


@operator()
class LogCumSumExp(Operator):
    """log(CumSum(exp(x))), without overflow."""

    accuracy = Accuracy("logarithm")
    axis: int = 0
