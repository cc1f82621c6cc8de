"""Convolutions. Images are [batch, channel, *spatial]."""

from collections.abc import Sequence
from typing import Literal

from aidge_onnx.core.accuracy import PRODUCT, SUM
from aidge_onnx.core.fields import Ints, constant_input
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import Dim, Shape, TensorType, Type
from aidge_onnx.ops.window import AutoPad, Window, sliding_window, spatial_sizes, transposed_window, windowed_shape


@operator(onnx="")
class Convolution(Operator):
    """The fields that every kind of convolution has."""

    kernel_shape: Ints | None = None
    strides: Ints | None = None
    pads: Ints | None = None
    dilations: Ints | None = None
    group: int = 1

    def validate(self) -> None:
        if self.group < 1:
            raise ValueError(f"group must be positive, not {self.group}")


@operator()
class Conv(Convolution):
    """Cross-correlation with the weights [out channel, in channel of the group, *kernel], plus a bias."""

    accuracy = PRODUCT
    auto_pad: AutoPad = "NOTSET"

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type] | None:
        x, w = inputs[:2]
        if not (x and w and x.shape and w.is_static and _agree(inputs)):
            return None
        shape = (x.shape[0], _known(x.shape[1], w.tensor.dims[1] * self.group), *x.shape[2:])
        shape = windowed_shape(shape, w.tensor.dims[0], lambda dims: conv_window(self, dims, w.tensor.dims))
        return [TensorType(x.tensor.dtype, _with_bias(shape, inputs))]


@operator()
class ConvTranspose(Convolution):
    """The transpose of Conv, with the weights [in channel, out channel of the group, *kernel], plus a bias."""

    accuracy = PRODUCT
    auto_pad: AutoPad = "NOTSET"
    output_padding: Ints | None = None
    output_shape: Ints | None = None

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type] | None:
        x, w = inputs[:2]
        if not (x and w and x.shape and w.is_static and _agree(inputs)):
            return None
        dims = w.tensor.dims
        shape = (x.shape[0], _known(x.shape[1], dims[0]), *x.shape[2:])
        shape = windowed_shape(shape, dims[1] * self.group, lambda given: conv_transpose_window(self, given, dims))
        return [TensorType(x.tensor.dtype, _with_bias(shape, inputs))]


@operator()
class DeformConv(Convolution):
    """Conv whose taps are each moved by an offset, sampled linearly, and weighted by a mask."""

    offset_group: int = 1


@operator()
class Col2Im(Operator):
    """Blocks [batch, channel * block, position], summed into the images that they were cut from."""

    accuracy = SUM
    strides: Ints | None = None
    pads: Ints | None = None
    dilations: Ints | None = None
    image_shape: Sequence[int] | None = constant_input(1, default=None)
    block_shape: Sequence[int] | None = constant_input(2, default=None)


@operator()
class CausalConvWithState(Operator):
    """A depthwise convolution over time that looks only back, into a state that it carries on."""

    activation: Literal["none", "silu", "swish"] = "none"
    dilation: int = 1


def conv_window(op: Convolution, x: Sequence[int], w: Sequence[int]) -> Window:
    """The window for an input and weights of these shapes. Raises ValueError if they do not fit."""
    sizes, kernel = spatial_sizes(x), _kernel(op, x, w)
    if x[1] != w[1] * op.group or w[0] % op.group:
        raise ValueError(f"the weights {list(w)} do not fit {x[1]} channels with group={op.group}")
    return sliding_window(op, sizes, kernel, getattr(op, "auto_pad", "NOTSET"))


def conv_transpose_window(op: ConvTranspose, x: Sequence[int], w: Sequence[int]) -> Window:
    """The window for an input and weights of these shapes. Raises ValueError if they do not fit."""
    sizes, kernel = spatial_sizes(x), _kernel(op, x, w)
    if x[1] != w[0] or w[0] % op.group:
        raise ValueError(f"the weights {list(w)} do not fit {x[1]} channels with group={op.group}")
    wanted = op.output_shape
    if wanted and len(wanted) == len(x):  # some exporters include the batch and the channels
        wanted = wanted[2:]
    return transposed_window(op, sizes, kernel, op.auto_pad, op.output_padding, wanted)


def _kernel(op: Convolution, x: Sequence[int], w: Sequence[int]) -> Ints:
    if len(w) != len(x):
        raise ValueError(f"its weights have rank {len(w)} and its input has rank {len(x)}")
    if op.kernel_shape and op.kernel_shape != tuple(w[2:]):
        raise ValueError(f"kernel_shape {list(op.kernel_shape)} is not that of the weights {list(w)}")
    return tuple(w[2:])


def _known(dim: Dim, otherwise: int) -> int:
    return dim if isinstance(dim, int) else otherwise


def _agree(inputs: Sequence[Value | None]) -> bool:
    """Whether they have one dtype. If not, ONNX's inference says what is wrong."""
    return len({value.dtype for value in inputs if value}) == 1


def _with_bias(shape: Shape, inputs: Sequence[Value | None]) -> Shape:
    if len(inputs) > 2 and (bias := inputs[2]) and bias.is_static and bias.shape != (shape[1],):
        raise ValueError(f"its bias must have the shape [{shape[1]}]")
    return shape
