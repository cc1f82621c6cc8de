"""Quantization by axis, and its later attributes."""

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT32, INT8, INT32, UINT8
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.axes import operands
from aidge_onnx.transforms.opsets.rewrites import Draft, Results, dtype_of, rewrite, shape_of


def _along_its_axis(op: ops.QuantizeLinear | ops.DequantizeLinear, node: Node, b: Draft) -> list[Value | None] | None:
    """The float32 scale and zero point of a node that has one for each index of an axis, shaped to broadcast."""
    x, scale, zero_point = operands(node.inputs, 3)
    if op.block_size or b.opset >= 13 or dtype_of(scale) != FLOAT32 or len(shape_of(scale)) > 1:
        return None
    shape = [-1] + [1] * len(shape_of(x)[op.axis :][1:]) if shape_of(scale) else []
    return [value and b(ops.Reshape(), b.cast(value, FLOAT32), shape) for value in (scale, zero_point)]


@rewrite(ops.DequantizeLinear)
def dequantize_by_formula(op: ops.DequantizeLinear, node: Node, b: Draft) -> Value | None:
    x = node.inputs[0]
    if dtype_of(x) not in {INT8, UINT8, INT32} or dtype_of(node.outputs[0]) != FLOAT32:
        return None
    if (parameters := _along_its_axis(op, node, b)) is None:
        return None
    (scale, zero_point), real = parameters, b.cast(x, FLOAT32)
    return b(ops.Mul(), b(ops.Sub(), real, zero_point) if zero_point else real, scale)


@rewrite(ops.QuantizeLinear)
def dtype_by_zero_point(op: ops.QuantizeLinear, node: Node, b: Draft) -> Results | None:
    x, scale, zero_point = operands(node.inputs, 3)
    if op.output_dtype is None or zero_point or not (scale and scale.is_static):
        return None
    return b.again(node, [x, scale, np.zeros(scale.tensor.dims, op.output_dtype)], output_dtype=None)


@rewrite(ops.QuantizeLinear)
def quantize_by_formula(op: ops.QuantizeLinear, node: Node, b: Draft) -> Value | None:
    x, dtype = node.inputs[0], dtype_of(node.outputs[0])
    if dtype not in {INT8, UINT8} or dtype_of(x) != FLOAT32 or op.precision not in {None, FLOAT32}:
        return None
    if (parameters := _along_its_axis(op, node, b)) is None:
        return None
    scale, zero_point = parameters
    codes = b(ops.Add(), b(ops.Round(), b(ops.Div(), x, scale)), zero_point or 0)
    return b.cast(b(ops.Clip(), codes, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
