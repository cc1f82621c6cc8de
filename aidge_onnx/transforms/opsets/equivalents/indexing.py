from aidge_onnx import ops
from aidge_onnx.core.dtypes import INT64
from aidge_onnx.core.node import Node, Value
from aidge_onnx.transforms.opsets.rewrites import Draft, Results, dtype_of, rewrite


@rewrite(ops.Scatter)
def new_name(op: ops.Scatter, node: Node, b: Draft) -> Value | None:
    return b(ops.ScatterElements(op.axis), *node.inputs) if b.opset >= 11 else None


@rewrite(ops.ScatterElements)
def old_name(op: ops.ScatterElements, node: Node, b: Draft) -> Value | None:
    x, indices, updates = node.inputs
    if b.opset >= 11 or op.reduction != "none":
        return None
    return b(ops.Scatter(op.axis), x, _from_the_front(b, indices, b.dim(x, op.axis)), updates)


@rewrite(ops.OneHot)
def negative_indices(op: ops.OneHot, node: Node, b: Draft) -> Results | None:
    """Make negative indices count from the front, or make them too large to select anything."""
    indices, depth, values = node.inputs
    if op.negative_indices == (b.opset >= 11):
        return None
    given, size = (b.cast(value, INT64) for value in (indices, depth))
    size = b(ops.Reshape(), size, [])
    given = b(ops.Where(), b(ops.Less(), given, 0), b(ops.Add(), given, size) if op.negative_indices else size, given)
    return b.again(node, [b.cast(given, dtype_of(indices)), depth, values], negative_indices=not op.negative_indices)


def _from_the_front(b: Draft, indices: Value | None, size: Value) -> Value:
    return b(ops.Where(), b(ops.Less(), indices, 0), b(ops.Add(), indices, b.cast(size, dtype_of(indices))), indices)
