"""Mathematical functions of one tensor, element by element."""

from collections.abc import Sequence

from aidge_onnx.core.accuracy import ARITHMETIC, EXACT, FUNCTION, NEAR_ONE, THRESHOLD
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import Type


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


@operator()
class Log(Operator):
    """The natural logarithm."""

    accuracy = NEAR_ONE


@operator()
class Log1p(Operator):
    """log(1 + x), accurate near 0."""


@operator()
class Erf(Operator):
    """The error function."""

    accuracy = FUNCTION

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        return [value.type if value else None for value in inputs]  # only the schema of opset 9 takes integers


@operator()
class Sin(Operator):
    """The sine."""

    accuracy = NEAR_ONE


@operator()
class Cos(Operator):
    """The cosine."""

    accuracy = NEAR_ONE


@operator()
class Tan(Operator):
    """The tangent."""

    accuracy = FUNCTION


@operator()
class Asin(Operator):
    """The inverse sine."""

    accuracy = NEAR_ONE


@operator()
class Acos(Operator):
    """The inverse cosine."""

    accuracy = NEAR_ONE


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

    accuracy = NEAR_ONE


@operator()
class Acosh(Operator):
    """The inverse hyperbolic cosine."""

    accuracy = NEAR_ONE


@operator()
class Atanh(Operator):
    """The inverse hyperbolic tangent."""

    accuracy = NEAR_ONE
