"""Operators that read a shape, or give the same elements another."""

import math
from collections.abc import Sequence

from aidge_onnx.core.dtypes import DType
from aidge_onnx.core.fields import Ints, constant_input
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.ops.axes import operands, sizes


@operator()
class Shape(Operator):
    """The dimensions from `start` to before `end`."""

    exact = True
    type_inputs = (0,)
    start: int = 0
    end: int | None = None


@operator()
class Size(Operator):
    """The number of elements."""

    exact = True
    type_inputs = (0,)


@operator()
class Reshape(Operator):
    """The elements under `shape`. A -1 there is worked out, and a 0 keeps the input's dimension unless `allowzero`."""

    exact = True
    shape: Sequence[int] | None = constant_input(1, default=None)
    allowzero: bool = False

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> None:
        """ONNX gives the type, but takes a shape that is spelled out in full on trust."""
        x, shape = inputs[0], inputs[1].fixed if len(inputs) > 1 and inputs[1] else None
        if x and x.is_static and shape is not None and (shape > 0).all() and math.prod(shape.tolist()) != x.tensor.size:
            raise ValueError(f"{x.tensor.size} elements do not fill the shape {shape.tolist()}")


@operator()
class Flatten(Operator):
    """A matrix whose rows span the axes from `axis` on."""

    exact = True
    axis: int = 1


@operator()
class Squeeze(Operator):
    """Without `axes`, which have size 1. If they are left out, without every axis of size 1."""

    exact = True
    axes: Sequence[int] | None = constant_input(1, default=None)


@operator()
class Unsqueeze(Operator):
    """With axes of size 1 at the positions `axes` of the result."""

    exact = True
    axes: Sequence[int] | None = constant_input(1, default=None)


@operator()
class Transpose(Operator):
    """The axes in the order `perm`; by default reversed."""

    exact = True
    perm: Ints | None = None

    def validate(self) -> None:
        if self.perm is not None and sorted(self.perm) != list(range(len(self.perm))):
            raise ValueError(f"perm must name each axis once, but is {list(self.perm)}")

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> None:
        (x,) = operands(inputs, 1)
        if x and x.shape is not None and self.perm is not None and len(self.perm) != len(x.shape):
            raise ValueError(f"perm must name all {len(x.shape)} axes")  # ONNX's inference lets this pass


@operator()
class Expand(Operator):
    """The input, broadcast against `shape`."""

    exact = True
    shape: Sequence[int] | None = constant_input(1, default=None)

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> None:
        _, shape = operands(inputs, 2)
        if shape and shape.fixed is not None:
            sizes(shape.fixed, "shape")  # ONNX's inference lets a negative size pass


@operator()
class BitCast(Operator):
    """The same bits, read as the dtype `to` of the same width."""

    exact = True
    to: DType
