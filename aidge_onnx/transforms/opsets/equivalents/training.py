from aidge_onnx.core.node import Node
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.movement import Expand, Shape
from aidge_onnx.ops.training import Dropout
from aidge_onnx.transforms.opsets.rewrites import Draft, Results, dtype_of, rewrite


@rewrite(Dropout)
def dropout_that_drops_nothing(op: Dropout, node: Node, b: Draft) -> Results | None:
    (x, ratio), (_, mask) = operands(node.inputs, 2), operands(node.outputs, 2)
    if op.is_random(node.inputs):
        return None
    y = b(Dropout(), x, ratio if b.data(ratio) is not None else None)
    return [y, b(Expand(), b.constant(1, dtype_of(mask)), b(Shape(), x))] if mask and mask.is_used else [y]
