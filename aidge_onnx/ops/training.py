"""Losses, Dropout, and one step of an optimizer."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from aidge_onnx.core.accuracy import EXACT, Accuracy
from aidge_onnx.core.dtypes import BOOL
from aidge_onnx.core.fields import constant_input
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.axes import operands

Reduction = Literal["none", "sum", "mean"]
TRAINING = "ai.onnx.preview.training"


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


class Optimizer(Operator):
    """(rate, step, *weights, *gradients, *states) -> (*weights, *states)."""

    states: ClassVar[int] = 1
    """How many tensors it keeps for each weight."""

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        types = [value.type if value else None for value in inputs[2:]]
        count, rest = divmod(len(types), 2 + self.states)
        if rest or not count:
            raise ValueError(f"each weight needs a gradient and {self.states} more tensors")
        return types[:count] + types[2 * count :]


@operator(domain=TRAINING)
class Momentum(Optimizer):
    """Gradient descent with momentum."""

    alpha: float
    beta: float
    mode: Literal["standard", "nesterov"]
    norm_coefficient: float


@operator(domain=TRAINING)
class Adagrad(Optimizer):
    """Gradient descent, scaled by the root of the sum of squared gradients."""

    decay_factor: float = 0.0
    epsilon: float = 1e-6
    norm_coefficient: float = 0.0


@operator(domain=TRAINING)
class Adam(Optimizer):
    """Gradient descent by running averages of the gradient and of its square."""

    states = 2
    alpha: float = 0.9
    beta: float = 0.999
    epsilon: float = 1e-6
    norm_coefficient: float = 0.0
    norm_coefficient_post: float = 0.0
