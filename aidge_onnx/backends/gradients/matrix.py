from collections.abc import Sequence

import numpy as np

from aidge_onnx.backends.backward import register_backward, summed_to
from aidge_onnx.core.dtypes import Array
from aidge_onnx.ops.matrix import Gemm, MatMul


@register_backward(MatMul, "reference")
def matmul(op: MatMul, dy: Array, a: Array, b: Array, *, wanted: Sequence[bool]) -> tuple[Array | None, ...]:
    rows, columns = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    dy = dy.reshape(*np.broadcast_shapes(rows.shape[:-2], columns.shape[:-2]), rows.shape[-2], columns.shape[-1])
    da = summed_to(dy @ columns.mT, rows.shape).reshape(a.shape) if wanted[0] else None
    db = summed_to(rows.mT @ dy, columns.shape).reshape(b.shape) if wanted[1] else None
    return da, db


@register_backward(Gemm, "reference")
def gemm(op: Gemm, dy: Array, a: Array, b: Array, c: Array | None = None) -> tuple[Array, ...]:
    da = op.alpha * dy @ (b if op.transB else b.T)
    db = (a if op.transA else a.T) @ (op.alpha * dy)
    return da.T if op.transA else da, db.T if op.transB else db, op.beta * dy
