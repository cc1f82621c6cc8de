"""Operators that move elements. With fixed shapes, what Aidge lacks of them is a Gather with constant indices."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from aidge_onnx import ops
from aidge_onnx.aidge.lowering import Lowering, dims, rule
from aidge_onnx.aidge.spellings import SLICED
from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.dtypes import FLOATS, INT64, Array
from aidge_onnx.core.limits import check_size
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops.axes import axis_of, operands
from aidge_onnx.ops.movement import Slice, margins, slices
from aidge_onnx.ops.resize import samplings
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.transforms.opsets.rewrites import Results, dtype_of

_LONGEST_SLICED = 1 << 23
"""Aidge's Slice counts its elements in float32."""


def reshaped(b: Lowering, x: Value | None, shape: Sequence[int]) -> Value:
    return x if x and dims(x) == tuple(shape) else b(ops.Reshape(), x, list(shape))


def sliced(b: Lowering, x: Value | None, axis: int, start: int, end: int) -> Value:
    return x if x and (start, end) == (0, dims(x)[axis]) else b(Slice(), x, [start], [end], [axis])


def _gathered(b: Lowering, x: Value | None, indices: Sequence[Array]) -> Value:
    """`x` with these indices along each of its axes."""
    start = x
    for axis, chosen in enumerate(indices):
        if not np.array_equal(chosen, np.arange(dims(x)[axis])):
            x = b(ops.Gather(axis), x, chosen.astype(INT64))
    return x if x and x is not start else b(Identity(), x)


@rule(ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze)
def reshape(op: Operator, node: Node, b: Lowering) -> Value:
    x, shape = node.inputs[0], dims(node.outputs[0])
    if shape:
        return b.native(ops.Reshape(), x, list(shape))
    return b.native(ops.Squeeze(), x, list(range(len(dims(x))))) if dims(x) else b(Identity(), x)


@rule(ops.Transpose)
def transpose(op: ops.Transpose, node: Node, b: Lowering) -> Value:
    (x,) = node.inputs
    rank = len(dims(x))
    order = tuple(axis % rank for axis in op.perm or range(rank)[::-1])
    return b.native(ops.Transpose(order), x) if rank > 1 else b(Identity(), x)


@rule(Slice)
def slice_within_bounds(op: Slice, node: Node, b: Lowering) -> Value:
    """Aidge takes neither a bound that is out of range, nor a backward slice that includes the first element."""
    x, *bounds = node.inputs
    shape = dims(x)
    ranges = [range(size)[part] for size, part in zip(shape, slices(shape, *b.settings(bounds)), strict=True)]
    cut = {axis: part for axis, part in enumerate(ranges) if part != range(shape[axis])}
    is_plain = all(part.step > 0 and shape[axis] <= _LONGEST_SLICED for axis, part in cut.items())
    if not (cut and is_plain and dtype_of(x) in SLICED):
        return _gathered(b, x, [np.arange(part.start, part.stop, part.step) for part in ranges])
    starts, ends, steps = zip(*((part[0], part[-1] + 1, part.step) for part in cut.values()), strict=True)
    return b.native(op, x, starts, ends, list(cut), steps)


@rule(ops.Concat)
def concat(op: ops.Concat, node: Node, b: Lowering) -> Value:
    parts = [value for value in node.reads() if value.tensor.size]
    return b.native(ops.Concat(axis_of(op.axis, len(dims(parts[0])))), *parts)


@rule(ops.Split)
def split(op: ops.Split, node: Node, b: Lowering) -> Results:
    x = node.inputs[0]
    axis = axis_of(op.axis, len(dims(x)))
    sizes = [dims(value)[axis] for value in node.outputs]
    if len(sizes) > 1 and all(sizes):
        return b.natives(ops.Split(axis), [x, sizes], len(sizes))
    ends = np.cumsum(sizes).tolist()
    return [b(Slice(), x, [end - size], [end], [axis]) for size, end in zip(sizes, ends, strict=True)]


@rule(ops.Gather)
def gather(op: ops.Gather, node: Node, b: Lowering) -> Value:
    x, indices = node.inputs
    axis = axis_of(op.axis, len(dims(x)))
    if (known := b.data(indices)) is None:
        return b.native(ops.Gather(axis), x, b.cast(indices, INT64))
    size = dims(x)[axis]
    if known.min() < -size or known.max() >= size:
        raise Inexpressible(f"an index is out of range for an axis of {size}")
    return b.native(ops.Gather(axis), x, np.asarray(known.astype(INT64) % size))


