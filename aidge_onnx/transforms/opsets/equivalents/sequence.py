from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import OptionalType
from aidge_onnx.ops.sequence import OptionalGetElement
from aidge_onnx.transforms.opsets.rewrites import Draft, rewrite


@rewrite(OptionalGetElement)
def not_an_optional(op: OptionalGetElement, node: Node, b: Draft) -> Value | None:
    (x,) = node.inputs
    return None if not x or isinstance(x.type, OptionalType | None) else b(Identity(), x)
