import math
from functools import reduce
from operator import mul

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined
from aidge_onnx.backends.cpu.loops.reducing import MAXIMUM, SUM, reduce_last
from aidge_onnx.backends.cpu.loops.tensor import Tensor, apply, number
from aidge_onnx.backends.cpu.native.code import Reg
from aidge_onnx.backends.cpu.native.maths import at_least, clip
from aidge_onnx.backends.cpu.rulebook import rule
from aidge_onnx.backends.cpu.rules.reduction import mean, reduced
from aidge_onnx.backends.cpu.rules.window import framed, patches
from aidge_onnx.core.dtypes import FLOATS, INT8, UINT8
from aidge_onnx.core.sizes import Span, is_fixed
from aidge_onnx.ops.pooling import average_counts, counted_range, pool_window
from aidge_onnx.ops.window import Window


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
    if not is_fixed(*shape[2:]):
        along_axes = (_counts(b, op, window, axis, size) for axis, size in enumerate(shape[2:]))
        return total / b.stored(reduce(mul, along_axes).cast(x.dtype))
    counts = average_counts(op, shape)
    return total / (float(counts.max()) if counts.min() == counts.max() else Tensor.of(counts.astype(x.dtype)))


def _counts(b: Builder, op: ops.AveragePool, window: Window, axis: int, size: int) -> Tensor:
    """How many taps count at each position of a spatial axis whose size changes."""
    kernel, stride, dilation = window.kernel[axis], window.strides[axis], window.dilations[axis]

    def count(position: Reg, low: Reg, high: Reg) -> Reg:
        first, stop = (
            clip((bound - position * stride + (dilation - 1)) / dilation, 0, kernel) for bound in (low, high)
        )
        return at_least(stop - first, 1)

    positions = Tensor.counting(Span(0, window.output[axis]))
    counts = b.stored(apply(count, positions, *map(number, counted_range(op, window, axis, size))))
    return counts.reshaped(*counts.shape, *[1] * (len(window.output) - axis - 1))


@rule(ops.GlobalAveragePool, dtypes=FLOATS)
def global_average_pool(b: Builder, op: ops.GlobalAveragePool, x: Tensor) -> Tensor:
    return mean(b, x, range(2, x.rank))


@rule(ops.GlobalMaxPool, dtypes=FLOATS)
def global_max_pool(b: Builder, op: ops.GlobalMaxPool, x: Tensor) -> Tensor:
    return reduced(b, MAXIMUM, x, range(2, x.rank))
