"""Losses, and Dropout."""

from collections.abc import Sequence
from typing import Literal

from aidge_onnx.core.accuracy import EXACT, Accuracy
from aidge_onnx.core.dtypes import BOOL
from aidge_onnx.core.fields import constant_input
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.axes import operands

Reduction = Literal["none", "sum", "mean"]


@operator()
class NegativeLogLikelihoodLoss(Operator):
    """Minus the log-probability of each target class, times that class's weight. The mean is a weighted one."""

    reduction: Reduction = "mean"
    ignore_index: int | None = None


@operator()
class SoftmaxCrossEntropyLoss(Operator):
    """NegativeLogLikelihoodLoss of the scores' LogSoftmax, which is the second output."""

    accuracy = Accuracy(floor=16)
    reduction: Reduction = "mean"
    ignore_index: int | None = None


@operator()
class Dropout(Operator):
    """The input. In training mode, a `ratio` of it is zeroed at random and the rest scaled up. Also what was kept."""

    accuracy = EXACT
    seed: int | None = None
    float_mask: bool = False
    """The mask has the dtype of the data, as it did before opset 10."""
    ratio: float | None = constant_input(1, dtype="float32", default=None)
    training_mode: bool | None = constant_input(2, dtype="bool", default=None)

    def is_random(self, inputs: Sequence[Value | None]) -> bool:
        _, ratio, training = operands(inputs, 3)
        return training is not None and not any(
            v and v.fixed is not None and not v.fixed.any() for v in (ratio, training)
        )

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type] | None:
        x = inputs[0]
        if not x or x.dtype is None:
            return None
        return [x.tensor, x.tensor if self.float_mask else TensorType(BOOL, x.shape)]
