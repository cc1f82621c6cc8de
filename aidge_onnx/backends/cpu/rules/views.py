"""Operators that only change where elements are found. They cost nothing unless a reshape has to copy."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined, constant
from aidge_onnx.backends.cpu.loops.tensor import Axis, Tensor
from aidge_onnx.backends.cpu.rulebook import MOVABLE, rule
from aidge_onnx.backends.registry import FORWARD, REFERENCE
from aidge_onnx.core.dtypes import FLOATS
from aidge_onnx.core.types import placeholder
from aidge_onnx.ops.axes import axis_of
from aidge_onnx.ops.movement import BlockShuffle, Split
from aidge_onnx.ops.slice import slices


def reshape(b: Builder, x: Tensor, shape: Sequence[int]) -> Tensor:
    """A view if the strides allow it. Otherwise a copy, whose innermost axis holds what was innermost before."""
    if x.shape == tuple(shape):
        return x
    x = b.viewable(x)
    if x.can_reshape(shape):
        return x.reshaped(*shape)
    depth = {axis: position for position, axis in enumerate(x.order)}

    def deepest_source(axis: int) -> int:
        low, high = math.prod(shape[axis + 1 :]), math.prod(shape[axis:])
        inside = (i for i in depth if max(low, math.prod(x.shape[i + 1 :])) < min(high, math.prod(x.shape[i:])))
        return max((depth[i] for i in inside), default=-1)

    home = b.scratch(shape, x.dtype, sorted(range(len(shape)), key=deepest_source))
    home = home if home.can_reshape(x.shape) else b.scratch(shape, x.dtype)
    b.place(x, home.reshaped(*x.shape))
    return home


def _result_shape(b: Builder, *settings: Tensor | None) -> tuple[int, ...]:
    """Inference may know the shape without the settings, but only the registered kernel checks those as it runs."""
    if not all(given is None or given.weights for given in settings):
        raise Declined
    return b.result.dims


def _view_shape(b: Builder) -> tuple[int, ...]:
    """Inference passes settings that the reference kernel refuses, so that is tried on an array without memory."""
    x, *others = b.node.inputs
    assert x
    if any(value and value.constant is None for value in others):
        raise Declined
    FORWARD.find(b.node, REFERENCE).run(b.node, [placeholder(x.tensor), *(v and v.constant for v in others)])
    return b.result.dims


def _sliced(b: Builder, x: Tensor, chosen: Mapping[int, slice]) -> Tensor:
    return b.viewable(x).sliced({axis: range(x.shape[axis])[part] for axis, part in chosen.items()})


@rule(ops.Identity, dtypes=MOVABLE, elementwise=True)
def identity(b: Builder, op: Any, x: Tensor) -> Tensor:
    return x


@rule(ops.Dropout, dtypes=MOVABLE, elementwise=True)
def dropout(b: Builder, op: Any, x: Tensor, *settings: Tensor | None) -> Tensor:
    if op.is_random(b.node.inputs) or x.dtype not in FLOATS or any(given and given.size != 1 for given in settings):
        raise Declined
    return x


@rule(ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze, dtypes=MOVABLE)
def same_elements(b: Builder, op: Any, x: Tensor, *settings: Tensor | None) -> Tensor:
    return reshape(b, x, _view_shape(b))


@rule(ops.Transpose, dtypes=MOVABLE)
def transpose(b: Builder, op: Any, x: Tensor) -> Tensor:
    return b.viewable(x).transposed(reversed(range(x.rank)) if op.perm is None else op.perm)


@rule(ops.Expand, dtypes=MOVABLE)
def expand(b: Builder, op: Any, x: Tensor, shape: Tensor) -> Tensor:
    return b.stored(x).broadcast(_view_shape(b))


@rule(ops.Slice, dtypes=MOVABLE)
def slice_(b: Builder, op: Any, x: Tensor, *bounds: Tensor | None) -> Tensor:
    given: list[Any] = [constant(bound) if bound else None for bound in bounds]
    return _sliced(b, x, dict(enumerate(slices(x.shape, *given))))


@rule(ops.Crop, dtypes=MOVABLE)
def crop(b: Builder, op: Any, x: Tensor) -> Tensor:
    return _sliced(b, x, dict(enumerate(op.box(*x.shape[2:]), 2)))


@rule(Split, dtypes=MOVABLE)
def split(b: Builder, op: Split, x: Tensor, given: Tensor | None = None) -> tuple[Tensor, ...]:
    axis = axis_of(op.axis, x.rank)
    lengths = op.lengths(x.shape[axis], constant(given) if given else None, len(b.node.outputs))
    return tuple(
        b.stored(x).sliced({axis: range(end - n, end)}) for n, end in zip(lengths, accumulate(lengths), strict=True)
    )


@rule(ops.Tile, dtypes=MOVABLE)
def tile(b: Builder, op: Any, x: Tensor, *repeats: Tensor | None) -> Tensor:
    pairs = enumerate(zip(x.shape, _result_shape(b, *repeats), strict=True))
    repeated = b.stored(x).view([axis for i, (n, full) in pairs for axis in (Axis(full // n), Axis(n, i))])
    return reshape(b, repeated, b.result.dims)


@rule(ops.DepthToSpace, dtypes=MOVABLE)
def depth_to_space(b: Builder, op: BlockShuffle, x: Tensor) -> Tensor:
    (n, _, h, w), depth, side = x.shape, b.result.dims[1], op.blocksize
    if op.mode == "DCR":
        return reshape(
            b, b.viewable(x).reshaped(n, side, side, depth, h, w).transposed((0, 3, 4, 1, 5, 2)), b.result.dims
        )
    return reshape(b, b.viewable(x).reshaped(n, depth, side, side, h, w).transposed((0, 1, 4, 2, 5, 3)), b.result.dims)


@rule(ops.SpaceToDepth, dtypes=MOVABLE)
def space_to_depth(b: Builder, op: BlockShuffle, x: Tensor) -> Tensor:
    (n, c, h, w), side = x.shape, op.blocksize
    blocks = b.viewable(x).reshaped(n, c, h // side, side, w // side, side)
    return reshape(b, blocks.transposed((0, 3, 5, 1, 2, 4) if op.mode == "DCR" else (0, 1, 3, 5, 2, 4)), b.result.dims)
