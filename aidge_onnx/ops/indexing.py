"""Operators that read or write at indices, or find them by value. A negative index counts from the end."""

from collections.abc import Sequence
from typing import Literal

from aidge_onnx.core.accuracy import EXACT, GENERAL, THRESHOLD, Accuracy
from aidge_onnx.core.dtypes import INT64
from aidge_onnx.core.fields import constant_input
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.axes import axis_of, operands

Combination = Literal["none", "add", "mul", "max", "min", "mean"]


@operator()
class Gather(Operator):
    """The slices at the indices along `axis`."""

    exact = True
    axis: int = 0


@operator()
class GatherElements(Operator):
    """For each index, the element at the same position but for `axis`, where the index applies."""

    exact = True
    axis: int = 0


@operator()
class GatherND(Operator):
    """The slices at the coordinates in the last axis of the indices, within each of the shared leading axes."""

    exact = True
    batch_dims: int = 0


@operator()
class ScatterElements(Operator):
    """The data, with updates written or combined where GatherElements would read."""

    axis: int = 0
    reduction: Combination = "none"

    @property
    def accuracy(self) -> Accuracy:
        return EXACT if self.reduction in ("none", "max", "min") else GENERAL


@operator()
class Scatter(Operator):
    """The name of ScatterElements before opset 11."""

    exact = True
    axis: int = 0


@operator()
class ScatterND(Operator):
    """The data, with updates written or combined where GatherND would read."""

    reduction: Combination = "none"

    @property
    def accuracy(self) -> Accuracy:
        return EXACT if self.reduction in ("none", "max", "min") else GENERAL


@operator()
class TensorScatter(Operator):
    """A cache, with an update written along `axis` from each sample's own position on."""

    exact = True
    axis: int = -2
    mode: Literal["linear", "circular"] = "linear"


@operator()
class Compress(Operator):
    """The slices along `axis`, or without one the elements, for which the condition is true."""

    exact = True
    axis: int | None = None


@operator()
class NonZero(Operator):
    """The coordinates of the elements that are not zero, one column each."""

    accuracy = THRESHOLD


@operator()
class TopK(Operator):
    """The k largest or smallest elements along `axis`, and their indices. Of equal elements the first comes first."""

    accuracy = THRESHOLD
    k: Sequence[int] | None = constant_input(1, default=None)
    """A vector of one element, as in ONNX."""
    axis: int = -1
    largest: bool = True
    sorted: bool = True

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None] | None:
        """ONNX gives the types, but refuses a k of 0, which a model computes when it has found nothing."""
        x, k = operands(inputs, 2)
        if not (x and x.type and k and k.fixed is not None and k.fixed.tolist() == [0]):
            return None
        if (shape := x.shape) is not None:
            axis = axis_of(self.axis, len(shape))
            shape = (*shape[:axis], 0, *shape[axis + 1 :])
        return [TensorType(x.tensor.dtype, shape), TensorType(INT64, shape)]


@operator()
class Unique(Operator):
    """The distinct elements or slices, where each first occurs, which of them each input is, and their counts."""

    accuracy = THRESHOLD
    axis: int | None = None
    sorted: bool = True


@operator()
class OneHot(Operator):
    """A new `axis` of length depth, that holds the second of the values at each index and the first elsewhere."""

    exact = True
    axis: int = -1
    negative_indices: bool = True
    """A negative index counts from the end. Before opset 11 it selected nothing."""
