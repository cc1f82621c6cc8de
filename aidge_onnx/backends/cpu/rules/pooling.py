from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined
from aidge_onnx.backends.cpu.loops.reducing import MAXIMUM, SUM, reduce_last
from aidge_onnx.backends.cpu.loops.tensor import Tensor
from aidge_onnx.backends.cpu.rulebook import rule
from aidge_onnx.backends.cpu.rules.reduction import mean, reduced
from aidge_onnx.backends.cpu.rules.window import patches, staged, window_margins
from aidge_onnx.core.dtypes import FLOATS, INT8, UINT8
from aidge_onnx.ops.pooling import average_counts, pool_window


@rule(ops.MaxPool, dtypes=FLOATS | {INT8, UINT8})
def max_pool(b: Builder, op: ops.MaxPool, x: Tensor) -> Tensor:
    if b.wants_more:
        raise Declined
    window = pool_window(op, x.shape)
    x = staged(b, x, window_margins(x, window), None, MAXIMUM.identity(x.widened().dtype))
    return reduce_last(x.rank - 2, MAXIMUM, patches(x, window), order=x.order)


@rule(ops.AveragePool, dtypes=FLOATS)
def average_pool(b: Builder, op: ops.AveragePool, x: Tensor) -> Tensor:
    window, counts = pool_window(op, x.shape), average_counts(op, x.shape)
    x = staged(b, x, window_margins(x, window), None)
    total = reduce_last(x.rank - 2, SUM, patches(x, window), order=x.order)
    return total / (float(counts.max()) if counts.min() == counts.max() else Tensor.of(counts.astype(x.dtype)))


@rule(ops.GlobalAveragePool, dtypes=FLOATS)
def global_average_pool(b: Builder, op: ops.GlobalAveragePool, x: Tensor) -> Tensor:
    return mean(b, x, range(2, x.rank))


@rule(ops.GlobalMaxPool, dtypes=FLOATS)
def global_max_pool(b: Builder, op: ops.GlobalMaxPool, x: Tensor) -> Tensor:
    return reduced(b, MAXIMUM, x, range(2, x.rank))
