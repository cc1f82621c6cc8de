"""Reductions, and operators that work with indices."""

from aidge_onnx import ops
from aidge_onnx.core.dtypes import INT64
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.reduction import ArgReduction, Reduction
from aidge_onnx.transforms.rules import END, Builder, Results, dtype_of, rewrite


@rewrite(*Reduction.__subclasses__())
def no_axes(node: Node, b: Builder) -> Results | None:
    """Reducing no axis is reducing a new one of size 1."""
    assert isinstance(node.op, Reduction)
    x, axes = operands(node.inputs, 2)
    if axes and axes.shape != (0,):
        return None
    if not node.op.noop_with_empty_axes:
        return b.again(node, [x])
    return b.again(node, [b(ops.Unsqueeze(), x, [0]), [0]], keepdims=False, noop_with_empty_axes=False)


@rewrite(ops.ArgMax, ops.ArgMin)
def last_index(node: Node, b: Builder) -> Value | None:
    assert isinstance(op := node.op, ArgReduction)
    (x,) = node.inputs
    if not op.select_last_index:
        return None
    from_the_end = b(op.replace(select_last_index=False), b(ops.Slice(), x, [-1], [-END], [op.axis], [-1]))
    return b(ops.Sub(), b(ops.Sub(), b(ops.Squeeze(), b.dim(x, op.axis), [0]), 1), from_the_end)


@rewrite(ops.Scatter)
def new_name(node: Node, b: Builder) -> Value | None:
    assert isinstance(node.op, ops.Scatter)
    return b(ops.ScatterElements(node.op.axis), *node.inputs) if b.opset >= 11 else None


@rewrite(ops.ScatterElements)
def old_name(node: Node, b: Builder) -> Value | None:
    assert isinstance(op := node.op, ops.ScatterElements)
    x, indices, updates = node.inputs
    if b.opset >= 11 or op.reduction != "none":
        return None
    return b(ops.Scatter(op.axis), x, _from_the_front(b, indices, b.dim(x, op.axis)), updates)


@rewrite(ops.OneHot)
def negative_indices(node: Node, b: Builder) -> Results | None:
    """Make negative indices count from the front, or make them too large to select anything."""
    assert isinstance(op := node.op, ops.OneHot)
    indices, depth, values = node.inputs
    if op.negative_indices == (b.opset >= 11):
        return None
    given, size = (b.cast(value, INT64) for value in (indices, depth))
    size = b(ops.Reshape(), size, [])
    if op.negative_indices:
        given = _from_the_front(b, given, size)
    else:
        given = b(ops.Where(), b(ops.Less(), given, 0), size, given)
    return b.again(node, [b.cast(given, dtype_of(indices)), depth, values], negative_indices=not op.negative_indices)


def _from_the_front(b: Builder, indices: Value | None, size: Value) -> Value:
    return b(ops.Where(), b(ops.Less(), indices, 0), b(ops.Add(), indices, b.cast(size, dtype_of(indices))), indices)
