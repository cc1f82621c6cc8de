"""Most of these only change where elements are found, which costs nothing unless a reshape has to copy.

For Concat and Pad, what has yet to be computed is computed straight into its region of the larger tensor.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate
from operator import ge, le
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined, constant, single
from aidge_onnx.backends.cpu.loops.tensor import Axis, Tensor, apply, filled
from aidge_onnx.backends.cpu.native.code import where
from aidge_onnx.backends.cpu.rulebook import MOVABLE, rule
from aidge_onnx.backends.cpu.rules.repetition import Repetition, repetition_of
from aidge_onnx.backends.registry import FORWARD, REFERENCE
from aidge_onnx.core.dtypes import BOOL, INT64, NUMBERS, Array, DType
from aidge_onnx.core.sizes import Span, alike, hint, hints
from aidge_onnx.core.types import TensorType, placeholder
from aidge_onnx.ops.axes import axis_of
from aidge_onnx.ops.movement import BlockShuffle, margins, slices

Margins = Sequence[tuple[int, int]]
_MOST_IN_ONE_STEP = 32


def reshape(b: Builder, x: Tensor, shape: Sequence[int]) -> Tensor:
    """A view if the strides allow it. Otherwise a copy, whose innermost axis holds what was innermost before."""
    if alike(x.shape, tuple(shape)):
        return x
    x = b.viewable(x)
    if x.can_reshape(shape):
        return x.reshaped(*shape)
    depth = {axis: position for position, axis in enumerate(x.order)}

    def deepest_source(axis: int) -> int:
        old, new = hints(x.shape), hints(shape)
        low, high = math.prod(new[axis + 1 :]), math.prod(new[axis:])
        inside = (i for i in depth if max(low, math.prod(old[i + 1 :])) < min(high, math.prod(old[i:])))
        return max((depth[i] for i in inside), default=-1)

    home = b.scratch(shape, x.dtype, sorted(range(len(shape)), key=deepest_source))
    home = home if home.can_reshape(x.shape) else b.scratch(shape, x.dtype)
    b.write(x, home.reshaped(*x.shape))
    return home


def _view_shape(b: Builder) -> tuple[int, ...]:
    """Inference passes settings that the reference kernel refuses, so that is tried on an array without memory."""
    x, *others = b.node.inputs
    assert x
    given = [value and _hinted(b.numbers(b.tensor(value)), value.tensor.dtype) for value in others]
    types = [TensorType(b.result.dtype, hints(b.result.dims))]
    dummy = placeholder(TensorType(x.tensor.dtype, hints(x.tensor.dims)))
    FORWARD.find(b.node, REFERENCE).run(b.node, [dummy, *given], types=types)
    return b.result.dims


def _hinted(numbers: Array, dtype: DType) -> Array:
    return np.array(hints(numbers.flat), dtype).reshape(numbers.shape)


def sliced(b: Builder, x: Tensor, chosen: Mapping[int, slice]) -> Tensor:
    return b.viewable(x).sliced({axis: Span.of(part, x.shape[axis]) for axis, part in chosen.items()})


@rule(ops.Identity, dtypes=MOVABLE, elementwise=True)
def identity(b: Builder, op: ops.Identity, x: Tensor) -> Tensor:
    return x


@rule(ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze, dtypes=MOVABLE)
def same_elements(
    b: Builder, op: ops.Reshape | ops.Flatten | ops.Squeeze | ops.Unsqueeze, x: Tensor, *settings: Tensor | None
) -> Tensor:
    shape = _view_shape(b)
    if (repetition := repetition_of(x)) and not x.can_reshape(shape) and (fewer := repetition.distinct_shape(shape)):
        return Repetition(reshape(b, repetition.distinct, fewer), len(shape) - 3, repetition.times).tensor
    return reshape(b, x, shape)


@rule(ops.Transpose, dtypes=MOVABLE)
def transpose(b: Builder, op: ops.Transpose, x: Tensor) -> Tensor:
    order = range(x.rank)[::-1] if op.perm is None else op.perm
    if x.pending and (repetition := repetition_of(x)):
        return repetition.transposed(order).tensor
    is_merged = all(isinstance(reader.op, ops.Reshape) for reader, _ in b.node.results[0].uses)
    if x.pending and is_merged and x.rank and order[-1] == x.order[-1]:  # as the heads of attention are, without a copy
        return b.stored(x, order).transposed(order)
    return b.viewable(x).transposed(order)


@rule(ops.Expand, dtypes=MOVABLE)
def expand(b: Builder, op: ops.Expand, x: Tensor, shape: Tensor) -> Tensor:
    return b.rereadable(x).broadcast(_view_shape(b))


@rule(ops.Slice, dtypes=MOVABLE)
def slice_(b: Builder, op: ops.Slice, x: Tensor, *bounds: Tensor | None) -> Tensor:
    given: list[Any] = [b.numbers(bound) if bound else None for bound in bounds]
    return sliced(b, x, dict(enumerate(slices(x.shape, *given))))


@rule(ops.Split, dtypes=MOVABLE)
def split(b: Builder, op: ops.Split, x: Tensor, given: Tensor | None = None) -> tuple[Tensor, ...]:
    axis = axis_of(op.axis, x.rank)
    lengths = op.lengths(x.shape[axis], b.numbers(given) if given else None, len(b.node.outputs))
    return tuple(
        b.stored(x).sliced({axis: Span(end - n, end)}) for n, end in zip(lengths, accumulate(lengths), strict=True)
    )


@rule(ops.Tile, dtypes=MOVABLE)
def tile(b: Builder, op: ops.Tile, x: Tensor, *repeats: Tensor | None) -> Tensor:
    """Inference may know the shape without the repeats, but only the registered kernel checks those as it runs."""
    for given in filter(None, repeats):
        b.numbers(given)
    pairs = enumerate(zip(x.shape, b.result.dims, strict=True))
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


@rule(ops.Concat, dtypes=MOVABLE)
def concat(b: Builder, op: ops.Concat, *inputs: Tensor) -> Tensor:
    if None in inputs:
        raise Declined
    shape, axis, pieces = b.result.dims, axis_of(op.axis, inputs[0].rank), [x for x in inputs if x.size]
    order = max(pieces, key=lambda x: (x.pending is not None, hint(x.size))).order
    ends = accumulate(x.shape[axis] for x in pieces)
    regions = [
        partial(Tensor.sliced, spans={axis: Span(end - x.shape[axis], end)})
        for x, end in zip(pieces, ends, strict=True)
    ]
    # If all have to be copied, what follows may as well join the copying.
    if len(pieces) <= _MOST_IN_ONE_STEP and not any(x.pending for x in pieces):
        return Tensor.deferred(
            shape, b.result.dtype, order, lambda: [[part] for part in zip(regions, pieces, strict=True)]
        )
    whole = b.scratch(shape, b.result.dtype, None if b.node.results[0].is_output else order)
    for region, x in zip(regions, pieces, strict=True):
        b.write(x, region(whole))
    return whole


@rule(ops.Pad, dtypes=MOVABLE)
def pad(
    b: Builder, op: ops.Pad, x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    amounts = margins(x.rank, b.numbers(pads), constant(axes) if axes else None)
    if any(amount < 0 for pair in amounts for amount in pair):
        kept = [Span(max(-head, 0), size + min(tail, 0)) for size, (head, tail) in zip(x.shape, amounts, strict=True)]
        if not all(span.length for span in kept):
            raise Declined
        x, amounts = b.viewable(x).sliced(dict(enumerate(kept))), [(max(h, 0), max(t, 0)) for h, t in amounts]
    if not any(map(any, amounts)):
        return x
    if op.mode == "constant":
        return padded(b, x, amounts, b.stored(single(value)).reshaped() if value else filled(0, x.dtype), x.order)
    if op.mode != "edge" and any(n >= size for size, pair in zip(x.shape, amounts, strict=True) for n in pair):
        raise Declined
    whole, inside = _framed(b, x, amounts, x, x.order)
    for axis, (head, tail) in enumerate(amounts):
        first, last = head, head + x.shape[axis] - 1
        step = {"reflect": -1, "edge": 0, "wrap": 1}[op.mode]
        sources = {"reflect": (first + head, last - 1), "edge": (first, last), "wrap": (last + 1 - head, first)}[
            op.mode
        ]
        del inside[axis]
        slab = whole.sliced(inside)
        for start, count, source in (0, head, sources[0]), (last + 1, tail, sources[1]):
            if count:
                along = [Axis(count, i, step) if i == axis else Axis(size, i) for i, size in enumerate(slab.shape)]
                b.store([(slab.sliced({axis: Span(start, start + count)}), slab.view(along, {axis: source}))])
    return whole


@rule(ops.Trilu, dtypes=NUMBERS | {BOOL})
def triangle(b: Builder, op: ops.Trilu, x: Tensor, k: Tensor | None = None) -> Tensor:
    if x.rank < 2 or (k and k.dtype != INT64):
        raise Declined
    rows, columns = (Tensor.counting(Span(0, size)) for size in x.shape[-2:])
    first = b.stored(single(k)).reshaped() if k else filled(0, INT64)
    kept = apply(ge if op.upper else le, columns - rows.reshaped(x.shape[-2], 1), first, dtype=BOOL)
    return apply(lambda x, kept: where(kept, x, 0), x, kept)


def padded(b: Builder, x: Tensor, amounts: Margins, fill: Tensor, order: Sequence[int]) -> Tensor:
    """`x` within a frame of `fill`, in the dtype of that, and laid out in `order`."""
    whole, inside = _framed(b, x, amounts, fill, order)
    for axis in reversed(order):
        (head, tail), end = amounts[axis], inside.pop(axis).stop
        slab = whole.sliced(inside)
        sides = [slab.sliced({axis: side}) for side in (Span(0, head), Span(end, end + tail)) if side.length]
        if alike(head, tail) and head:  # both in one launch
            sizes = [head if i == axis else size for i, size in enumerate(slab.shape)]
            sides = [slab.view([Axis(2, axis, end), *(Axis(size, i) for i, size in enumerate(sizes))])]
        for side in sides:
            b.store([(side, fill.broadcast(side.shape))])
    return whole


def _framed(
    b: Builder, x: Tensor, amounts: Margins, like: Tensor, order: Sequence[int]
) -> tuple[Tensor, dict[int, Span]]:
    """A larger tensor with `x` inside, and where that is."""
    whole = b.scratch(
        [head + size + tail for size, (head, tail) in zip(x.shape, amounts, strict=True)], like.dtype, order
    )
    inside = {axis: Span(head, head + x.shape[axis]) for axis, (head, _) in enumerate(amounts)}
    b.write(x, whole.sliced(inside))
    return whole, inside