@rule(ops.Expand, ops.Tile)
def repeat(op: Operator, node: Node, b: Lowering) -> Value:
    x, shape = node.inputs[0], dims(node.outputs[0])
    x = reshaped(b, x, (1,) * (len(shape) - len(dims(x))) + dims(x))
    return _gathered(b, x, [np.arange(new) % old for old, new in zip(dims(x), shape, strict=True)])


@rule(ops.Pad)
def pad(op: ops.Pad, node: Node, b: Lowering) -> Value:
    x = node.inputs[0]
    pads, fill, axes = b.settings(operands(node.inputs, 4)[1:])
    amounts = margins(len(dims(x)), pads, axes)
    for axis, (before, after) in enumerate(amounts):
        x = sliced(b, x, axis, max(-before, 0), dims(x)[axis] + min(after, 0))
    amounts = [(max(before, 0), max(after, 0)) for before, after in amounts]
    if op.mode != "constant" or not np.any(amounts):
        axes = zip(dims(x), amounts, strict=True)
        return _gathered(b, x, [np.pad(np.arange(size), amount, op.mode) for size, amount in axes])
    level = np.zeros((), dtype_of(x)) if fill is None or not fill.size else fill.reshape(())
    return b.native(op, x, np.array(amounts, INT64).T.ravel(), level)


@rule(ops.DepthToSpace)
def depth_to_space(op: ops.DepthToSpace, node: Node, b: Lowering) -> Value:
    (x,), size = node.inputs, op.blocksize
    batch, _, height, width = dims(x)
    depth, order = (
        ([size, size, -1], (0, 3, 4, 1, 5, 2)) if op.mode == "DCR" else ([-1, size, size], (0, 1, 4, 2, 5, 3))
    )
    blocks = b(ops.Transpose(order), reshaped(b, x, [batch, *depth, height, width]))
    return reshaped(b, blocks, dims(node.outputs[0]))


@rule(ops.SpaceToDepth)
def space_to_depth(op: ops.SpaceToDepth, node: Node, b: Lowering) -> Value:
    (x,), size = node.inputs, op.blocksize
    batch, channels, height, width = dims(x)
    blocks = reshaped(b, x, [batch, channels, height // size, size, width // size, size])
    order = (0, 3, 5, 1, 2, 4) if op.mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return reshaped(b, b(ops.Transpose(order), blocks), dims(node.outputs[0]))


@rule(ops.GatherND, ops.GatherElements, ops.ScatterND, ops.ScatterElements, ops.ReverseSequence)
def by_positions(op: Operator, node: Node, b: Lowering) -> Value:
    """The operator, applied to the positions of the elements, says where each one of its result comes from."""
    if getattr(op, "reduction", "none") != "none":
        raise Inexpressible("Aidge has no exact form for its reduction")
    x, indices, *updates = node.inputs
    if b.data(indices) is None:
        raise Inexpressible("its indices must be constants")
    sizes = [math.prod(dims(value)) for value in (x, *updates)]
    check_size([sum(sizes)], INT64.itemsize)
    numbers = np.split(np.arange(sum(sizes), dtype=INT64), np.cumsum(sizes)[:-1])
    first, *rest = (part.reshape(dims(value)) for part, value in zip(numbers, (x, *updates), strict=True))
    flat = [reshaped(b, value, [size]) for value, size in zip((x, *updates), sizes, strict=True)]
    return b(ops.Gather(), b(ops.Concat(0), *flat) if updates else flat[0], b(op, first, indices, *rest))


@rule(ops.Resize)
def resize(op: ops.Resize, node: Node, b: Lowering) -> Value:
    """By our own tables, so that no coordinate is rounded in another way."""
    x, *settings = operands(node.inputs, 4)
    if op.mode != "nearest" and dtype_of(x) not in FLOATS:
        raise Inexpressible("Aidge does not round interpolated integers as ONNX does")
    roi, scales, sizes = b.settings(settings)
    tables = samplings(op, dims(x), roi, scales, sizes, dtype_of(x))
    columns = {axis: (-1, *[1] * (len(dims(x)) - 1 - axis)) for axis in tables}
    for axis, table in tables.items():
        taps = [b(ops.Gather(axis), x, indices) for indices in table.indices.T]
        if op.mode != "nearest":
            taps = [b(ops.Mul(), tap, w.reshape(columns[axis])) for tap, w in zip(taps, table.weights.T, strict=True)]
        x = reduce(lambda total, tap: b(ops.Add(), total, tap), taps)
    for axis, table in tables.items():
        if table.outside.any():
            x = b(ops.Where(), table.outside.reshape(columns[axis]), op.extrapolation_value, x)
    return x if x and tables else b(Identity(), x)
