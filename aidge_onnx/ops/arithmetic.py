"""Arithmetic on two or more tensors, with NumPy's broadcasting."""

from collections.abc import Sequence

from aidge_onnx.core.accuracy import ARITHMETIC, EXACT, FUNCTION, SUM, Accuracy
from aidge_onnx.core.dtypes import DType
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.axes import axis_of, operands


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
