"""Operators that read shapes or move elements."""

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import BOOL, INT64, STRING
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.movement import margins
from aidge_onnx.ops.slice import slices
from aidge_onnx.transforms.dims import Dims
from aidge_onnx.transforms.rules import END, Builder, Results, dtype_of, rewrite, shape_of


@rewrite(ops.Shape)
def part_of_a_shape(node: Node, b: Builder) -> Value | None:
    assert isinstance(op := node.op, ops.Shape)
    if op == ops.Shape():
        return None
    return b(ops.Slice(), b(ops.Shape(), *node.inputs), [op.start], [END if op.end is None else op.end])


@rewrite(ops.Reshape)
def no_zero_to_allow(node: Node, b: Builder) -> Results | None:
    """A 0 cannot occur if there are elements or a -1, and it does no harm where the input's dimension is 0 too."""
    x, shape = node.inputs
    dims = Dims(node.graph, b.inference.folded)
    own, target = x and dims.of(x) or [], dims.elements(shape)
    has_elements = x and x.is_static and x.tensor.size
    if has_elements or (
        target is not None
        and (-1 in target or all((isinstance(n, int) and n) or [n] == own[i : i + 1] for i, n in enumerate(target)))
    ):
        return b.again(node, allowzero=False)
    return None


@rewrite(ops.Reshape)
def zeros_to_copy(node: Node, b: Builder) -> Value | None:
    """Give the input a dimension of 0 wherever the shape has one, so that copying it is right."""
    assert isinstance(node.op, ops.Reshape)
    x, shape = node.inputs
    if not node.op.allowzero or not isinstance(rank := shape_of(shape)[0], int):
        return None
    flat = b(ops.Reshape(), x, [*[1] * rank, -1])
    zeros = b(ops.Concat(0), b.cast(b.cast(shape, BOOL), INT64), [1])
    return b(ops.Reshape(), b(ops.Expand(), flat, zeros), shape)


@rewrite(ops.ConstantOfShape)
def expanded_constant(node: Node, b: Builder) -> Value:
    assert isinstance(op := node.op, ops.ConstantOfShape)
    return b(ops.Expand(), np.float32(0) if op.value is None else op.value.reshape(()), *node.inputs)


@rewrite(ops.Split)
def shorter_last_part(node: Node, b: Builder) -> Results | None:
    assert isinstance(op := node.op, ops.Split)
    x, count = node.inputs[0], op.num_outputs
    if count is None:
        return None
    size = b.dim(x, op.axis)
    part = b(ops.Div(), b(ops.Add(), size, count - 1), count)
    last = b(ops.Sub(), size, b(ops.Mul(), part, count - 1))
    return b.again(node, [x, b(ops.Concat(0), *[part] * (count - 1), last)], num_outputs=None)


@rewrite(ops.Split)
def split_by_slices(node: Node, b: Builder) -> Results | None:
    assert isinstance(op := node.op, ops.Split)
    x, lengths = operands(node.inputs, 2)
    if lengths is None or b.data(lengths) is not None:
        return None
    bounds = [b.constant([0], INT64)]
    for position in range(len(node.outputs)):
        bounds.append(b(ops.Add(), bounds[-1], b(ops.Gather(), lengths, [position])))
    return [value and b(ops.Slice(), x, *bounds[i : i + 2], [op.axis]) for i, value in enumerate(node.outputs)]


@rewrite(ops.Slice)
def steps_by_gathering(node: Node, b: Builder) -> Value | None:
    x, *bounds = node.inputs
    if not (x and x.is_static) or any(value and b.data(value) is None for value in bounds):
        return None
    dims = x.tensor.dims
    for axis, chosen in enumerate(slices(dims, *map(b.data, bounds))):
        if chosen != slice(None):
            x = b(ops.Gather(axis), x, np.array(range(dims[axis])[chosen], INT64))
    return x


@rewrite(ops.Pad)
def wrap_by_gathering(node: Node, b: Builder) -> Value | None:
    assert isinstance(node.op, ops.Pad)
    x, pads, _, axes = operands(node.inputs, 4)
    if node.op.mode != "wrap" or (amounts := b.data(pads)) is None or (axes and b.data(axes) is None):
        return None
    shape = shape_of(x)
    for axis, (before, after) in enumerate(margins(len(shape), amounts, b.data(axes))):
        if before or after:
            if not isinstance(size := shape[axis], int) or not size or min(before, after) < 0:
                return None
            x = b(ops.Gather(axis), x, np.arange(-before, size + after, dtype=INT64) % size)
    return x


@rewrite(ops.Pad)
def pads_for_every_axis(node: Node, b: Builder) -> Results | None:
    x, pads, fill, axes = operands(node.inputs, 4)
    if (chosen := b.data(axes)) is None:
        return None
    positions = np.array(margins(len(shape_of(x)), np.arange(1, 2 * chosen.size + 1), chosen), INT64).T.ravel()
    return b.again(node, [x, b(ops.Gather(), b(ops.Concat(0), [0], pads), positions), fill])


@rewrite(ops.DepthToSpace, ops.SpaceToDepth)
def other_channel_order(node: Node, b: Builder) -> Value | None:
    assert isinstance(op := node.op, ops.DepthToSpace | ops.SpaceToDepth)
    (x,), block = node.inputs, op.blocksize**2
    if op.mode == "DCR" or not isinstance(channels := shape_of(x)[1], int):
        return None
    if isinstance(op, ops.DepthToSpace):
        order = np.arange(channels, dtype=INT64).reshape(-1, block).T.ravel()
        return b(op.replace(mode="DCR"), b(ops.Gather(1), x, order))
    order = np.arange(channels * block, dtype=INT64).reshape(block, -1).T.ravel()
    return b(ops.Gather(1), b(op.replace(mode="DCR"), x), order)


@rewrite(ops.Trilu)
def triangle_by_mask(node: Node, b: Builder) -> Value:
    assert isinstance(node.op, ops.Trilu)
    x, k = operands(node.inputs, 2)
    rows, columns = (b(ops.Range(), 0, b(ops.Squeeze(), b.dim(x, axis), [0]), 1) for axis in (-2, -1))
    diagonals = b(ops.Sub(), columns, b(ops.Unsqueeze(), rows, [1]))
    outside = b(ops.Less() if node.op.upper else ops.Greater(), diagonals, k or 0)
    if dtype_of(x) == BOOL:
        return b(ops.And(), b(ops.Not(), outside), x)
    return b(ops.Where(), outside, "" if dtype_of(x) == STRING else 0, x)
