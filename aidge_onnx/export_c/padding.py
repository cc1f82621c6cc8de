"""A Pad with zeros before a convolution becomes the padding of that, which takes no memory."""

from __future__ import annotations

from aidge_onnx import ops
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.convolution import conv_window
from aidge_onnx.ops.fixed_point import FixedPoint
from aidge_onnx.ops.movement import margins


def absorb_pads(graph: Graph) -> None:
    for node in graph.nodes:
        conv, (x, w) = getattr(node.op, "inner", node.op), operands(node.inputs, 2)
        if not (isinstance(conv, ops.Conv) and x and w and (pad := x.producer)):
            continue
        if amounts := _zeros_added(pad, node):
            window = conv_window(conv, x.tensor.dims, w.tensor.dims)
            sides = zip((window.before, window.after), zip(*amounts, strict=True), strict=True)
            conv = conv.replace(auto_pad="NOTSET", pads=[a + b for side in sides for a, b in zip(*side, strict=True)])
            node.group = [*pad.origins, *node.origins]
            op = node.op.replace(inner=conv) if isinstance(node.op, FixedPoint) else conv
            graph.replace(node, op, [pad.inputs[0], *node.inputs[1:]])
    graph.prune()


def _zeros_added(node: Node, conv: Node) -> list[tuple[int, int]] | None:
    """Before and after each spatial axis, if the node does nothing else."""
    op, (x, pads, value, axes) = node.op, operands(node.inputs, 4)
    pad = getattr(op, "inner", op)
    if not (isinstance(pad, ops.Pad) and pad.mode == "constant" and x and x.tensor.size):
        return None
    if not pads or pads.constant is None or any(each and each.constant is None for each in (value, axes)):
        return None
    zero = conv.op.encoding(0).zeros[0] if isinstance(conv.op, FixedPoint) else 0
    fill = value.constant.item() if value and value.constant is not None and value.constant.size == 1 else 0
    if isinstance(op, FixedPoint):
        is_zero = fill == 0 and op.encoding(0) == op.result and not op.clamp and op.result.zeros[0] == zero
    else:
        is_zero = fill == zero
    batch, channels, *amounts = margins(len(x.tensor.dims), pads.constant, axes.constant if axes else None)
    return amounts if is_zero and batch == channels == (0, 0) and min(map(min, amounts)) >= 0 else None
