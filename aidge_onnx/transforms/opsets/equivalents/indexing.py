from aidge_onnx.core.dtypes import INT64
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.elementwise import Add, Less, Where
from aidge_onnx.ops.indexing import OneHot, Scatter, ScatterElements
from aidge_onnx.ops.movement import Reshape
from aidge_onnx.transforms.opsets.rewrites import Draft, Results, dtype_of, rewrite


@rewrite(Scatter)
def new_name(op: Scatter, node: Node, b: Draft) -> Value | None:
    return b(ScatterElements(op.axis), *node.inputs) if b.opset >= 11 else None


@rewrite(ScatterElements)
def old_name(op: ScatterElements, node: Node, b: Draft) -> Value | None:
    x, indices, updates = node.inputs
    if b.opset >= 11 or op.reduction != "none":
        return None
    return b(Scatter(op.axis), x, _from_the_front(b, indices, b.dim(x, op.axis)), updates)


@rewrite(OneHot)
def negative_indices(op: OneHot, node: Node, b: Draft) -> Results | None:
    """Make negative indices count from the front, or make them too large to select anything."""
    indices, depth, values = node.inputs
    if op.negative_indices == (b.opset >= 11):
        return None
    given, size = (b.cast(value, INT64) for value in (indices, depth))
    size = b(Reshape(), size, [])
    given = b(Where(), b(Less(), given, 0), b(Add(), given, size) if op.negative_indices else size, given)
    return b.again(node, [b.cast(given, dtype_of(indices)), depth, values], negative_indices=not op.negative_indices)


def _from_the_front(b: Draft, indices: Value | None, size: Value) -> Value:
    return b(Where(), b(Less(), indices, 0), b(Add(), indices, b.cast(size, dtype_of(indices))), indices)
