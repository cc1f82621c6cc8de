"""Where a Resize reads along an axis whose size changes. It is `samplings` as generated code, and rounds alike."""

from __future__ import annotations

from functools import partial, reduce
from operator import add
from typing import NamedTuple

from aidge_onnx.backends.cpu.builder import Builder
from aidge_onnx.backends.cpu.loops.tensor import Tensor, apply, number
from aidge_onnx.backends.cpu.native.casts import cast
from aidge_onnx.backends.cpu.native.code import Reg, where
from aidge_onnx.backends.cpu.native.maths import at_least, clip
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, INT64
from aidge_onnx.core.sizes import Span
from aidge_onnx.ops.resize import Resize

_TAPS = {"nearest": range(1), "linear": range(2), "cubic": range(-1, 3)}
"""Counted from the element below a coordinate."""


class Table(NamedTuple):
    """Each is [output, tap]."""

    indices: Tensor
    weights: Tensor


def open_table(b: Builder, op: Resize, size: int, output: int, scale: float | None) -> Table:
    """`scale` is None where it follows from the sizes."""
    positions, taps = Tensor.counting(Span(0, output)).reshaped(output, 1), _TAPS[op.mode]
    source = apply(partial(_coordinate, op, scale), positions, number(size), number(output), dtype=FLOAT32)
    if op.mode == "nearest":
        shrinks = op.ceil_when_shrinking and (output < size if scale is None else scale < 1)
        source = apply(partial(_nearest, "ceil" if shrinks else op.nearest_mode), source)
    operands = source.cast(FLOAT64), Tensor.counting(Span(taps.start, taps.stop)).cast(FLOAT64), number(size - 1)
    indices, weights = apply(_index, *operands, dtype=INT64), apply(partial(_weight, op), *operands, dtype=FLOAT32)
    return Table(indices, weights if op.mode == "nearest" else b.stored(weights))


def _coordinate(op: Resize, given: float | None, position: Reg, size: Reg, output: Reg) -> Reg:
    x, old, new = (cast(each, FLOAT32) for each in (position, size, output))
    scale = cast(cast(output, FLOAT64) / cast(size, FLOAT64), FLOAT32) if given is None else x.like(given)
    centre = (x + 0.5) / scale
    match op.coordinate_transformation_mode:
        case "asymmetric":
            return x / scale
        case "align_corners":
            return x * cast(size - 1, FLOAT32) / cast(at_least(output - 1, 1), FLOAT32)
        case "tf_half_pixel_for_nn":
            return centre
        case "half_pixel_symmetric":
            offset, x, scale = (cast(each, FLOAT64) for each in (old / 2 * (1 - new / (scale * old)), x, scale))
            return cast(offset + (x + 0.5) / scale - 0.5, FLOAT32)
        case "pytorch_half_pixel":
            return where(output.equals(1), x, centre - 0.5)
    return centre - 0.5


def _nearest(mode: str, source: Reg) -> Reg:
    below, threshold = source.intrinsic("floor"), {"floor": 1, "ceil": 0}.get(mode, 0.5)
    fraction = source - below
    return where(fraction >= threshold if mode == "round_prefer_ceil" else fraction > threshold, below + 1, below)


def _index(source: Reg, tap: Reg, last: Reg) -> Reg:
    return clip(source.intrinsic("floor") + tap, 0, cast(last, FLOAT64)).convert("fptosi", INT64)


def _weight(op: Resize, source: Reg, tap: Reg, last: Reg) -> Reg:
    def unscaled(tap: Reg | int) -> Reg:
        index = source.intrinsic("floor") + tap
        distance = abs(index - source)
        weight = at_least(1 - distance, 0) if op.mode == "linear" else _cubic(distance, op.cubic_coeff_a)
        return where((index >= 0) & (index <= cast(last, FLOAT64)), weight, 0) if op.exclude_outside else weight

    return cast(unscaled(tap) / reduce(add, map(unscaled, _TAPS[op.mode])), FLOAT32)


def _cubic(distance: Reg, a: float) -> Reg:
    near = ((a + 2) * distance - (a + 3)) * (distance * distance) + 1
    far = a * (distance - 1) * ((distance - 2) * (distance - 2))
    return where(distance <= 1, near, where(distance >= 2, 0, far))
