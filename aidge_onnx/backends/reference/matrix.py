import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOATS, NUMBERS, Array
from aidge_onnx.ops.matrix import Det, Einsum, Gemm, MatMul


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
        if c.ndim > y.ndim or any(n not in (1, m) for n, m in zip(c.shape[::-1], y.shape[::-1], strict=False)):
            raise ValueError(f"C of shape {list(c.shape)} does not broadcast to {list(y.shape)}")
        y = y + _scaled(c, op.beta) if op.beta else y
    return y.astype(a.dtype, copy=False)


def _scaled(x: Array, factor: float) -> Array:
    """Integers stay exact under a whole factor."""
    if factor == 1:
        return x
    return x * np.int64(factor).astype(x.dtype) if x.dtype not in FLOATS and factor.is_integer() else x * factor


@register_forward(Einsum, "reference", NUMBERS)
def einsum(op: Einsum, *operands: Array) -> Array:
    return np.asarray(np.einsum(op.equation.replace(" ", ""), *operands, optimize=len(operands) > 1), operands[0].dtype)


@register_forward(Det, "reference", FLOATS)
def det(op: Det, x: Array) -> Array:
    return np.asarray(np.linalg.det(x))
