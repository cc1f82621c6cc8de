"""Sequences of tensors, which are lists at run time, and optionals, which are their element or None."""

from collections.abc import Sequence

from aidge_onnx.core.dtypes import DType
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import SequenceType, TensorType, Type


@operator()
class SequenceEmpty(Operator):
    """A sequence of no tensors, by default of float32."""

    exact = True
    dtype: DType | None = None


@operator()
class SequenceConstruct(Operator):
    """The sequence of its inputs."""

    exact = True


@operator()
class SequenceInsert(Operator):
    """The sequence with a tensor put before a position, or at the end."""

    exact = True


@operator()
class SequenceErase(Operator):
    """The sequence without the tensor at a position, or without the last."""

    exact = True


@operator()
class SequenceAt(Operator):
    """The tensor at a position."""

    exact = True


@operator()
class SequenceLength(Operator):
    """How many tensors a sequence has."""

    exact = True


@operator()
class SplitToSequence(Operator):
    """The pieces of a tensor along `axis`: of given lengths, of one length, or of length 1."""

    exact = True
    axis: int = 0
    keepdims: bool = True

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        return [SequenceType(TensorType(x.dtype) if (x := inputs[0]) and x.dtype is not None else None)]


@operator()
class ConcatFromSequence(Operator):
    """The tensors of a sequence joined along `axis`, which with `new_axis` is inserted."""

    exact = True
    axis: int
    new_axis: bool = False


@operator()
class Optional(Operator):
    """Its input as an optional, or without one, an empty optional of `type`."""

    exact = True
    type: Type | None = None


@operator()
class OptionalHasElement(Operator):
    """Whether its input is anything but an empty optional."""

    exact = True


@operator()
class OptionalGetElement(Operator):
    """What an optional holds."""

    exact = True
