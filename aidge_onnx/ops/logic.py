"""Comparisons, logic, and operations on bits."""

from typing import Literal

from aidge_onnx.core.accuracy import THRESHOLD
from aidge_onnx.core.dtypes import BOOL, DType
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.ops.arithmetic import Binary


@operator(onnx="")
class Predicate(Binary):
    """The base of the binary operators that give booleans."""

    exact = True

    def result_dtype(self, dtype: DType) -> DType:
        return BOOL


@operator()
class Equal(Predicate):
    """a == b."""

    accuracy = THRESHOLD


@operator()
class Less(Predicate):
    """a < b."""

    accuracy = THRESHOLD


@operator()
class Greater(Predicate):
    """a > b."""

    accuracy = THRESHOLD


@operator()
class LessOrEqual(Predicate):
    """a <= b."""

    accuracy = THRESHOLD


@operator()
class GreaterOrEqual(Predicate):
    """a >= b."""

    accuracy = THRESHOLD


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
