"""Operators that join, cut, repeat, pad and reorder tensors."""

from collections.abc import Sequence
from typing import Literal

from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.fields import Ints, constant_input
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import Dim, TensorType, Type
from aidge_onnx.ops.axes import axes_of, axis_of, integers, operands, sizes, with_dim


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
