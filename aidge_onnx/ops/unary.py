"""Mathematical functions of one tensor, element by element."""

from collections.abc import Sequence

from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import Type


@operator()
class Abs(Operator):
    """The magnitude of x."""


@operator()
class Neg(Operator):
    """-x."""


@operator()
class Sign(Operator):
    """-1, 0 or 1. NaN stays NaN."""


@operator()
class Ceil(Operator):
    """x rounded up."""


@operator()
class Floor(Operator):
    """x rounded down."""


@operator()
class Round(Operator):
    """The nearest whole number. Ties go to the even one."""


@operator()
class Reciprocal(Operator):
    """1 / x."""


@operator()
class Sqrt(Operator):
    """The square root."""


@operator()
class Exp(Operator):
    """e to the power x."""


@operator()
class Expm1(Operator):
    """exp(x) - 1, accurate near 0."""


@operator()
class Log(Operator):
    """The natural logarithm."""


@operator()
class Log1p(Operator):
    """log(1 + x), accurate near 0."""


@operator()
class Erf(Operator):
    """The error function."""

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        return [value.type if value else None for value in inputs]  # only the schema of opset 9 takes integers


@operator()
class Sin(Operator):
    """The sine."""


@operator()
class Cos(Operator):
    """The cosine."""


@operator()
class Tan(Operator):
    """The tangent."""


@operator()
class Asin(Operator):
    """The inverse sine."""


@operator()
class Acos(Operator):
    """The inverse cosine."""


@operator()
class Atan(Operator):
    """The inverse tangent."""


@operator()
class Sinh(Operator):
    """The hyperbolic sine."""


@operator()
class Cosh(Operator):
    """The hyperbolic cosine."""


@operator()
class Tanh(Operator):
    """The hyperbolic tangent."""


@operator()
class Asinh(Operator):
    """The inverse hyperbolic sine."""


@operator()
class Acosh(Operator):
    """The inverse hyperbolic cosine."""


@operator()
class Atanh(Operator):
    """The inverse hyperbolic tangent."""
