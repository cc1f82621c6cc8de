"""Operators that never entered the standard, and that runtimes know only at the opsets of their time."""

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.transforms.opsets.rewrites import END, Draft, dtype_of, rewrite


@rewrite(ops.Affine, ops.Scale, ops.ImageScaler, ops.ScaledTanh, ops.ParametricSoftplus)
def by_formula(op: Operator, node: Node, b: Draft) -> Value | None:
    (x,) = node.inputs
    match op:
        case ops.Affine(alpha, beta):
            return b(ops.Add(), b(ops.Mul(), x, alpha), beta)
        case ops.ImageScaler(scale, bias) if bias:
            return b(ops.Add(), b(ops.Mul(), x, scale), np.array(bias, dtype_of(x)).reshape(-1, 1, 1))
        case ops.Scale(scale) | ops.ImageScaler(scale):
            return b(ops.Mul(), x, scale)
        case ops.ScaledTanh(alpha, beta):
            return b(ops.Mul(), b(ops.Tanh(), b(ops.Mul(), x, beta)), alpha)
        case ops.ParametricSoftplus(alpha, beta):
            return b(ops.Mul(), b(ops.Softplus(), b(ops.Mul(), x, beta)), alpha)
    return None


@rewrite(ops.Crop)
def crop(op: ops.Crop, node: Node, b: Draft) -> Value:
    left, top, right, bottom = op.border
    ends = [top + op.scale[0], left + op.scale[1]] if op.scale else [-bottom or END, -right or END]
    return b(ops.Slice(), *node.inputs, [top, left], ends, [2, 3])


@rewrite(ops.DynamicSlice)
def dynamic_slice(op: ops.DynamicSlice, node: Node, b: Draft) -> Value:
    return b(ops.Slice(), *node.inputs)
