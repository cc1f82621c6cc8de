import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import ALL_DTYPES, INT64, STRING, Array, DType
from aidge_onnx.core.limits import check_size
from aidge_onnx.ops.axes import axes_of, axis_of, integers, scalar, sizes
from aidge_onnx.ops.movement import margins, slices


@register_forward(ops.Shape, "reference")
def shape_of(op: ops.Shape, x: Array) -> Array:
    return np.array(x.shape[op.start : op.end], INT64)


@register_forward(ops.Size, "reference")
def size_of(op: ops.Size, x: Array) -> Array:
    return np.array(x.size, INT64)


@register_forward(ops.Reshape, "reference", view=True)
def reshape(op: ops.Reshape, x: Array, shape: Array) -> Array:
    dims = integers(shape, "shape")
    if min(dims, default=0) < -1 or (0 in dims[x.ndim :] and not op.allowzero):
        raise ValueError(f"{dims} is not a shape for a tensor of shape {list(x.shape)}")
    return x.reshape([x.shape[axis] if dim == 0 and not op.allowzero else dim for axis, dim in enumerate(dims)])


@register_forward(ops.Flatten, "reference", view=True)
def flatten(op: ops.Flatten, x: Array) -> Array:
    axis = op.axis if op.axis == x.ndim else axis_of(op.axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@register_forward(ops.Squeeze, "reference", view=True)
def squeeze(op: ops.Squeeze, x: Array, axes: Array | None = None) -> Array:
    return x.squeeze(None if axes is None else tuple({axis_of(axis, x.ndim) for axis in integers(axes, "axes")}))


@register_forward(ops.Unsqueeze, "reference", view=True)
def unsqueeze(op: ops.Unsqueeze, x: Array, axes: Array) -> Array:
    return np.expand_dims(x, axes_of(integers(axes, "axes"), x.ndim + axes.size))


@register_forward(ops.Transpose, "reference", view=True)
def transpose(op: ops.Transpose, x: Array) -> Array:
    return x.transpose(op.perm)


@register_forward(ops.Expand, "reference", view=True)
def expand(op: ops.Expand, x: Array, shape: Array) -> Array:
    dims = np.broadcast_shapes(x.shape, tuple(sizes(shape, "shape")))
    check_size(dims, x.itemsize)
    return np.broadcast_to(x, dims)


@register_forward(ops.BitCast, "reference", ALL_DTYPES - {STRING})
def bit_cast(op: ops.BitCast, x: Array) -> Array:
    return x.copy().view(op.to)


@register_forward(ops.Slice, "reference", view=True)
def slice_(
    op: ops.Slice, x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    return np.asarray(x[slices(x.shape, starts, ends, axes, steps)], x.dtype)


@register_forward(ops.Concat, "reference")
def concat(op: ops.Concat, *inputs: Array, out: Array | None = None) -> Array:
    return np.concatenate(inputs, axis_of(op.axis, inputs[0].ndim), out=out)


@register_forward(ops.Split, "reference", view=True)
def split(op: ops.Split, x: Array, lengths: Array | None = None, *, outputs: int) -> tuple[Array, ...]:
    axis = axis_of(op.axis, x.ndim)
    ends = list(accumulate(op.lengths(x.shape[axis], lengths, outputs)))
    return tuple(np.split(x, ends[:-1], axis))


@register_forward(ops.Tile, "reference")
def tile(op: ops.Tile, x: Array, repeats: Array, axis: Array | None = None) -> Array:
    if axis is not None:
        chosen = np.arange(x.ndim) == axis_of(int(scalar(axis, "axis")), x.ndim)
        repeats = np.where(chosen, int(scalar(repeats, "tiles")), 1)
    counts = sizes(repeats, "repeats")
    if len(counts) != x.ndim:
        raise ValueError(f"{x.ndim} axes need as many repeats, not {len(counts)}")
    check_size([size * count for size, count in zip(x.shape, counts, strict=True)], x.itemsize)
    return np.tile(x, counts)


@register_forward(ops.Pad, "reference")
def pad(op: ops.Pad, x: Array, pads: Array, value: Array | None = None, axes: Array | None = None) -> Array:
    fill = _zero(x.dtype) if value is None or op.mode != "constant" else scalar(value, "constant_value")
    return _padded(x, margins(x.ndim, pads, axes), op.mode, fill)


@register_forward(ops.CenterCropPad, "reference")
def center_crop_pad(op: ops.CenterCropPad, x: Array, shape: Array) -> Array:
    axes = range(x.ndim) if op.axes is None else axes_of(op.axes, x.ndim)
    if shape.size != len(axes):
        raise ValueError(f"{len(axes)} axes need as many sizes, not {shape.size}")
    amounts = [(0, 0)] * x.ndim
    for axis, size in zip(axes, sizes(shape, "shape"), strict=True):
        growth = size - x.shape[axis]
        before = growth // 2 if growth > 0 else -(-growth // 2)
        amounts[axis] = before, growth - before
    return _padded(x, amounts, "constant", _zero(x.dtype))


def _padded(x: Array, amounts: Sequence[tuple[int, int]], mode: Any, fill: Any) -> Array:
    if x.ndim == 0:
        return x
    shape = [before + size + after for size, (before, after) in zip(x.shape, amounts, strict=True)]
    if min(shape, default=0) < 0:
        raise ValueError(f"it would crop the shape {list(x.shape)} to {shape}")
    check_size(shape, x.itemsize)
    kept = x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in amounts)]
    added = [(max(before, 0), max(after, 0)) for before, after in amounts]
    if mode != "constant" and all(shape):
        if kept.size == 0:
            raise ValueError(f"the mode {mode!r} has no elements to repeat")
        return np.asarray(np.pad(kept, added, mode))
    result = np.full(shape, fill, x.dtype)
    result[tuple(slice(start, start + size) for (start, _), size in zip(added, kept.shape, strict=True))] = kept
    return result


