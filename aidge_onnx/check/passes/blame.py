"""Which of several nodes a fault is put on, where only their last result shows."""

from __future__ import annotations

from collections.abc import Sequence

from aidge_onnx import ops
from aidge_onnx.check.subjects.codes import INTEGER_PRODUCTS
from aidge_onnx.check.subjects.other_file import is_converter
from aidge_onnx.core.node import Node


def last_to_round(nodes: Sequence[Node]) -> Node:
    """The last that can be guilty of a slight error, which one that only moves or negates elements cannot."""
    able = [node for node in nodes if node.op.accuracy.kind != "exact"]
    return (able or [node for node in nodes if not isinstance(node.op, ops.Identity | ops.Neg)] or nodes)[-1]


def last_to_calculate(nodes: Sequence[Node]) -> Node:
    """The same for tensors side by side, where a change of precision is no calculation."""
    working = [node for node in nodes if node.inputs and not is_converter(node)] or nodes
    calculating = [
        node for node in working if node.op.accuracy.kind != "exact" or isinstance(node.op, INTEGER_PRODUCTS)
    ]
    if calculating:
        return calculating[-1]
    return last_to_round([node for node in working if node.op.accuracy.jumps] or working)
