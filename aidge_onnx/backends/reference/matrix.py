import numpy as np

from aidge_onnx.backends.reference.operands import expect_broadcast, expect_indices, expect_shape
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT64, FLOATS, NUMBERS, Array
from aidge_onnx.ops.matrix import Det, Einsum, Gemm, GroupedMatMul, MatMul


@register_forward(MatMul, "reference", NUMBERS)
def matmul(op: MatMul, a: Array, b: Array) -> Array:
    if a.ndim > 2 and b.ndim == 2:  # one large product is quicker than many small ones
        return np.tensordot(a, b, 1)
    return np.asarray(a @ b)


@register_forward(Gemm, "reference", NUMBERS)
def gemm(op: Gemm, a: Array, b: Array, c: Array | None = None) -> Array:
    if b.ndim != 2:
        raise ValueError(f"B must be a matrix, not of shape {list(b.shape)}")
    y = _scaled((a.mT if op.transA and a.ndim > 1 else a) @ (b.T if op.transB else b), op.alpha)
    if c is not None:
        expect_broadcast("C", c, y.shape)
        y = y + _scaled(c, op.beta) if op.beta else y
    return y.astype(a.dtype, copy=False)


def _scaled(x: Array, factor: float) -> Array:
    """Integers stay exact under a whole factor."""
    if factor == 1:
        return x
    return x * np.int64(factor).astype(x.dtype) if x.dtype not in FLOATS and factor.is_integer() else x * factor


@register_forward(GroupedMatMul, "reference", FLOATS)
def grouped_matmul(op: GroupedMatMul, x: Array, weights: Array, groups: Array, bias: Array | None = None) -> Array:
    weights = weights.mT if op.transB else weights
    count, depth, width = weights.shape
    expect_shape("input", x, (len(groups), depth))
    expect_shape("bias", bias, (count, width))
    expect_indices("group", groups, count)
    y = np.empty((*groups.shape, width), x.dtype)
    for group in np.unique(groups):
        rows, choices = np.nonzero(groups == group)
        y[rows, choices] = x[rows] @ weights[group]
    return y if bias is None else y + bias[groups]


@register_forward(Einsum, "reference", NUMBERS)
def einsum(op: Einsum, *operands: Array) -> Array:
    dtype = operands[0].dtype
    if len(operands) == 1 and dtype in FLOATS:  # that is a plain sum, for which NumPy keeps one running total
        operands = (operands[0].astype(FLOAT64),)
    return np.asarray(np.einsum(op.equation.replace(" ", ""), *operands, optimize=True), dtype)


@register_forward(Det, "reference", FLOATS)
def det(op: Det, x: Array) -> Array:
    return np.asarray(np.linalg.det(x))
