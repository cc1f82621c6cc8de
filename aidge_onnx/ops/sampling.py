"""Sampling images at coordinates that are data."""

from collections.abc import Sequence
from typing import Literal

from aidge_onnx.core.accuracy import Accuracy
from aidge_onnx.core.fields import constant_input
from aidge_onnx.core.operator import Operator, operator


@operator()
class GridSample(Operator):
    """The images at the grid's points, whose coordinates go from -1 to 1 and start with the last axis."""

    accuracy = Accuracy("interpolation")
    mode: Literal["linear", "nearest", "cubic"] = "linear"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False


@operator()
class AffineGrid(Operator):
    """The grid by which GridSample applies affine maps to images of the shape `size`."""

    align_corners: bool = False
    size: Sequence[int] | None = constant_input(1, default=None)
