"""Operators that read a shape, or reshape, slice, join, cut, repeat, pad and reorder tensors."""

import math
from collections.abc import Sequence
from typing import Literal

from aidge_onnx.core.dtypes import Array, DType
from aidge_onnx.core.fields import Ints, constant_input
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import Dim, TensorType, Type
from aidge_onnx.ops.axes import axes_of, axis_of, integers, operands, sizes, with_dim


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


@operator()
class Slice(Operator):
    """Every `steps`-th element from `starts` to before `ends`, along `axes`."""

    exact = True
    starts: Sequence[int] | None = constant_input(1, default=None)
    ends: Sequence[int] | None = constant_input(2, default=None)
    axes: Sequence[int] | None = constant_input(3, default=None)
    steps: Sequence[int] | None = constant_input(4, default=None)


def slices(
    shape: Sequence[int], starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> tuple[slice, ...]:
    """The Python slice of each axis that selects what ONNX's bounds do."""
    if any(bound is not None and bound.shape != (starts.size,) for bound in (starts, ends, axes, steps)):
        raise ValueError("starts, ends, axes and steps must be vectors of one length")
    chosen: dict[int, slice] = {}
    for position, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = position if axes is None else int(axes[position])
        step = 1 if steps is None else int(steps[position])
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f"axis {axis} does not exist in a tensor of rank {len(shape)}")
        if step == 0 or axis % len(shape) in chosen:
            raise ValueError("a step is 0" if step == 0 else f"axis {axis} is given twice")
        chosen[axis % len(shape)] = _clamped(start, end, step, shape[axis])
    return tuple(chosen.get(axis, slice(None)) for axis in range(len(shape)))


def _clamped(start: int, end: int, step: int, size: int) -> slice:
    start, end = start + size if start < 0 else start, end + size if end < 0 else end
    # A longer step selects the same, and would overflow as a stride.
    step = max(-size - 1, min(step, size + 1))
    if step > 0:
        return slice(max(start, 0), max(end, 0), step)
    # Unlike Python, ONNX raises a start that is below the range to 0, so the first element is selected.
    return slice(max(start, 0), end if end >= 0 else None, step)


@operator()
class Concat(Operator):
    """The inputs, joined along `axis`."""

    exact = True
    axis: int


@operator()
class Split(Operator):
    """Parts of the lengths `split` along `axis`.

    Without `split` the parts are equal, but with `num_outputs` the last may be shorter.
    """

    exact = True
    axis: int = 0
    split: Sequence[int] | None = constant_input(1, default=None)
    num_outputs: int | None = None

    def validate(self) -> None:
        if self.num_outputs is not None and not 0 < self.num_outputs < 1 << 24:
            raise ValueError(f"it cannot have {self.num_outputs} outputs")

    def lengths(self, size: int, split: Array | None, outputs: int) -> list[int]:
        if self.num_outputs not in (None, outputs):
            raise ValueError(f"num_outputs is {self.num_outputs}, but it has {outputs} outputs")
        if split is not None and split.size:
            if self.num_outputs is not None:
                raise ValueError("it takes split or num_outputs, not both")
            lengths = sizes(split, "split")
        else:
            part = -(-size // outputs)
            lengths = [part] * (outputs - 1) + [part if self.num_outputs is None else size - part * (outputs - 1)]
        if len(lengths) != outputs or sum(lengths) != size or lengths[-1] < 0:
            raise ValueError(f"an axis of {size} cannot be split into {outputs} parts of the lengths {lengths}")
        return lengths

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None] | None:
        x, split = operands(inputs, 2)
        if x is None or x.shape is None:
            return [x.type if x else None] * outputs
        axis, given = axis_of(self.axis, len(x.shape)), split.fixed if split else None
        lengths: Sequence[Dim] = [None] * outputs
        if isinstance(size := x.shape[axis], int) and (split is None or given is not None):
            lengths = self.lengths(size, given, outputs)
        elif given is not None and given.size:
            lengths = sizes(given, "split")
        return [TensorType(x.tensor.dtype, with_dim(x.shape, axis, length)) for length in lengths]


@operator()
class Tile(Operator):
    """The input, laid end to end `repeats` times along each axis. At opset 1, a third input names the only axis."""

    exact = True
    repeats: Sequence[int] | None = constant_input(1, default=None)

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None] | None:
        x, _, axis = operands(inputs, 3)
        return [TensorType(x.tensor.dtype)] if x and x.type and axis else None


@operator()
class Pad(Operator):
    """Longer by `pads`: the amounts before each of `axes`, then those after. A negative amount crops first."""

    exact = True
    pads: Sequence[int] | None = constant_input(1, default=None)
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant"
    constant_value: float | None = constant_input(2, dtype=None, default=None)
    axes: Sequence[int] | None = constant_input(3, default=None)


def margins(rank: int, pads: Array, axes: Array | None = None) -> list[tuple[int, int]]:
    """What Pad adds before and after each axis."""
    chosen = range(rank) if axes is None else axes_of(integers(axes, "axes"), rank)
    amounts = integers(pads[0] if pads.shape[:-1] == (1,) else pads, "pads")  # onnxruntime takes one row too
    if len(amounts) != 2 * len(chosen):
        raise ValueError(f"{len(chosen)} axes need {2 * len(chosen)} pads, not {len(amounts)}")
    given = {axis: (amounts[i], amounts[i + len(chosen)]) for i, axis in enumerate(chosen)}
    return [given.get(axis, (0, 0)) for axis in range(rank)]


@operator()
class CenterCropPad(Operator):
    """The middle of the input, cropped or padded with zeros to the sizes `shape` along `axes`."""

    exact = True
    shape: Sequence[int] | None = constant_input(1, default=None)
    axes: Ints | None = None


@operator(onnx="")
class BlockShuffle(Operator):
    """The base of DepthToSpace and SpaceToDepth. Among the channels, depth varies slowest for CRD, fastest for DCR."""

    exact = True
    blocksize: int
    mode: Literal["DCR", "CRD"] = "DCR"

    def validate(self) -> None:
        if self.blocksize < 1:
            raise ValueError("blocksize must be positive")


@operator()
class DepthToSpace(BlockShuffle):
    """Channels, spread out into square blocks of pixels."""


@operator()
class SpaceToDepth(BlockShuffle):
    """Square blocks of pixels, stacked into channels."""


@operator()
class ReverseSequence(Operator):
    """Each sequence of a batch, with as many of its first steps reversed as the second input says."""

    exact = True
    batch_axis: int = 1
    time_axis: int = 0

    def validate(self) -> None:
        if {self.batch_axis, self.time_axis} != {0, 1}:
            raise ValueError("of batch_axis and time_axis, one must be 0 and the other 1")


@operator()
class Trilu(Operator):
    """The upper or lower triangle of each matrix, from the diagonal `k` on, with zeros elsewhere."""

    exact = True
    upper: bool = True
    k: int | None = constant_input(1, default=None)
