"""Reductions, and operators that work with indices."""

from aidge_onnx.core.dtypes import INT64
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.arithmetic import Add, Sub
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.generator import OneHot
from aidge_onnx.ops.indexing import Scatter, ScatterElements
from aidge_onnx.ops.logic import Less, Where
from aidge_onnx.ops.reduction import ArgMax, ArgMin, ArgReduction, Reduction
from aidge_onnx.ops.shape import Reshape, Squeeze, Unsqueeze
from aidge_onnx.ops.slice import Slice
from aidge_onnx.transforms.opsets.rewrites import END, Builder, Results, dtype_of, rewrite


@rewrite(*Reduction.__subclasses__())
def no_axes(op: Reduction, node: Node, b: Builder) -> Results | None:
    """Reducing no axis is reducing a new one of size 1."""
    x, axes = operands(node.inputs, 2)
    if axes and axes.shape != (0,):
        return None
    if not op.noop_with_empty_axes:
        return b.again(node, [x])
    return b.again(node, [b(Unsqueeze(), x, [0]), [0]], keepdims=False, noop_with_empty_axes=False)


@rewrite(ArgMax, ArgMin)
def last_index(op: ArgReduction, node: Node, b: Builder) -> Value | None:
    (x,) = node.inputs
    if not op.select_last_index:
        return None
    from_the_end = b(op.replace(select_last_index=False), b(Slice(), x, [-1], [-END], [op.axis], [-1]))
    return b(Sub(), b(Sub(), b(Squeeze(), b.dim(x, op.axis), [0]), 1), from_the_end)


@rewrite(Scatter)
def new_name(op: Scatter, node: Node, b: Builder) -> Value | None:
    return b(ScatterElements(op.axis), *node.inputs) if b.opset >= 11 else None


@rewrite(ScatterElements)
def old_name(op: ScatterElements, node: Node, b: Builder) -> Value | None:
    x, indices, updates = node.inputs
    if b.opset >= 11 or op.reduction != "none":
        return None
    return b(Scatter(op.axis), x, _from_the_front(b, indices, b.dim(x, op.axis)), updates)


@rewrite(OneHot)
def negative_indices(op: OneHot, node: Node, b: Builder) -> Results | None:
    """Make negative indices count from the front, or make them too large to select anything."""
    indices, depth, values = node.inputs
    if op.negative_indices == (b.opset >= 11):
        return None
    given, size = (b.cast(value, INT64) for value in (indices, depth))
    size = b(Reshape(), size, [])
    given = b(Where(), b(Less(), given, 0), b(Add(), given, size) if op.negative_indices else size, given)
    return b.again(node, [b.cast(given, dtype_of(indices)), depth, values], negative_indices=not op.negative_indices)


def _from_the_front(b: Builder, indices: Value | None, size: Value) -> Value:
    return b(Where(), b(Less(), indices, 0), b(Add(), indices, b.cast(size, dtype_of(indices))), indices)
