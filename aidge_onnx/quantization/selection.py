"""Which nodes become integer."""

import math

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOATS
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops import fixed_point

LAYERS: dict[type[Operator], type[fixed_point.FixedPoint]] = {
    ops.Conv: fixed_point.FixedPointConv,
    ops.Gemm: fixed_point.FixedPointMatMul,
    ops.MatMul: fixed_point.FixedPointMatMul,
    ops.Add: fixed_point.FixedPointBinary,
    ops.Concat: fixed_point.FixedPointConcat,
    ops.AveragePool: fixed_point.FixedPointMean,
    ops.GlobalAveragePool: fixed_point.FixedPointMean,
    ops.MaxPool: fixed_point.FixedPointMaxPool,
    ops.GlobalMaxPool: fixed_point.FixedPointMaxPool,
    ops.ReLU: fixed_point.FixedPointRescale,
    ops.LeakyReLU: fixed_point.FixedPointLeakyReLU,
}
REARRANGING = ops.Slice, ops.Split, ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze, ops.Transpose, ops.Identity
"""These run on integers as they are."""


def operands(node: Node) -> list[Value]:
    """The inputs that hold numbers to compute with, as opposed to settings such as the bounds of a Slice."""
    return list(node.reads())[: 1 if isinstance(node.op, REARRANGING) else None]


def obstacle(node: Node) -> str | None:
    """Why a node has no integer form, or None if it has one."""
    op = node.op
    if type(op) not in LAYERS and not isinstance(op, REARRANGING):
        return "no integer kernel"
    if not all(value.dtype in FLOATS for value in operands(node)):
        return "its inputs are not known to be floats"
    if isinstance(op, ops.Gemm) and (op.alpha != 1 or (op.beta != 1 and len(operands(node)) > 2)):
        return "alpha or beta is not 1"
    if isinstance(op, ops.MaxPool) and len(node.outputs) > 1:
        return "it also gives indices"
    if isinstance(op, ops.LeakyReLU) and not math.isfinite(op.negative_slope):
        return "its slope is not finite"
    return None


def select(graph: Graph) -> list[Node]:
    """The products, and the nodes that lead to them or follow them or an input.

    A cheap node between two float nodes stays as it is: rounding there would add noise and save nothing.
    """
    able = [node for node in graph.nodes if obstacle(node) is None]
    chosen = {node for node in able if isinstance(node.op, ops.Conv | ops.Gemm | ops.MatMul)}
    for node in reversed(able):
        readers = [reader for value in node.results for reader, _ in value.uses]
        if readers and chosen.issuperset(readers):
            chosen.add(node)
    for node in able:
        if any(value.is_input or value.producer in chosen for value in operands(node)):
            chosen.add(node)
    return [node for node in able if node in chosen]
