"""What the integers of an input or a result stand for."""

from __future__ import annotations

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.fixed_point import CODES, REARRANGING, Encoding, FixedPoint

_KEEPING = (*REARRANGING, ops.MaxPool, ops.QuantizedLeakyReLU)


def encodings_of(value: Value, exponent: int | None = None) -> set[Encoding | None]:
    """As the node that rounds it says, or else as its readers do. None stands for any without one constant scale."""
    if value.dtype is None or value.dtype not in CODES:
        return set()
    if exponent is not None:
        return {Encoding.of(value.dtype, 2.0**exponent)}
    while (node := value.producer) and isinstance(node.op, _KEEPING):
        value = next(node.reads())
    if node and isinstance(node.op, FixedPoint | ops.QuantizeLinear):
        return {node.op.result if isinstance(node.op, FixedPoint) else _stated(node, node.results[0])}
    found, pending = set(), [value]
    for each in pending:
        for reader, position in each.uses:
            if isinstance(reader.op, FixedPoint):
                found.add(reader.op.encodings[position] if position < len(reader.op.encodings) else None)
            elif isinstance(reader.op, ops.DequantizeLinear) and position == 0:
                found.add(_stated(reader, each))
            elif isinstance(reader.op, _KEEPING) and position == 0:
                pending += reader.results
    return {each if each and each.axis is None else None for each in found}


def _stated(node: Node, codes: Value) -> Encoding | None:
    _, scale, zero = operands(node.inputs, 3)
    scales, zeros = scale.fixed if scale else None, zero.fixed if zero else 0
    if scales is None or zeros is None or scales.size != 1 or np.size(zeros) != 1:
        return None
    return Encoding.of(codes.tensor.dtype, scales, zeros)
