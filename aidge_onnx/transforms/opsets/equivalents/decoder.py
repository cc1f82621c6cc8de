from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.decoder import Within
from aidge_onnx.transforms.opsets.rewrites import Draft, rewrite


@rewrite(Within)
def unchecked(op: Within, node: Node, b: Draft) -> Value:
    return b(Identity(), node.inputs[0])
