import math

import numpy as np

from aidge_onnx.backends.reference.operands import expect_broadcast, expect_indices, expect_shape
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT64, FLOATS, NUMBERS, Array
from aidge_onnx.ops.matrix import Det, Einsum, Gemm, GroupedMatMul, MatMul

_LONGEST_SUM, _BLOCK = 1 << 14, 1 << 10


@register_forward(MatMul, "reference", NUMBERS)
def matmul(op: MatMul, a: Array, b: Array) -> Array:
    if a.ndim > 2 and b.ndim == 2:  # one large product is quicker than many small ones
        return _product(a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[1])
    return _product(a, b)


def _product(a: Array, b: Array) -> Array:
    """`a @ b`. For some shapes BLAS keeps one running total, so a very long sum is made in blocks."""
    depth = a.shape[-1] if a.ndim else 0
    if depth <= _LONGEST_SUM or a.dtype not in FLOATS or b.shape[-2:][:1] != (depth,):
        return np.asarray(a @ b)
    blocks = (slice(start, start + _BLOCK) for start in range(0, depth, _BLOCK))
    parts = (a[..., block] @ (b[..., block, :] if b.ndim > 1 else b[block]) for block in blocks)
    return np.asarray(sum(part.astype(FLOAT64) for part in parts), a.dtype)


@register_forward(Gemm, "reference", NUMBERS)
def gemm(op: Gemm, a: Array, b: Array, c: Array | None = None) -> Array:
    if b.ndim != 2:
        raise ValueError(f"B must be a matrix, not of shape {list(b.shape)}")
    y = _scaled(_product(a.mT if op.transA and a.ndim > 1 else a, b.T if op.transB else b), op.alpha)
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
