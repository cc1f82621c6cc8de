from collections.abc import Callable, Mapping

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT16, FLOAT32, FLOAT64, INT8, UINT8, Array, DType
from aidge_onnx.export_c.builder import ANY, Builder, rule
from aidge_onnx.export_c.calls import Argument, Out, Table, walk
from aidge_onnx.export_c.rules.indexing import take
from aidge_onnx.export_c.syntax import Refused
from aidge_onnx.export_c.tensors import Tensor
from aidge_onnx.ops.resize import Sampling, samplings

_SAMPLE_FRACTION = 22


@rule(ops.Upsample, dtypes=ANY - {FLOAT16}, wish="as its result")
def upsample(b: Builder, op: ops.Upsample, x: Tensor, scales: Tensor) -> Tensor:
    return resize(b, op.as_resize, x, None, scales)


@rule(ops.Resize, dtypes=ANY - {FLOAT16}, wish="as its result")
def resize(b: Builder, op: ops.Resize, x: Tensor, *settings: Tensor | None) -> Tensor:
    tables = tables_of(op, x, *settings, precision=FLOAT32 if x.dtype == FLOAT32 else FLOAT64)
    if op.mode == "nearest" or not tables:
        return nearest(b, x, tables)
    y = b.result(x)
    if x.dtype == FLOAT32:
        b.call("interpolate_f32", *_interpolation(x, tables, y, "sample", lambda weights: weights), x, Out(y))
    elif x.dtype in (INT8, UINT8) and op.mode == "linear" and not op.antialias:
        b.call(f"bilinear_{x.word}", *fixed_interpolation(x, tables, y), x, Out(y))
    else:
        raise Refused(f"it has no kernel for this interpolation of {x.dtype}. Cast to float32, or quantize as QDQ")
    return y


def tables_of(op: ops.Resize, x: Tensor, *settings: Tensor | None, precision: DType = FLOAT32) -> dict[int, Sampling]:
    roi, scales, sizes = (each.array if each and each.size else None for each in [*settings, None, None, None][:3])
    tables = samplings(op, x.shape, roi, scales, sizes, precision)
    if any(table.outside.any() for table in tables.values()):
        raise Refused("it extrapolates")
    return tables


def nearest(b: Builder, x: Tensor, tables: Mapping[int, Sampling]) -> Tensor:
    """Axes whose elements are all repeated equally often are done together, by one copy."""
    times = [1] * x.rank
    for axis, table in sorted(tables.items(), key=lambda item: len(item[1].indices) / x.shape[item[0]]):
        indices = table.indices[:, 0]
        if np.array_equal(indices, np.arange(x.shape[axis]).repeat(len(indices) // x.shape[axis])):
            times[axis] = len(indices) // x.shape[axis]
        else:
            x = take(b, x, indices, axis)
    if max(times, default=1) == 1:
        return x
    y = Tensor.new(x.dtype, b.shape, b.result(x).order)
    pairs = [each for pair in zip(x.shape, times, strict=True) for each in pair]
    b.copy(x.viewed(*(each for size in x.shape for each in (size, 1))), y.viewed(*pairs))
    return y


def fixed_interpolation(x: Tensor, tables: Mapping[int, Sampling], y: Tensor) -> list[Argument]:
    return _interpolation(x, tables, y, "fixed_sample", lambda w: np.rint(w * 2**_SAMPLE_FRACTION).astype(int))


def _interpolation(
    x: Tensor, tables: Mapping[int, Sampling], y: Tensor, struct: str, spell: Callable[[Array], Array]
) -> list[Argument]:
    """The walk, and for each of two axes its taps and its samples, whose weights are given by `spell`."""
    if len(tables) > 2:
        raise Refused("it interpolates more than two axes")
    arguments: list[Argument] = []
    starts = []
    for role, axis in zip(("rows", "columns"), [*tables, None, None], strict=False):
        table = Sampling(np.zeros((1, 1), int), np.ones((1, 1)), np.zeros(1)) if axis is None else tables[axis]
        offsets, taps = table.indices * (0 if axis is None else x.strides[axis]), table.indices.shape[1]
        rows = zip(offsets.ravel().tolist(), spell(table.weights).ravel().tolist(), strict=True)
        arguments += [taps, Table(struct, list(rows), role)]
        starts.append(y.window(y.shape, [taps * (i == axis) for i in range(y.rank)]))
    origins = x.window(y.shape, [0 if axis in tables else stride for axis, stride in enumerate(x.strides)])
    return [walk(y, origins, *starts), *arguments]