def _zero(dtype: DType) -> Array:
    return np.array("" if dtype == STRING else 0, dtype)


@register_forward(ops.DepthToSpace, "reference")
def depth_to_space(op: ops.DepthToSpace, x: Array) -> Array:
    (n, c, h, w), b = x.shape, op.blocksize
    if c % (b * b):
        raise ValueError(f"{c} channels do not fill blocks of {b} by {b}")
    depth = c // (b * b)
    if op.mode == "DCR":
        blocks = x.reshape(n, b, b, depth, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(n, depth, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, depth, h * b, w * b)


@register_forward(ops.SpaceToDepth, "reference")
def space_to_depth(op: ops.SpaceToDepth, x: Array) -> Array:
    (n, c, h, w), b = x.shape, op.blocksize
    if h % b or w % b:
        raise ValueError(f"an image of {h} by {w} does not divide into blocks of {b} by {b}")
    order = (0, 3, 5, 1, 2, 4) if op.mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return x.reshape(n, c, h // b, b, w // b, b).transpose(order).reshape(n, c * b * b, h // b, w // b)


@register_forward(ops.ReverseSequence, "reference")
def reverse_sequence(op: ops.ReverseSequence, x: Array, lengths: Array) -> Array:
    x = x.swapaxes(0, op.time_axis)
    steps, batch = x.shape[:2]
    if lengths.shape != (batch,) or ((lengths < 0) | (lengths > steps)).any():
        raise ValueError(f"sequence_lens must be {batch} lengths from 0 to {steps}")
    time = np.arange(steps)[:, None]
    return x[np.where(time < lengths, lengths - 1 - time, time), np.arange(batch)].swapaxes(0, op.time_axis)


@register_forward(ops.Trilu, "reference")
def trilu(op: ops.Trilu, x: Array, k: Array | None = None) -> Array:
    rows, columns = x.shape[-2:]
    diagonal, first = np.arange(columns) - np.arange(rows)[:, None], 0 if k is None else scalar(k, "k")
    return np.where(diagonal >= first if op.upper else diagonal <= first, x, _zero(x.dtype))
