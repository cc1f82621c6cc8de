"""Before opset 13 a row spanned all the axes from `axis` on, and since then it spans one."""

from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.shape import Flatten, Reshape, Shape, Transpose
from aidge_onnx.ops.softmax import RowWise
from aidge_onnx.transforms.opsets.rewrites import Builder, rewrite, shape_of


@rewrite(*RowWise.__subclasses__())
def rows_of_a_matrix(op: RowWise, node: Node, b: Builder) -> Value | None:
    (x,) = node.inputs
    if not op.flatten:
        return None
    rows = b(op.replace(axis=-1, flatten=False), b(Flatten(op.axis), x))
    return b(Reshape(allowzero=b.opset >= 14), rows, b(Shape(), x))


@rewrite(*RowWise.__subclasses__())
def axis_moved_to_the_end(op: RowWise, node: Node, b: Builder) -> Value | None:
    (x,) = node.inputs
    order = list(range(len(shape_of(x))))
    if op.flatten or op.axis in (-1, len(order) - 1) or not -len(order) <= op.axis < len(order):
        return None
    order[op.axis], order[-1] = order[-1], order[op.axis]
    swap = Transpose(tuple(order))
    return b(swap, b(op.replace(axis=-1), b(swap, x)))
