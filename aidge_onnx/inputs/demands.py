"""What some operators demand of their inputs, beyond what the types of their results depend on."""

from __future__ import annotations

from collections.abc import Mapping

from aidge_onnx.core.fields import Ints
from aidge_onnx.core.node import Node
from aidge_onnx.ops.attention import Attention
from aidge_onnx.ops.decoder import GroupQueryAttention
from aidge_onnx.ops.indexing import Gather
from aidge_onnx.ops.recurrent import Recurrent


def demands(node: Node) -> list[bool]:
    """Whether each is met. It is asked of a node whose results could be typed. What is not known is left out."""
    shapes = _shapes(node)
    match node.op:
        case Gather(axis=axis) if 0 in shapes and (indices := node.inputs[1]) and indices.constant is not None:
            size = shapes[0][axis]  # a table of positions limits a length
            return [bool(((indices.constant >= -size) & (indices.constant < size)).all())]
        case Recurrent(layout=layout) if len(shapes.get(0, ())) == 3:
            axis = 0 if layout else 1
            states = [shapes[position][axis : axis + 1] for position in (5, 6) if position in shapes]
            return [all(batch == (shapes[0][axis],) for batch in states)]
        case Attention() if all(value.is_static for value in node.reads()) and shapes.get(3):
            keys, mask, past = shapes[1], shapes[3], shapes.get(4)
            return [mask[-1] == keys[-2] + (past[-2] if past else 0)]
        case GroupQueryAttention() if all(value.is_static for value in node.reads()):
            return _of_a_cache(node, shapes)
    return []


def implied_sizes(node: Node) -> set[int]:
    """Sizes that its inputs may need, though none of them has an axis that long."""
    shapes = _shapes(node)
    if not isinstance(node.op, GroupQueryAttention) or len(shapes.get(0, ())) != 3:
        return set()
    return {shapes[0][2] // node.op.heads_in_query(packed=1 not in shapes)}


def _shapes(node: Node) -> dict[int, Ints]:
    return {i: value.tensor.dims for i, value in enumerate(node.inputs) if value and value.is_static}


def _of_a_cache(node: Node, shapes: Mapping[int, Ints]) -> list[bool]:
    last, total = (value.constant if value else None for value in node.inputs[5:7])
    if last is None or total is None:
        return []
    (batch, steps, _), held, keys = shapes[0], shapes[3][2] if 3 in shapes else 0, total.item()
    return [
        keys == held + steps or steps < keys <= held,  # a prompt would be valid too, but would leave the past unread
        7 not in shapes or keys <= shapes[7][0],
        10 not in shapes or shapes[10][-2:] == (steps, keys),
        last.size == batch and bool((last + 1 == keys).all()),
    ]
