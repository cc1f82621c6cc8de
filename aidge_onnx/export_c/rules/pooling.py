import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import INT32
from aidge_onnx.export_c.builder import SINGLE, Builder, rule
from aidge_onnx.export_c.calls import Argument, Out, Struct
from aidge_onnx.export_c.rules.window import images, window_fields
from aidge_onnx.export_c.syntax import Refused
from aidge_onnx.export_c.tensors import Tensor, channels_last
from aidge_onnx.ops.fixed_point import CODES
from aidge_onnx.ops.pooling import average_counts, pool_window


@rule(ops.MaxPool, dtypes=SINGLE | CODES, wish="channels last")
def max_pool(b: Builder, op: ops.MaxPool, x: Tensor) -> Tensor:
    if b.wants(1):
        raise Refused("it has no kernel that gives the indices")
    x, y = images(b, x)[0], Tensor.new(x.dtype, b.shape, channels_last(x.rank))
    b.call(f"max_pool_{x.word}", _window(op, x, y), x, Out(y))
    return y


@rule(ops.AveragePool, wish="channels last")
def average_pool(b: Builder, op: ops.AveragePool, x: Tensor) -> Tensor:
    x, y = images(b, x)
    b.call("average_pool_f32", *averaging(b, op, x, y), x, Out(y))
    return y


def averaging(b: Builder, op: ops.AveragePool, x: Tensor, y: Tensor) -> list[Argument]:
    """The window, the divisors and how many there are."""
    window, counts = _window(op, x, y), average_counts(op, x.shape).ravel()
    counts = counts[:1] if np.ptp(counts) == 0 else counts
    return [window, b.constant(counts, "counts", INT32), counts.size]


def _window(op: ops.MaxPool | ops.AveragePool, x: Tensor, y: Tensor) -> Struct:
    return Struct("window", window_fields(pool_window(op, x.shape), x, y), "window")
