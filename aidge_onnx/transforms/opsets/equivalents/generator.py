import numpy as np

from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.generator import ConstantOfShape
from aidge_onnx.ops.movement import Expand
from aidge_onnx.transforms.opsets.rewrites import Draft, rewrite


@rewrite(ConstantOfShape)
def expanded_constant(op: ConstantOfShape, node: Node, b: Draft) -> Value:
    return b(Expand(), np.float32(0) if op.value is None else op.value.reshape(()), *node.inputs)
