"""Before opset 13 a row spanned all the axes from `axis` on, and since then it spans one."""

from aidge_onnx import ops
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.softmax import RowWise
from aidge_onnx.transforms.rules import Builder, rewrite, shape_of


@rewrite(*RowWise.__subclasses__())
def rows_of_a_matrix(node: Node, b: Builder) -> Value | None:
    assert isinstance(op := node.op, RowWise)
    (x,) = node.inputs
    if not op.flatten:
        return None
    rows = b(op.replace(axis=-1, flatten=False), b(ops.Flatten(op.axis), x))
    return b(ops.Reshape(allowzero=True), rows, b(ops.Shape(), x))


@rewrite(*RowWise.__subclasses__())
def axis_moved_to_the_end(node: Node, b: Builder) -> Value | None:
    assert isinstance(op := node.op, RowWise)
    (x,) = node.inputs
    order = list(range(len(shape_of(x))))
    if op.flatten or op.axis in (-1, len(order) - 1) or not -len(order) <= op.axis < len(order):
        return None
    order[op.axis], order[-1] = order[-1], order[op.axis]
    swap = ops.Transpose(tuple(order))
    return b(swap, b(op.replace(axis=-1), b(swap, x)))
