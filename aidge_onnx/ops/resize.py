"""Resize and Upsample with the tables by which they sample each axis, and sampling at coordinates that are data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from aidge_onnx.core.accuracy import EXACT, Accuracy
from aidge_onnx.core.dtypes import FLOAT32, Array, DType
from aidge_onnx.core.fields import Ints, constant_input
from aidge_onnx.core.limits import check_size
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.axes import axes_of, operands

CoordinateMode = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]


@operator()
class Resize(Operator):
    """The input, interpolated to `sizes` or by `scales`."""

    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    coordinate_transformation_mode: CoordinateMode = "half_pixel"
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    extrapolation_value: float = 0.0
    antialias: bool = False
    axes: Ints | None = None
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch"
    ceil_when_shrinking: bool = False
    """On an axis whose scale is below 1, `nearest_mode` is "ceil", as it was at opset 10."""
    roi: Sequence[float] | None = constant_input(1, dtype="float32", default=None)
    scales: Sequence[float] | None = constant_input(2, dtype="float32", default=None)
    sizes: Sequence[int] | None = constant_input(3, default=None)

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type] | None:
        x, _, scales, sizes = operands(inputs, 4)
        if not x or x.dtype is None:
            return None
        scales, sizes = (value if value and value.shape != (0,) else None for value in (scales, sizes))
        if x.shape is None or any(value and value.fixed is None for value in (scales, sizes)):
            return [TensorType(x.dtype, x.shape and (None,) * len(x.shape))]
        dims = [dim if isinstance(dim, int) else 1 for dim in x.shape]
        axes = _axes(self, dims, None, scales.fixed if scales else None, sizes.fixed if sizes else None)
        if x.is_static:
            return [TensorType(x.dtype, tuple(axes[i].output if i in axes else n for i, n in enumerate(dims)))]
        shape, stretched = list(x.shape), self.keep_aspect_ratio_policy == "stretch"
        for i, axis in axes.items():
            if stretched if sizes else isinstance(shape[i], int):
                shape[i] = axis.output
            elif sizes or axis.scale != 1:
                shape[i] = None
        return [TensorType(x.dtype, tuple(shape))]

    @property
    def accuracy(self) -> Accuracy:
        return EXACT if self.mode == "nearest" else Accuracy("interpolation")


@operator()
class Upsample(Operator):
    """What Resize was before opset 10. Its `scales` are at least 1."""

    mode: Literal["nearest", "linear"] = "nearest"
    scales: Sequence[float] | None = constant_input(1, dtype="float32", default=None)

    @property
    def as_resize(self) -> Resize:
        """The Resize that gives the same, with the scales as its third input."""
        return Resize(self.mode, "asymmetric", "floor")

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type] | None:
        x, scales = inputs
        if scales and scales.fixed is not None and (scales.fixed < 1).any():
            raise ValueError(f"its scales must be at least 1, not {scales.fixed.tolist()}")
        return self.as_resize.infer([x, None, scales], outputs)

    @property
    def accuracy(self) -> Accuracy:
        return EXACT if self.mode == "nearest" else Accuracy("interpolation")


@dataclass(frozen=True, eq=False)
class Sampling:
    """Along one axis, output `i` is the sum over `t` of `weights[i, t] * input[indices[i, t]]`."""

    indices: Array
    """[output, taps], all within the axis. The nearest mode has one tap, of weight 1."""
    weights: Array
    outside: Array
    """[output]: whether the position takes the extrapolation value instead."""


def samplings(
    op: Resize,
    shape: Sequence[int],
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    precision: DType = FLOAT32,
) -> dict[int, Sampling]:
    """The table of each axis that changes. Raises ValueError if the inputs do not fit."""
    if op.coordinate_transformation_mode != "tf_crop_and_resize":
        roi = None
    elif roi is None or not roi.size:
        raise ValueError("tf_crop_and_resize needs a roi")
    axes = _axes(op, shape, roi, scales, sizes)
    # Which element is nearest must not depend on the dtype of the data.
    precision = FLOAT32 if op.mode == "nearest" else precision
    return {
        i: _sampling(op, axis, precision)
        for i, axis in sorted(axes.items())
        if (axis.output, axis.scale, axis.start, axis.end) != (axis.size, 1, 0, 1)
    }


class _Axis(NamedTuple):
    size: int
    output: int
    scale: float
    start: float
    end: float


def _axes(
    op: Resize, shape: Sequence[int], roi: Array | None, scales: Array | None, sizes: Array | None
) -> dict[int, _Axis]:
    axes = axes_of(op.axes or range(len(shape)), len(shape))
    lengths = [shape[axis] for axis in axes]
    scales, sizes = (None if given is None or not given.size else given for given in (scales, sizes))
    if scales is not None and sizes is None:
        factors = _vector("scales", scales, len(axes))
        if not all(0 < factor < math.inf for factor in factors):
            raise ValueError(f"its scales must be positive, not {factors}")
        outputs = list(map(scaled_size, lengths, factors))
    elif sizes is not None and scales is None:
        outputs = _vector("sizes", sizes, len(axes))
        if any(output < 0 or (output and not n) for output, n in zip(outputs, lengths, strict=True)):
            raise ValueError(f"the sizes {lengths} cannot become {outputs}")
        factors = [output / n if n else 1.0 for output, n in zip(outputs, lengths, strict=True)]
        if op.keep_aspect_ratio_policy != "stretch":
            factor = (min if op.keep_aspect_ratio_policy == "not_larger" else max)(factors)
            factors, outputs = [factor] * len(axes), [int(factor * n + 0.5) for n in lengths]
    else:
        raise ValueError("it needs either scales or sizes")
    bounds = [0] * len(axes) + [1] * len(axes) if roi is None else _vector("roi", roi, 2 * len(axes))
    return dict(zip(axes, map(_Axis, lengths, outputs, factors, bounds, bounds[len(axes) :]), strict=True))


def scaled_size(size: int, scale: float) -> int:
    """In float32, so that 10 elements at a scale of 0.7 give 7."""
    return int(np.float32(size) * np.float32(scale)) if scale != 1 else size


def _vector(name: str, values: Array, length: int) -> list[Any]:
    if values.shape != (length,):
        raise ValueError(f"its {name} must be a vector of {length}, not of shape {list(values.shape)}")
    return list(values.tolist())


def _sampling(op: Resize, axis: _Axis, precision: DType) -> Sampling:
    check_size([axis.output], 32)
    source, last = _coordinates(op, axis, precision), axis.size - 1
    outside = ~((source >= 0) & (source <= last)) & (op.coordinate_transformation_mode == "tf_crop_and_resize")
    source = np.where(outside, 0, source)[:, None]
    if op.mode == "nearest" or not axis.output:
        indices = _nearest(source, "ceil" if op.ceil_when_shrinking and axis.scale < 1 else op.nearest_mode)
        weights = np.ones_like(source)
    else:
        # Antialiasing stretches the filter, so that a shrinking axis leaves no element out.
        squeeze = min(axis.scale, 1) if op.antialias else 1
        radius = math.ceil((1 if op.mode == "linear" else 2) / squeeze)
        check_size([axis.output, 2 * radius], 8)
        indices = np.floor(source) + np.arange(1 - radius, radius + 1)
        distance = np.abs(indices - source) * squeeze
        weights = np.maximum(1 - distance, 0) if op.mode == "linear" else cubic_weights(distance, op.cubic_coeff_a)
        if op.exclude_outside:
            weights *= (indices >= 0) & (indices <= last)
        weights /= weights.sum(axis=1, keepdims=True)
    return Sampling(np.clip(indices, 0, last).astype(np.int64), weights.astype(precision), outside)


def _coordinates(op: Resize, axis: _Axis, precision: DType) -> Array:
    """Where in the input each position of the output lies."""
    x: Array = np.arange(axis.output, dtype=precision)
    scale, start, end = (precision.type(number) for number in (axis.scale, axis.start, axis.end))
    last, steps = axis.size - 1, max(axis.output - 1, 1)
    match op.coordinate_transformation_mode:
        case "asymmetric":
            x = x / scale
        case "align_corners":
            x = x * last / steps
        case "tf_half_pixel_for_nn":
            x = (x + 0.5) / scale
        case "tf_crop_and_resize" if axis.output == 1:
            x = x + 0.5 * (start + end) * last
        case "tf_crop_and_resize":
            x = start * last + x * (end - start) * last / steps
        case "half_pixel_symmetric":
            offset = axis.size / 2 * (1 - axis.output / (scale * axis.size))
            x = (offset + (x.astype(np.float64) + 0.5) / scale - 0.5).astype(precision)  # onnxruntime rounds once
        case "pytorch_half_pixel" if axis.output == 1:
            pass
        case _:
            x = (x + 0.5) / scale - 0.5
    return x


def _nearest(source: Array, mode: str) -> Array:
    below: Array = np.floor(source)
    fraction = source - below
    threshold = {"floor": 1, "ceil": 0}.get(mode, 0.5)
    return np.where(fraction >= threshold if mode == "round_prefer_ceil" else fraction > threshold, below + 1, below)


def cubic_weights(distance: Array, a: float) -> Array:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance >= 2, 0, far))


@operator()
class GridSample(Operator):
    """The images at the grid's points, whose coordinates go from -1 to 1 and start with the last axis."""

    mode: Literal["linear", "nearest", "cubic"] = "linear"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False

    @property
    def accuracy(self) -> Accuracy:
        return EXACT if self.mode == "nearest" else Accuracy("interpolation")


@operator()
class AffineGrid(Operator):
    """The grid by which GridSample applies affine maps to images of the shape `size`."""

    align_corners: bool = False
    size: Sequence[int] | None = constant_input(1, default=None)
