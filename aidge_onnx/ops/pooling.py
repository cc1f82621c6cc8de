"""Pools. Images are [batch, channel, *spatial]."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from aidge_onnx.core.accuracy import SUM
from aidge_onnx.core.dtypes import INT64, Array
from aidge_onnx.core.fields import Ints, constant_input
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.window import AutoPad, Window, sliding_window, spatial_sizes, transposed_window, windowed_shape


@operator(onnx="")
class Pool(Operator):
    """The fields that every pool with a sliding window has."""

    kernel_shape: Ints
    strides: Ints | None = None
    pads: Ints | None = None
    dilations: Ints | None = None
    auto_pad: AutoPad = "NOTSET"
    ceil_mode: bool = False

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type] | None:
        x = inputs[0]
        if not (x and x.shape and len(x.shape) > 2):
            return None
        shape = windowed_shape(x.shape, x.shape[1], lambda dims: pool_window(self, dims))
        return [TensorType(x.tensor.dtype, shape), TensorType(INT64, shape)][:outputs]


def pool_window(op: Pool, x: Sequence[int]) -> Window:
    """The window for an input of this shape. Raises ValueError if it does not fit."""
    return sliding_window(op, spatial_sizes(x), op.kernel_shape, op.auto_pad, op.ceil_mode)


@operator()
class MaxPool(Pool):
    """The largest element of each window, and where it first occurs in the flattened input."""

    exact = True
    storage_order: bool = False
    """The indices count the spatial axes in column-major order."""


@operator()
class AveragePool(Pool):
    """The mean of each window."""

    accuracy = SUM
    count_include_pad: bool = False


def counted_range(op: AveragePool, window: Window, axis: int, size: int) -> tuple[int, int]:
    """Where the taps that count begin and end, along a padded spatial axis.

    The specification's text does not say whether what `ceil_mode` adds beyond the pads is padding. It is not for
    PyTorch and onnxruntime, and so not here, except in a dilated window: there ONNX's conformance data count it.
    """
    end = window.before[axis] + size
    if not op.count_include_pad:
        return window.before[axis], end
    return 0, end + window.after[axis] if window.dilations[axis] == 1 else window.reach(window.output)[axis]


def average_counts(op: AveragePool, x: Sequence[int]) -> Array:
    """How many taps count at each position, which is what its sum is divided by."""
    window, counts = pool_window(op, x), []
    for axis, size in enumerate(x[2:]):
        (low, high), dilation = counted_range(op, window, axis, size), window.dilations[axis]
        starts = np.arange(window.output[axis]) * window.strides[axis]
        first, stop = np.clip(-((starts - [[low], [high]]) // dilation), 0, window.kernel[axis])
        counts.append(np.maximum(stop - first, 1))
    return np.asarray(reduce(np.multiply.outer, counts))


@operator()
class LpPool(Pool):
    """The p-norm of each window."""

    p: float = 2

    def validate(self) -> None:
        _check_order(self.p)


@operator()
class GlobalMaxPool(Operator):
    """The largest element of each channel."""

    exact = True


@operator()
class GlobalAveragePool(Operator):
    """The mean of each channel."""

    accuracy = SUM


@operator()
class GlobalLpPool(Operator):
    """The p-norm of each channel."""

    p: float = 2

    def validate(self) -> None:
        _check_order(self.p)


def _check_order(p: float) -> None:
    if not p > 0:
        raise ValueError(f"p must be positive, not {p}")


@operator()
class MaxUnpool(Operator):
    """Zeros, with each element at the index that MaxPool gave for it."""

    exact = True
    dilations = None
    kernel_shape: Ints
    strides: Ints | None = None
    pads: Ints | None = None
    output_shape: Sequence[int] | None = constant_input(2, default=None)

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type] | None:
        x, _, shape = operands(inputs, 3)
        if x and x.dtype is not None and shape and shape.fixed is not None and (shape.fixed >= 0).all():
            return [TensorType(x.dtype, tuple(shape.fixed.ravel().tolist()))]
        return None


def unpooled_shape(op: MaxUnpool, x: Sequence[int]) -> Ints:
    return *x[:2], *transposed_window(op, spatial_sizes(x), op.kernel_shape).output
