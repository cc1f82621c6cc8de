"""Operators that never entered the standard, and that runtimes know only at the opsets of their time."""

import numpy as np

from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops.elementwise import Add, Mul, Softplus, Tanh
from aidge_onnx.ops.experimental import Affine, Crop, DynamicSlice, ImageScaler, ParametricSoftplus, Scale, ScaledTanh
from aidge_onnx.ops.movement import Slice
from aidge_onnx.transforms.opsets.rewrites import END, Draft, dtype_of, rewrite


@rewrite(Affine, Scale, ImageScaler, ScaledTanh, ParametricSoftplus)
def by_formula(op: Operator, node: Node, b: Draft) -> Value | None:
    (x,) = node.inputs
    match op:
        case Affine(alpha, beta):
            return b(Add(), b(Mul(), x, alpha), beta)
        case ImageScaler(scale, bias) if bias:
            return b(Add(), b(Mul(), x, scale), np.array(bias, dtype_of(x)).reshape(-1, 1, 1))
        case Scale(scale) | ImageScaler(scale):
            return b(Mul(), x, scale)
        case ScaledTanh(alpha, beta):
            return b(Mul(), b(Tanh(), b(Mul(), x, beta)), alpha)
        case ParametricSoftplus(alpha, beta):
            return b(Mul(), b(Softplus(), b(Mul(), x, beta)), alpha)
    return None


@rewrite(Crop)
def crop(op: Crop, node: Node, b: Draft) -> Value:
    left, top, right, bottom = op.border
    ends = [top + op.scale[0], left + op.scale[1]] if op.scale else [-bottom or END, -right or END]
    return b(Slice(), *node.inputs, [top, left], ends, [2, 3])


@rewrite(DynamicSlice)
def dynamic_slice(op: DynamicSlice, node: Node, b: Draft) -> Value:
    return b(Slice(), *node.inputs)
