"""What follows a float product and becomes part of it: a factor and a term for each channel, and then bounds."""

import math

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, Array
from aidge_onnx.core.node import Node, Value
from aidge_onnx.export_c.builder import Builder
from aidge_onnx.export_c.products import FloatProduct
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.fixed_point import bounds_of

UNBOUNDED = {"low": -math.inf, "high": math.inf}


def fused(b: Builder, weights: Array, bias: Array | None, axis: int) -> FloatProduct:
    """Take over the nodes that follow. `axis` is that of the result's channels, which come first in the weights."""
    w = weights.astype(FLOAT64)
    term = np.zeros(len(w)) if bias is None else bias.astype(FLOAT64)
    while not b.widens and (node := _sole_reader(y := b.nodes[-1].results[0])):
        if (bounds := _bounds(node)) and node.inputs[0] is y:
            b.nodes.append(node)
            return FloatProduct(w.astype(FLOAT32), term.astype(FLOAT32), bounds)
        with np.errstate(all="ignore"):
            if not (line := _line(node, y, axis)):
                break
            scaled, moved = (w.T * line[0]).T, term * line[0] + line[1]
            if not (np.isfinite(scaled.astype(FLOAT32)).all() and np.isfinite(moved.astype(FLOAT32)).all()):
                break
        w, term = scaled, moved
        b.nodes.append(node)
    return FloatProduct(w.astype(FLOAT32), term.astype(FLOAT32), UNBOUNDED)


def _bounds(node: Node) -> dict[str, float] | None:
    if not (bounds := bounds_of(node.op, node.inputs)):
        return None
    low, high = map(float, bounds)
    if isinstance(node.op, ops.Clip):  # a bound that is left out is the largest float, and not infinity
        (_, has_low, has_high), largest = operands(node.inputs, 3), float(np.finfo(FLOAT32).max)
        low, high = low if has_low else -largest, high if has_high else largest
    return {"low": low, "high": high}


def _sole_reader(y: Value) -> Node | None:
    node = y.uses[0][0] if len(y.uses) == 1 and not y.is_output else None
    return node if node and len(node.outputs) == 1 and node.results[0].type == y.type else None


def _line(node: Node, y: Value, axis: int) -> tuple[Array | float, Array | float] | None:
    """The factor and the term, if that is all that the node does to each channel of `y`."""
    op, dims = node.op, y.tensor.dims
    others = [value.constant.astype(FLOAT64) for value in node.reads() if value.constant is not None]
    if len(others) != len(node.inputs) - 1:
        return None
    if isinstance(op, ops.BatchNormalization) and axis == 1 and node.inputs[0] is y and not op.training_mode:
        scale, bias, mean, variance = others
        if any(each.shape != (dims[1],) for each in others):
            return None
        factor = scale / np.sqrt(variance + op.epsilon)
        return factor, bias - mean * factor
    if not isinstance(op, ops.Add | ops.Mul) or op.axis is not None:
        return None
    shape = (1,) * (len(dims) - others[0].ndim) + others[0].shape
    if others[0].size != shape[axis]:
        return None
    return (1.0, others[0].ravel()) if isinstance(op, ops.Add) else (others[0].ravel(), 0.0)
