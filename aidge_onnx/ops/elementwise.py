"""Operators that work element by element, with NumPy's broadcasting: functions, arithmetic, logic and activations."""

from collections.abc import Sequence
from typing import Literal

from aidge_onnx.core.accuracy import ARITHMETIC, EXACT, FUNCTION, GATED, GENERAL, NEAR_ONE, SUM, THRESHOLD, Accuracy
from aidge_onnx.core.dtypes import BOOL, DType
from aidge_onnx.core.fields import attribute, constant_input
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.axes import axis_of, operands


class KeepsType(Operator):
    """The base of operators of one input whose type ONNX does not infer, or not for every dtype that they take."""

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type | None]:
        (x,) = inputs
        return [x.type if x else None]


@operator()
class Abs(Operator):
    """The magnitude of x."""

    accuracy = EXACT


@operator()
class Neg(Operator):
    """-x."""

    accuracy = EXACT


@operator()
class Sign(Operator):
    """-1, 0 or 1. NaN stays NaN."""

    accuracy = THRESHOLD


@operator()
class Ceil(Operator):
    """x rounded up."""

    accuracy = THRESHOLD


@operator()
class Floor(Operator):
    """x rounded down."""

    accuracy = THRESHOLD


@operator()
class Round(Operator):
    """The nearest whole number. Ties go to the even one."""

    accuracy = THRESHOLD


@operator()
class Reciprocal(Operator):
    """1 / x."""

    accuracy = ARITHMETIC


@operator()
class Sqrt(Operator):
    """The square root."""

    accuracy = ARITHMETIC


@operator()
class Exp(Operator):
    """e to the power x."""

    accuracy = FUNCTION


@operator()
class Expm1(Operator):
    """exp(x) - 1, accurate near 0."""

    accuracy = FUNCTION


@operator()
class Log(Operator):
    """The natural logarithm."""

    accuracy = FUNCTION


@operator()
class Log1p(Operator):
    """log(1 + x), accurate near 0."""

    accuracy = FUNCTION


@operator()
class Erf(KeepsType):
    """The error function."""

    accuracy = FUNCTION


@operator()
class Sin(Operator):
    """The sine."""

    accuracy = Accuracy("periodic")


@operator()
class Cos(Operator):
    """The cosine."""

    accuracy = Accuracy("periodic")


@operator()
class Tan(Operator):
    """The tangent."""

    accuracy = FUNCTION


@operator()
class Asin(Operator):
    """The inverse sine."""

    accuracy = FUNCTION


@operator()
class Acos(Operator):
    """The inverse cosine."""

    accuracy = FUNCTION


@operator()
class Atan(Operator):
    """The inverse tangent."""

    accuracy = FUNCTION


@operator()
class Sinh(Operator):
    """The hyperbolic sine."""

    accuracy = FUNCTION


@operator()
class Cosh(Operator):
    """The hyperbolic cosine."""

    accuracy = FUNCTION


@operator()
class Tanh(Operator):
    """The hyperbolic tangent."""

    accuracy = FUNCTION


@operator()
class Asinh(Operator):
    """The inverse hyperbolic sine."""

    accuracy = FUNCTION


@operator()
class Acosh(Operator):
    """The inverse hyperbolic cosine."""

    accuracy = FUNCTION


@operator()
class Atanh(Operator):
    """The inverse hyperbolic tangent."""

    accuracy = FUNCTION


@operator(onnx="")
class Binary(Operator):
    """The base of the operators that had a broadcasting of their own before opset 7."""

    axis: int | None = None
    """The axis of the first input at which the shape of the second starts. None aligns their ends, as NumPy does."""

    def aligned(self, first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
        """The shape under which the second input broadcasts by NumPy's rule."""
        if self.axis is None:
            return tuple(second)
        if all(size == 1 for size in second):
            return ()
        shape = (*second, *[1] * (len(first) - axis_of(self.axis, len(first)) - len(second)))
        covered = first[self.axis :]
        if len(shape) != len(covered) or any(size not in (1, full) for size, full in zip(shape, covered, strict=True)):
            raise ValueError(f"the shape {list(second)} does not lie at axis {self.axis} of {list(first)}")
        return shape

    def result_dtype(self, dtype: DType) -> DType:
        return dtype

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None] | None:
        a, b = operands(inputs, 2)
        if self.axis is None or not (a and a.type and b and b.type):
            return None
        if a.dtype != b.dtype:
            raise ValueError("its inputs must have one dtype")
        return [TensorType(self.result_dtype(a.tensor.dtype), a.shape)]


@operator()
class Add(Binary):
    """a + b."""

    accuracy = ARITHMETIC


@operator()
class Sub(Binary):
    """a - b."""

    accuracy = ARITHMETIC


@operator()
class Mul(Binary):
    """a * b."""

    accuracy = ARITHMETIC


@operator()
class Div(Binary):
    """a / b. Integers are rounded toward zero, and dividing one by zero is an error."""

    accuracy = ARITHMETIC


@operator()
class Pow(Binary):
    """a to the power b, in the dtype of a."""

    accuracy = FUNCTION


@operator()
class Mod(Operator):
    """The remainder of a / b, with the sign of b, or with `fmod` that of a."""

    accuracy = Accuracy("elementwise", ulps=2, jumps=True)
    fmod: bool = False


@operator()
class Sum(Operator):
    """The sum of all inputs."""

    accuracy = SUM


@operator()
class Mean(Operator):
    """The mean of all inputs."""

    accuracy = SUM


@operator()
class Max(Operator):
    """The largest of all inputs. NaN wins."""

    accuracy = EXACT


@operator()
class Min(Operator):
    """The smallest of all inputs. NaN wins."""

    accuracy = EXACT


@operator(onnx="")
class Predicate(Binary):
    """The base of the binary operators that give booleans."""

    exact = True

    def result_dtype(self, dtype: DType) -> DType:
        return BOOL


class Comparison(Predicate):
    accuracy = THRESHOLD


@operator()
class Equal(Comparison):
    """a == b."""


@operator()
class Less(Comparison):
    """a < b."""


@operator()
class Greater(Comparison):
    """a > b."""


@operator()
class LessOrEqual(Comparison):
    """a <= b."""


@operator()
class GreaterOrEqual(Comparison):
    """a >= b."""


@operator()
class And(Predicate):
    """a and b."""


@operator()
class Or(Predicate):
    """a or b."""


@operator()
class Xor(Predicate):
    """a or b, but not both."""


@operator()
class Not(Operator):
    """not x."""


@operator()
class BitwiseAnd(Operator):
    """a & b."""


@operator()
class BitwiseOr(Operator):
    """The bits that are set in a or in b."""


@operator()
class BitwiseXor(Operator):
    """a ^ b."""


@operator()
class BitwiseNot(Operator):
    """~x."""


@operator()
class BitShift(Operator):
    """a << b or a >> b. A shift that is negative or too long leaves only the fill: zeros, or the sign for RIGHT."""

    direction: Literal["LEFT", "RIGHT"]


@operator()
class IsNaN(Operator):
    """Whether x is NaN."""

    exact = True


@operator()
class IsInf(Operator):
    """Whether x is an infinity of a sign that is looked for."""

    exact = True
    detect_negative: bool = True
    detect_positive: bool = True


@operator()
class Where(Operator):
    """The second input where the first is true, else the third."""

    exact = True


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

    accuracy = GENERAL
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

    accuracy = GATED
    approximate: Literal["none", "tanh"] = "none"


@operator()
class SwiGLU(Operator):
    """Swish(a) * b, for two tensors of one shape."""

    accuracy = GATED
    alpha: float = 1.0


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
