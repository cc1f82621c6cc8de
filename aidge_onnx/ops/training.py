"""Losses, and one step of an optimizer."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from aidge_onnx.core.accuracy import Accuracy
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import Type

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

    accuracy = Accuracy("logarithm")
    reduction: Reduction = "mean"
    ignore_index: int | None = None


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
