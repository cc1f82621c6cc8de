"""Aidge pads in a node of its own, where ONNX's Conv and MaxPool have an attribute."""

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOATS
from aidge_onnx.core.node import Node
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.movement import margins


def absorb_padding(node: Node) -> None:
    """Make a Pad before this node its `pads`, if that computes the same."""
    x = node.inputs[0]
    pad = x and x.producer
    if not (isinstance(node.op, ops.Conv | ops.MaxPool) and pad and pad.op == ops.Pad() and x and x.shape):
        return
    if any(value and value.constant is None for value in pad.inputs[1:]) or x.dtype not in FLOATS:
        return
    pads, fill, axes = (value.constant if value else None for value in operands(pad.inputs, 4)[1:])
    assert pads is not None
    before, after = zip(*margins(len(x.shape), pads, axes), strict=True)
    amounts, level = (*before[2:], *after[2:]), 0 if fill is None else fill.item()
    if isinstance(node.op, ops.Conv):
        fits = level == 0
    else:
        is_narrow = np.less([before[2:], after[2:]], node.op.kernel_shape).all()  # as onnxruntime demands
        fits = level <= np.finfo(x.tensor.dtype).min and is_narrow and not node.op.ceil_mode
        fits &= max(node.op.dilations or [1]) == 1
    if fits and not any((*before[:2], *after[:2])) and min(amounts) >= 0:
        node.graph.replace(node, node.op.replace(pads=amounts), [pad.inputs[0], *node.inputs[1:]])
