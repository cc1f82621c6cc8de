"""Operators that read shapes or move elements."""

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import BOOL, FLOAT32, INT64, STRING
from aidge_onnx.core.limits import check_size
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.movement import margins, slices
from aidge_onnx.transforms.dims import Dims
from aidge_onnx.transforms.opsets.equivalents.elementwise import NARROW
from aidge_onnx.transforms.opsets.rewrites import END, Draft, Results, dtype_of, rewrite, shape_of


@rewrite(ops.Pad)
def pad_booleans(op: ops.Pad, node: Node, b: Draft) -> Value | None:
    x, pads, fill, axes = operands(node.inputs, 4)
    if dtype_of(x) not in NARROW | {BOOL}:
        return None
    return b.cast(b(op, b.cast(x, FLOAT32), pads, fill and b.cast(fill, FLOAT32), axes), dtype_of(x))


@rewrite(ops.Shape)
def part_of_a_shape(op: ops.Shape, node: Node, b: Draft) -> Value | None:
    if op == ops.Shape():
        return None
    return b(ops.Slice(), b(ops.Shape(), *node.inputs), [op.start], [END if op.end is None else op.end])


@rewrite(ops.Reshape)
def no_zero_to_allow(op: ops.Reshape, node: Node, b: Draft) -> Results | None:
    """A 0 cannot occur if there are elements or a -1, and it does no harm where the input's dimension is 0 too."""
    x, shape = node.inputs
    dims = Dims(b.inference)
    own, target = (x and dims.of(x)) or [], dims.elements(shape)
    has_elements = x and x.is_static and x.tensor.size
    if has_elements or (
        target is not None
        and (-1 in target or all((isinstance(n, int) and n) or [n] == own[i : i + 1] for i, n in enumerate(target)))
    ):
        return b.again(node, allowzero=False)
    return None


@rewrite(ops.Reshape)
def zeros_to_copy(op: ops.Reshape, node: Node, b: Draft) -> Value | None:
    """Give the input a dimension of 0 wherever the shape has one, so that copying it is right."""
    x, shape = node.inputs
    if not op.allowzero or not isinstance(rank := shape_of(shape)[0], int):
        return None
    flat = b(ops.Reshape(), x, [*[1] * rank, -1])
    zeros = b(ops.Concat(0), b.cast(b.cast(shape, BOOL), INT64), [1])
    return b(ops.Reshape(), b(ops.Expand(), flat, zeros), shape)


@rewrite(ops.Split)
def shorter_last_part(op: ops.Split, node: Node, b: Draft) -> Results | None:
    x, count = node.inputs[0], op.num_outputs
    if count is None:
        return None
    size = b.dim(x, op.axis)
    part = b(ops.Div(), b(ops.Add(), size, count - 1), count)
    last = b(ops.Sub(), size, b(ops.Mul(), part, count - 1))
    if (length := b.data(last)) is not None and length < 0:
        return None
    return b.again(node, [x, b(ops.Concat(0), *[part] * (count - 1), last)], num_outputs=None)


@rewrite(ops.Split)
def split_by_slices(op: ops.Split, node: Node, b: Draft) -> Results | None:
    x, lengths = operands(node.inputs, 2)
    if lengths is None or b.data(lengths) is not None:
        return None
    bounds = [b.constant([0], INT64)]
    for position in range(len(node.outputs)):
        bounds.append(b(ops.Add(), bounds[-1], b(ops.Gather(), lengths, [position])))
    return [value and b(ops.Slice(), x, *bounds[i : i + 2], [op.axis]) for i, value in enumerate(node.outputs)]


@rewrite(ops.Slice)
def steps_by_gathering(op: ops.Slice, node: Node, b: Draft) -> Value | None:
    x, *bounds = node.inputs
    if not (x and x.is_static):
        return None
    dims = x.tensor.dims
    for axis, chosen in enumerate(slices(dims, *b.settings(bounds))):
        if chosen != slice(None):
            check_size([len(range(dims[axis])[chosen])], INT64.itemsize)
            x = b(ops.Gather(axis), x, np.array(range(dims[axis])[chosen], INT64))
    return x


@rewrite(ops.Pad)
def wrap_by_gathering(op: ops.Pad, node: Node, b: Draft) -> Value | None:
    x, pads, _, axes = operands(node.inputs, 4)
    if op.mode != "wrap":
        return None
    shape = shape_of(x)
    for axis, (before, after) in enumerate(margins(len(shape), *b.settings([pads, axes]))):
        if before or after:
            if not isinstance(size := shape[axis], int) or not size or min(before, after) < 0:
                return None
            check_size([before + size + after], INT64.itemsize)
            x = b(ops.Gather(axis), x, np.arange(-before, size + after, dtype=INT64) % size)
    return x


@rewrite(ops.Pad)
def pads_for_every_axis(op: ops.Pad, node: Node, b: Draft) -> Results | None:
    x, pads, fill, axes = operands(node.inputs, 4)
    if (chosen := b.data(axes)) is None:
        return None
    positions = np.array(margins(len(shape_of(x)), np.arange(1, 2 * chosen.size + 1), chosen), INT64).T.ravel()
    return b.again(node, [x, b(ops.Gather(), b(ops.Concat(0), [0], pads), positions), fill])


@rewrite(ops.DepthToSpace, ops.SpaceToDepth)
def other_channel_order(op: ops.DepthToSpace | ops.SpaceToDepth, node: Node, b: Draft) -> Value | None:
    (x,), block = node.inputs, op.blocksize**2
    if op.mode == "DCR" or not isinstance(channels := shape_of(x)[1], int):
        return None
    if isinstance(op, ops.DepthToSpace):
        check_size([channels], INT64.itemsize)
        order = np.arange(channels, dtype=INT64).reshape(-1, block).T.ravel()
        return b(op.replace(mode="DCR"), b(ops.Gather(1), x, order))
    check_size([channels, block], INT64.itemsize)
    order = np.arange(channels * block, dtype=INT64).reshape(block, -1).T.ravel()
    return b(ops.Gather(1), b(op.replace(mode="DCR"), x), order)


@rewrite(ops.Trilu)
def triangle_by_mask(op: ops.Trilu, node: Node, b: Draft) -> Value:
    x, k = operands(node.inputs, 2)
    rows, columns = (b(ops.Range(), 0, b(ops.Squeeze(), b.dim(x, axis), [0]), 1) for axis in (-2, -1))
    diagonals = b(ops.Sub(), columns, b(ops.Unsqueeze(), rows, [1]))
    outside = b(ops.Less() if op.upper else ops.Greater(), diagonals, k or 0)
    if dtype_of(x) == BOOL:
        return b(ops.And(), b(ops.Not(), outside), x)
    return b(ops.Where(), outside, "" if dtype_of(x) == STRING else 0, x)
