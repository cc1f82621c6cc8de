"""Softmax and its kin."""

from aidge_onnx.core.accuracy import THRESHOLD, Accuracy
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.ops.axes import axis_of


@operator(onnx="")
class RowWise(Operator):
    """The base of the operators that weigh each element against the others of its row."""

    axis: int = -1
    flatten: bool = False
    """A row spans `axis` and all the axes after it, as it did before opset 13."""

    def row_axes(self, rank: int) -> tuple[int, ...]:
        axis = axis_of(self.axis, rank)
        return tuple(range(axis, rank)) if self.flatten else (axis,)


@operator()
class Softmax(RowWise):
    """exp(x), divided by its sum over the row."""

    accuracy = Accuracy("softmax")


@operator()
class LogSoftmax(RowWise):
    """log(Softmax(x))."""

    accuracy = Accuracy(floor=16)


@operator()
class Hardmax(RowWise):
    """1 at the first largest element of each row, and 0 elsewhere."""

    accuracy = THRESHOLD
