"""Concat and Pad. What has yet to be computed is computed straight into its place in the larger tensor."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from aidge_onnx.backends.cpu.builder import Builder, Declined, constant, single
from aidge_onnx.backends.cpu.loops.tensor import Axis, Tensor, filled
from aidge_onnx.backends.cpu.rulebook import MOVABLE, rule
from aidge_onnx.ops.axes import axis_of
from aidge_onnx.ops.movement import Concat, Pad, margins

Margins = Sequence[tuple[int, int]]
_MOST_IN_ONE_STEP = 32


@rule(Concat, dtypes=MOVABLE)
def concat(b: Builder, op: Concat, *inputs: Tensor) -> Tensor:
    if None in inputs:
        raise Declined
    shape, axis, pieces = b.result.dims, axis_of(op.axis, inputs[0].rank), [x for x in inputs if x.size]
    order = max(pieces, key=lambda x: (x.pending is not None, x.size)).order
    ends = accumulate(x.shape[axis] for x in pieces)
    places = [
        partial(Tensor.sliced, ranges={axis: range(end - x.shape[axis], end)})
        for x, end in zip(pieces, ends, strict=True)
    ]
    # If all have to be copied, what follows may as well join the copying.
    if len(pieces) <= _MOST_IN_ONE_STEP and not any(x.pending for x in pieces):
        return Tensor.deferred(
            shape, b.result.dtype, order, lambda: [[part] for part in zip(places, pieces, strict=True)]
        )
    whole = b.scratch(shape, b.result.dtype, None if b.node.results[0].is_output else order)
    for place, x in zip(places, pieces, strict=True):
        b.place(x, place(whole))
    return whole


@rule(Pad, dtypes=MOVABLE)
def pad(
    b: Builder, op: Pad, x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    amounts = margins(x.rank, constant(pads), constant(axes) if axes else None)
    if min(map(min, amounts), default=0) < 0:
        kept = [range(max(-head, 0), size + min(tail, 0)) for size, (head, tail) in zip(x.shape, amounts, strict=True)]
        if not all(kept):
            raise Declined
        x, amounts = b.viewable(x).sliced(dict(enumerate(kept))), [(max(h, 0), max(t, 0)) for h, t in amounts]
    if not any(map(any, amounts)):
        return x
    if op.mode == "constant":
        return padded(b, x, amounts, b.stored(single(value)).reshaped() if value else filled(0, x.dtype), x.order)
    if any(max(pair) >= size for size, pair in zip(x.shape, amounts, strict=True) if op.mode != "edge"):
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
                b.store([(slab.sliced({axis: range(start, start + count)}), slab.view(along, {axis: source}))])
    return whole


def padded(b: Builder, x: Tensor, amounts: Margins, fill: Tensor, order: Sequence[int]) -> Tensor:
    """`x` within a frame of `fill`, in the dtype of that, and laid out in `order`."""
    whole, inside = _framed(b, x, amounts, fill, order)
    for axis in reversed(order):
        (head, tail), end = amounts[axis], inside.pop(axis).stop
        slab = whole.sliced(inside)
        sides = [slab.sliced({axis: side}) for side in (range(head), range(end, end + tail)) if side]
        if head == tail > 0:  # both in one launch
            sizes = [head if i == axis else size for i, size in enumerate(slab.shape)]
            sides = [slab.view([Axis(2, axis, end), *(Axis(size, i) for i, size in enumerate(sizes))])]
        for side in sides:
            b.store([(side, fill.broadcast(side.shape))])
    return whole


def _framed(
    b: Builder, x: Tensor, amounts: Margins, like: Tensor, order: Sequence[int]
) -> tuple[Tensor, dict[int, range]]:
    """A larger tensor with `x` inside, and where that is."""
    whole = b.scratch(
        [head + size + tail for size, (head, tail) in zip(x.shape, amounts, strict=True)], like.dtype, order
    )
    inside = {axis: range(head, head + x.shape[axis]) for axis, (head, _) in enumerate(amounts)}
    b.place(x, whole.sliced(inside))
    return whole, inside
