from __future__ import annotations

from functools import reduce
from operator import add
from typing import Any

from aidge_onnx.backends.cpu.builder import Builder, Declined, constant
from aidge_onnx.backends.cpu.loops.tensor import Axis, Tensor
from aidge_onnx.backends.cpu.rulebook import SINGLES, rule
from aidge_onnx.backends.cpu.rules.indexing import indexed
from aidge_onnx.core.dtypes import Array
from aidge_onnx.ops.resize import Resize, Upsample, samplings


@rule(Resize, dtypes=SINGLES)
def resize(b: Builder, op: Resize, x: Tensor, *settings: Tensor | None) -> Tensor:
    given: list[Any] = [None if value is None or not value.size else constant(value) for value in settings]
    tables, shape, order = samplings(op, x.shape, *given), b.result.dims, x.order
    if any(table.outside.any() or table.indices.shape[1] > 8 for table in tables.values()):
        raise Declined

    def column(table: Array, axis: int) -> Tensor:
        return Tensor.of(table.reshape(-1, *[1] * (x.rank - axis - 1)).copy())

    if op.mode == "nearest" and tables:
        axes = [Axis(size, None if i in tables else i) for i, size in enumerate(shape)]
        return indexed(b, x, axes, {i: column(table.indices, i) for i, table in tables.items()}).preferring(order)
    for axis in sorted(tables, key=lambda axis: shape[axis] > x.shape[axis]):
        source, table = b.stored(x), tables[axis]
        axes = [Axis(shape[i]) if i == axis else Axis(size, i) for i, size in enumerate(x.shape)]
        taps = zip(table.indices.T, table.weights.T, strict=True)
        terms = (indexed(b, source, axes, {axis: column(i, axis)}) * column(weights, axis) for i, weights in taps)
        x = reduce(add, terms).preferring(order)
    return x


@rule(Upsample, dtypes=SINGLES)
def upsample(b: Builder, op: Upsample, x: Tensor, scales: Tensor) -> Tensor:
    return resize(b, op.as_resize, x, None, scales)
