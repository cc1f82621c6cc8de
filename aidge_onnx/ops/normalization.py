"""Normalisations, and Softmax with its kin."""

from collections.abc import Sequence
from typing import Literal

from aidge_onnx.core.accuracy import THRESHOLD, Accuracy
from aidge_onnx.core.dtypes import FLOAT32, DType
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.axes import axis_of
from aidge_onnx.ops.elementwise import KeepsType


class Stashing(Operator):
    """It has a `stash_type`. Some exporters write 0 there, which names no type, and so leaves the default."""

    def __post_init__(self) -> None:
        if isinstance(code := vars(self)["stash_type"], int) and code == 0:
            object.__setattr__(self, "stash_type", FLOAT32)
        super().__post_init__()


@operator()
class BatchNormalization(Operator):
    """(x - mean) / sqrt(var + epsilon) * scale + bias, per channel.

    In training mode it uses the batch's own statistics, and also gives the updated running mean and variance and,
    before opset 14, the batch's mean and variance.
    """

    accuracy = Accuracy("normalization")
    epsilon: float = 1e-5
    momentum: float = 0.9
    training_mode: bool = False
    spatial: bool = True
    """If not, there are statistics for each element of a sample. Only opsets before 9 can say so."""

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type | None] | None:
        x, _, _, mean, _ = inputs
        return [x.type if x else None, *[mean.type if mean else None] * 4]


@operator()
class InstanceNormalization(Operator):
    """Each channel of each sample at mean 0 and variance 1, then scaled and shifted per channel."""

    accuracy = Accuracy("normalization")
    epsilon: float = 1e-5


@operator()
class GroupNormalization(Stashing):
    """Each group of channels of each sample at mean 0 and variance 1, then scaled and shifted per channel."""

    accuracy = Accuracy("normalization")
    num_groups: int
    epsilon: float = 1e-5
    stash_type: DType = FLOAT32
    per_group: bool = False
    """The scale and the bias have one entry for each group, as they did before opset 21."""

    def validate(self) -> None:
        if self.num_groups < 1:
            raise ValueError(f"num_groups must be positive, not {self.num_groups}")

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type | None]:
        return [inputs[0].type if inputs[0] else None]


@operator()
class LayerNormalization(Stashing):
    """Mean 0 and variance 1 over the axes from `axis` on, then scaled and shifted. Also the mean and 1 / deviation."""

    accuracy = Accuracy("normalization")
    axis: int = -1
    epsilon: float = 1e-5
    stash_type: DType = FLOAT32


@operator()
class RMSNormalization(Stashing):
    """x over its root mean square on the axes from `axis` on, times the scale, whose dtype it takes."""

    accuracy = Accuracy("normalization")
    axis: int = -1
    epsilon: float = 1e-5
    stash_type: DType = FLOAT32

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type | None] | None:
        x, scale = inputs
        return [TensorType(scale.dtype, x.shape)] if x and scale and scale.dtype is not None else None


@operator()
class MeanVarianceNormalization(KeepsType):
    """(x - mean) / (deviation + epsilon) over `axes`, or over all if there are none."""

    accuracy = Accuracy("normalization")
    axes: Ints = (0, 2, 3)
    epsilon: float = 1e-9


@operator()
class LpNormalization(Operator):
    """x over its p-norm along `axis`, or 0 where that is 0."""

    axis: int = -1
    p: Literal[1, 2] = 2


@operator()
class LRN(Operator):
    """x / (bias + alpha * the mean square of `size` neighbouring channels) ** beta."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0

    def validate(self) -> None:
        if self.size < 1:
            raise ValueError(f"size must be positive, not {self.size}")


@operator(onnx="")
class RowWise(Operator):
    """The base of the operators that weigh each element against the others of its row."""

    axis: int = -1
    flatten: bool = False
    """A row spans `axis` and all the axes after it, as it did before opset 13."""

    def row_axes(self, rank: int) -> tuple[int, ...]:
        axis = axis_of(self.axis, rank)
        return tuple(range(axis, rank)) if self.flatten else (axis,)


@operator()
class Softmax(RowWise):
    """exp(x), divided by its sum over the row."""

    accuracy = Accuracy("softmax")


@operator()
class LogSoftmax(RowWise):
    """log(Softmax(x))."""

    accuracy = Accuracy("logarithm")


@operator()
class Hardmax(RowWise):
    """1 at the first largest element of each row, and 0 elsewhere."""

    accuracy = THRESHOLD
