import math
from dataclasses import dataclass

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT32, INT32, INT64, Array
from aidge_onnx.export_c import products
from aidge_onnx.export_c.builder import SINGLE, Builder, rule
from aidge_onnx.export_c.calls import Out, Table, walk
from aidge_onnx.export_c.rules.epilogue import fused
from aidge_onnx.export_c.syntax import Refused
from aidge_onnx.export_c.tensors import Tensor


@dataclass(frozen=True)
class Factors:
    """The two matrices of a product, with a vector taken as a row or as a column."""

    a: Tensor
    w: Tensor

    @classmethod
    def of(cls, b: Builder, op: object, a: Tensor, w: Tensor) -> "Factors":
        if not a.size:
            raise Refused("its input is empty")
        if isinstance(op, ops.Gemm):
            a, w = _transposed(a) if op.transA else a, _transposed(w) if op.transB else w
        factors = cls(a.viewed(1, a.size) if a.rank == 1 else a, w.viewed(w.size, 1) if w.rank == 1 else w)
        if factors.depth != factors.w.shape[-2]:
            raise ValueError(f"the shapes {list(a.shape)} and {list(w.shape)} cannot be multiplied")
        b.count(math.prod(b.shape) * factors.depth)
        return factors

    @property
    def depth(self) -> int:
        return self.a.shape[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        return *np.broadcast_shapes(self.a.shape[:-2], self.w.shape[:-2]), self.a.shape[-2], self.w.shape[-1]

    def columns(self, b: Builder) -> Array | None:
        """The weights as [column, depth], if it is a dense layer."""
        is_dense = self.w.is_constant and self.w.size == self.depth * self.w.shape[-1]
        return self.w.array.reshape(self.depth, -1).T if is_dense and b.shape[-1:] == self.shape[-1:] else None

    def rows(self, b: Builder) -> tuple[int, Tensor, Tensor]:
        """How many there are, and the input and a new result of a dense layer. Rows may lie in any order."""
        a, rank = self.a, len(b.shape)
        order = (*(axis for axis in a.order if axis != rank - 1), rank - 1)
        if not (a.rank == rank and a.is_packed(order)):
            a, order = b.packed(a), tuple(range(rank))
        return a.size // self.depth, a, b.result(order=order)

    def walks(self, y: Tensor, *others: Tensor) -> tuple[Table, Table]:
        """Over the result, and along the depth."""
        firsts = self.a.part(self.a.rank - 1, 0), self.w.part(self.w.rank - 2, 0)
        operands = [
            *(x.broadcast(self.shape) for x in firsts),
            *(x.broadcast(y.shape).viewed(*self.shape) for x in others),
        ]
        depth = Table("axis", [(self.depth, 0, self.a.strides[-1], self.w.strides[-2], 0), (0,) * 5], "depth")
        return walk(y.viewed(*self.shape), *operands), depth


def _transposed(x: Tensor) -> Tensor:
    return x.permuted([*range(x.rank - 2), x.rank - 1, x.rank - 2]) if x.rank > 1 else x


@rule(ops.MatMul, dtypes=SINGLE | {INT32, INT64})
def matmul(b: Builder, op: ops.MatMul, a: Tensor, w: Tensor) -> Tensor:
    factors = Factors.of(b, op, a, w)
    columns = factors.columns(b) if a.dtype == FLOAT32 else None
    return _product(b, factors) if columns is None else _dense(b, factors, columns, None)


@rule(ops.Gemm)
def gemm(b: Builder, op: ops.Gemm, a: Tensor, w: Tensor, c: Tensor | None = None) -> Tensor:
    factors, c = Factors.of(b, op, a, w), c if op.beta else None
    columns, row = factors.columns(b), c and c.broadcast(b.shape)
    if columns is not None and (row is None or (row.is_constant and not any(row.strides[:-1]))):
        return _dense(b, factors, columns * op.alpha, row.array[(0,) * (row.rank - 1)] * op.beta if row else None)
    y = _product(b, factors)
    if op.alpha != 1:
        b.apply("mul", y, op.alpha, to=y)
    return b.apply("muladd", c, op.beta, y, to=y) if c else y


def _dense(b: Builder, factors: Factors, columns: Array, bias: Array | None) -> Tensor:
    product = fused(b, columns, bias, len(b.shape) - 1)
    rows, x, y = factors.rows(b)
    products.dense_f32(b, rows, product, x, y)
    return y


def _product(b: Builder, factors: Factors) -> Tensor:
    y = b.result()
    b.call(f"matmul_{y.word}", *factors.walks(y), factors.a, factors.w, Out(y))
    return y


@rule(ops.Einsum, dtypes=SINGLE | {INT32, INT64})
def einsum(b: Builder, op: ops.Einsum, *inputs: Tensor) -> Tensor:
    if len(inputs) > 2 or not all(x.size for x in inputs):
        raise Refused("it has a kernel only for one or two operands that are not empty")
    (terms, kept), y = op.labels([x.rank for x in inputs]), b.result()
    sizes: dict[str, int] = {}
    strides = [dict[str, int](), dict[str, int]()]
    for x, term, steps in zip(inputs, terms, strides, strict=False):
        for label, size, stride in zip(term, x.shape, x.strides, strict=True):
            sizes[label], steps[label] = max(size, sizes.get(label, 1)), steps.get(label, 0) + stride
    operands, summed = [*inputs, b.constant(1, dtype=y.dtype)][:2], [label for label in sizes if label not in kept]

    def along(labels: list[str]) -> list[Tensor]:
        shape = [sizes[label] for label in labels]
        return [
            x.window(shape, [steps.get(label, 0) for label in labels])
            for x, steps in zip(operands, strides, strict=True)
        ]

    depth = along(summed)
    b.call(f"matmul_{y.word}", walk(y, *along(kept)), walk(depth[0], *depth, role="depth"), *operands, Out(y))
    b.count(math.prod(sizes.values()))
    return y
