"""What some operators demand of their inputs, beyond what the types of their results depend on."""

from __future__ import annotations

from aidge_onnx.core.node import Node
from aidge_onnx.ops.attention import Attention
from aidge_onnx.ops.indexing import Gather
from aidge_onnx.ops.recurrent import Recurrent


def meets_demands(node: Node) -> bool:
    """It is asked of a node whose results could be typed. What is not known is taken to be right."""
    shapes = {i: value.tensor.dims for i, value in enumerate(node.inputs) if value and value.is_static}
    match node.op:
        case Gather(axis=axis) if 0 in shapes and (indices := node.inputs[1]) and indices.constant is not None:
            size = shapes[0][axis]  # a table of positions limits a length
            return bool(((indices.constant >= -size) & (indices.constant < size)).all())
        case Recurrent(layout=layout) if len(shapes.get(0, ())) == 3:
            axis = 0 if layout else 1
            states = [shapes[position][axis : axis + 1] for position in (5, 6) if position in shapes]
            return all(batch == (shapes[0][axis],) for batch in states)
        case Attention() if all(value.is_static for value in node.reads()) and shapes.get(3):
            keys, mask, past = shapes[1], shapes[3], shapes.get(4)
            return mask[-1] == keys[-2] + (past[-2] if past else 0)
    return True
