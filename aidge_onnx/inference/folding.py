"""Running a node ahead of time."""

import math

import numpy as np

from aidge_onnx.backends.registry import FORWARD, REFERENCE, key_of
from aidge_onnx.core.dtypes import Array, sealed
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Data, TensorType, placeholder


def known_inputs(node: Node) -> list[Data] | None:
    """The node's inputs, if all that it reads of them is known before any call."""
    if node.op.bodies or node.op.is_random(node.inputs):
        return None
    inputs: list[Data] = []
    for position, value in enumerate(node.inputs):
        if value is None or value.fixed is not None:
            inputs.append(value and value.fixed)
        elif position in node.op.type_inputs and value.is_static:
            inputs.append(placeholder(value.tensor))
        else:
            return None
    return inputs


def fold(node: Node, backend: str = REFERENCE, budget: float = math.inf) -> list[Array | None] | None:
    """The results of a typed node, if they are tensors that its constant inputs decide, within `budget` bytes."""
    inputs = known_inputs(node)
    if inputs is None or not all(isinstance(value.type, TensorType) for value in node.results):
        return None
    if sum(value.tensor.nbytes for value in node.results if value.is_static) > budget:
        return None
    kernel = FORWARD.lookup(node.op, backend, key_of(node))
    if kernel is None:
        return None
    return [None if x is None else sealed(np.asarray(x, order="C").view()) for x in kernel.run(node, inputs)]
