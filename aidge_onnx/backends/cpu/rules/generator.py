"""Tensors that follow from sizes. With fixed ones these are folded, and never get here."""

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined, single
from aidge_onnx.backends.cpu.loops.tensor import Tensor, filled
from aidge_onnx.backends.cpu.rulebook import rule
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, INT32, INT64
from aidge_onnx.core.sizes import Span


@rule(ops.Range, dtypes=frozenset({INT32, INT64, FLOAT32, FLOAT64}))
def range_(b: Builder, op: ops.Range, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    if start.dtype.kind == "i":
        return Tensor.counting(Span(*(b.numbers(single(bound)).item() for bound in (start, limit, delta))))
    start, delta = (b.stored(single(bound)).reshaped() for bound in (start, delta))
    return start + Tensor.counting(Span(0, b.result.size)).cast(start.dtype) * delta


@rule(ops.ConstantOfShape, dtypes=frozenset({INT64}))
def constant_of_shape(b: Builder, op: ops.ConstantOfShape, shape: Tensor) -> Tensor:
    if b.numbers(shape).ndim != 1:
        raise Declined
    return (filled(0, FLOAT32) if op.value is None else Tensor.of(op.value.reshape(()))).broadcast(b.result.dims)
