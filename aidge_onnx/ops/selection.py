"""Operators that pick elements by their values."""

from collections.abc import Sequence

from aidge_onnx.core.accuracy import THRESHOLD
from aidge_onnx.core.fields import constant_input
from aidge_onnx.core.operator import Operator, operator


@operator()
class Compress(Operator):
    """The slices along `axis`, or without one the elements, for which the condition is true."""

    exact = True
    axis: int | None = None


@operator()
class NonZero(Operator):
    """The coordinates of the elements that are not zero, one column each."""

    accuracy = THRESHOLD


@operator()
class TopK(Operator):
    """The k largest or smallest elements along `axis`, and their indices. Of equal elements the first comes first."""

    accuracy = THRESHOLD
    k: Sequence[int] | None = constant_input(1, default=None)
    """A vector of one element, as in ONNX."""
    axis: int = -1
    largest: bool = True
    sorted: bool = True


@operator()
class Unique(Operator):
    """The distinct elements or slices, where each first occurs, which of them each input is, and their counts."""

    accuracy = THRESHOLD
    axis: int | None = None
    sorted: bool = True
