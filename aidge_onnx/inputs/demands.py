"""What some operators demand of their inputs, beyond what the types of their results depend on."""

from __future__ import annotations

from collections.abc import Mapping

from aidge_onnx.core.fields import Ints
from aidge_onnx.core.node import Node
from aidge_onnx.ops.attention import Attention
from aidge_onnx.ops.bert import MultiHeadAttention
from aidge_onnx.ops.decoder import GroupQueryAttention
from aidge_onnx.ops.indexing import Gather
from aidge_onnx.ops.recurrent import Recurrent


def demands(node: Node, *, growing: bool) -> list[bool]:
    """Whether each is met. It is asked of a node whose results could be typed. What is not known is left out.

    A cache that is `growing` must be wholly in use. Otherwise it may have rows to spare.
    """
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
        case GroupQueryAttention() as op if all(value.is_static for value in node.reads()):
            return _of_a_cache(node, op, shapes, growing)
        case MultiHeadAttention() if {1, 6, 8} <= shapes.keys() and (kept := _number(node, 8)) is not None:
            total = kept + shapes[1][1]
            return [
                kept >= 0 and total <= shapes[6][2],
                *(shapes[i][-1] == total for i in (4, 5) if shapes.get(i, ())[1:]),
            ]
    return []


def implied_sizes(node: Node) -> set[int]:
    """Sizes that its inputs may need, though none of them has an axis that long."""
    shapes = _shapes(node)
    if isinstance(node.op, MultiHeadAttention):  # the past that a mask or a bias is wide enough for
        return {shapes[i][-1] - shapes[1][-2] for i in (4, 5) if shapes.get(i) and len(shapes.get(1, ())) > 2}
    if not isinstance(node.op, GroupQueryAttention) or len(shapes.get(0, ())) != 3:
        return set()
    _, steps, width = shapes[0]
    total = steps + sum(shapes.get(3, ())[2:3])
    return {width // node.op.heads_in_query(packed=1 not in shapes), total, (_number(node, 6) or total) - 1}


def _number(node: Node, position: int) -> int | None:
    value = node.inputs[position] if position < len(node.inputs) else None
    return int(value.constant.item()) if value and value.constant is not None and value.constant.size == 1 else None


def _shapes(node: Node) -> dict[int, Ints]:
    return {i: value.tensor.dims for i, value in enumerate(node.inputs) if value and value.is_static}


def _of_a_cache(node: Node, op: GroupQueryAttention, shapes: Mapping[int, Ints], growing: bool) -> list[bool]:
    last, keys = node.inputs[5].constant if node.inputs[5] else None, _number(node, 6)
    if keys is None:
        return []
    (batch, steps, _), held = shapes[0], shapes[3][2] if 3 in shapes else 0
    counts = node.inputs[16].constant if node.inputs[16:] and node.inputs[16] else None
    if min(batch, steps) > 1 and counts is None:  # onnxruntime then takes only a prompt, which leaves the past unread
        fits = keys == steps
    elif 10 in shapes:  # a bias says how many keys there are
        fits = steps <= keys and (keys <= held + steps or bool(op.sliding_window_cache))
    else:
        fits = keys == held + steps or steps < keys <= held
    return [
        fits and (steps < keys == held + steps or not (growing and 3 in shapes)),
        counts is None or bool((counts == steps).all()),
        7 not in shapes or keys <= shapes[7][0],
        10 not in shapes or shapes[10][-2:] == (steps, keys),
        last is None or (last.size == batch and bool((last + 1 == keys).all())),
    ]
