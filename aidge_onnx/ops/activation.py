"""Activation functions."""

from collections.abc import Sequence
from typing import Literal

from aidge_onnx.core.accuracy import ARITHMETIC, EXACT, GATED, NEAR_ONE, THRESHOLD, Accuracy
from aidge_onnx.core.fields import attribute, constant_input
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.ops.arithmetic import Binary


@operator(onnx="Relu")
class ReLU(Operator):
    """max(x, 0). NaN stays NaN."""

    accuracy = EXACT


@operator(onnx="LeakyRelu")
class LeakyReLU(Operator):
    """x where x >= 0, else negative_slope * x."""

    accuracy = ARITHMETIC
    negative_slope: float = attribute("alpha", default=0.01)


@operator()
class PRelu(Binary):
    """x where x >= 0, else slope * x. The slope is the second input, and `axis` applies only if that is a vector."""

    accuracy = ARITHMETIC

    def aligned(self, first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
        return super().aligned(first, second) if len(second) == 1 < len(first) else tuple(second)


@operator()
class ThresholdedRelu(Operator):
    """x where x > alpha, else 0."""

    accuracy = THRESHOLD
    alpha: float = 1.0


@operator()
class Clip(Operator):
    """min(max(x, min), max). A bound that is left out is the dtype's last finite number. NaN stays NaN."""

    exact = True
    min: float | None = constant_input(1, dtype=None, default=None)
    max: float | None = constant_input(2, dtype=None, default=None)


@operator()
class Shrink(Operator):
    """x + bias below -lambd, x - bias above lambd, and 0 between them."""

    accuracy = Accuracy("elementwise", ulps=2, jumps=True)
    bias: float = 0.0
    lambd: float = 0.5


@operator()
class Elu(Operator):
    """x where x >= 0, else alpha * (exp(x) - 1)."""

    accuracy = NEAR_ONE
    alpha: float = 1.0


@operator()
class Selu(Operator):
    """gamma * Elu(x)."""

    accuracy = NEAR_ONE
    alpha: float = 1.6732631921768188
    gamma: float = 1.0507010221481323


@operator()
class Celu(Operator):
    """max(0, x) + min(0, alpha * (exp(x / alpha) - 1))."""

    accuracy = NEAR_ONE
    alpha: float = 1.0

    def validate(self) -> None:
        if self.alpha == 0:
            raise ValueError("alpha cannot be 0")


@operator()
class Sigmoid(Operator):
    """1 / (1 + exp(-x))."""

    accuracy = NEAR_ONE


@operator()
class HardSigmoid(Operator):
    """alpha * x + beta, clipped to [0, 1]."""

    accuracy = NEAR_ONE
    alpha: float = 0.2
    beta: float = 0.5


@operator()
class Swish(Operator):
    """x * Sigmoid(alpha * x)."""

    accuracy = GATED
    alpha: float = 1.0


@operator()
class HardSwish(Operator):
    """x * HardSigmoid(x), with alpha 1/6 and beta 1/2."""

    accuracy = GATED


@operator()
class Softplus(Operator):
    """log(1 + exp(x))."""

    accuracy = NEAR_ONE


@operator()
class Softsign(Operator):
    """x / (1 + |x|)."""

    accuracy = ARITHMETIC


@operator()
class Mish(Operator):
    """x * tanh(Softplus(x))."""

    accuracy = GATED


@operator()
class Gelu(Operator):
    """x times the chance that a standard normal variable is below x."""

    accuracy = GATED
    approximate: Literal["none", "tanh"] = "none"


@operator()
class GeGLU(Operator):
    """Gelu(a) * b, for two tensors of one shape."""

    approximate: Literal["none", "tanh"] = "none"


@operator()
class SwiGLU(Operator):
    """Swish(a) * b, for two tensors of one shape."""

    alpha: float = 1.0
