import math
from functools import partial

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined
from aidge_onnx.backends.cpu.loops.reducing import MAXIMUM, SUM, reduce_last
from aidge_onnx.backends.cpu.loops.tensor import Tensor
from aidge_onnx.backends.cpu.rulebook import rule
from aidge_onnx.backends.cpu.rules.reduction import mean, reduced
from aidge_onnx.backends.cpu.rules.window import framed, patches
from aidge_onnx.core.dtypes import FLOATS, INT8, UINT8, Array, DType
from aidge_onnx.core.sizes import is_fixed
from aidge_onnx.ops.pooling import average_counts, pool_window


@rule(ops.MaxPool, dtypes=FLOATS | {INT8, UINT8})
def max_pool(b: Builder, op: ops.MaxPool, x: Tensor) -> Tensor:
    if b.wants_more:
        raise Declined
    window = pool_window(op, x.shape)
    x = framed(b, x, window, None, MAXIMUM.identity(x.widened().dtype))
    return reduce_last(x.rank - 2, MAXIMUM, patches(x, window), order=x.order)


@rule(ops.AveragePool, dtypes=FLOATS)
def average_pool(b: Builder, op: ops.AveragePool, x: Tensor) -> Tensor:
    window, shape = pool_window(op, x.shape), x.shape
    x = framed(b, x, window, None)
    total = reduce_last(x.rank - 2, SUM, patches(x, window), order=x.order)
    if not (window.ceil_mode or (not op.count_include_pad and any(window.before + window.after))):
        return total / math.prod(window.kernel)
    if is_fixed(*shape[2:]) and (counts := average_counts(op, shape)).min() == counts.max():
        return total / float(counts.max())
    return total / b.computed(x.dtype, window.output, partial(_counts, op, x.dtype), *shape[2:])


def _counts(op: ops.AveragePool, dtype: DType, *sizes: int) -> Array:
    return average_counts(op, (1, 1, *sizes)).astype(dtype)


@rule(ops.GlobalAveragePool, dtypes=FLOATS)
def global_average_pool(b: Builder, op: ops.GlobalAveragePool, x: Tensor) -> Tensor:
    return mean(b, x, range(2, x.rank))


@rule(ops.GlobalMaxPool, dtypes=FLOATS)
def global_max_pool(b: Builder, op: ops.GlobalMaxPool, x: Tensor) -> Tensor:
    return reduced(b, MAXIMUM, x, range(2, x.rank))
