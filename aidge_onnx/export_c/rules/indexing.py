"""Constant indices that are evenly spaced become views. All others are checked by the kernels as they are read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import INT32, INT64, Array
from aidge_onnx.core.operator import Operator
from aidge_onnx.export_c.builder import ANY, Builder, rule
from aidge_onnx.export_c.calls import Out, Table, walk
from aidge_onnx.export_c.rules.elementwise import NUMERIC
from aidge_onnx.export_c.rules.reduction import row_walks
from aidge_onnx.export_c.syntax import Refused
from aidge_onnx.export_c.tensors import Tensor
from aidge_onnx.ops.axes import axis_of


@dataclass(frozen=True)
class Selection:
    """Elements of `data`. `origins` and `indices` have their shape."""

    data: Tensor
    origins: Tensor
    """Where each would lie if its indices were 0."""
    indices: Tensor
    """The first index of each."""
    axes: Sequence[int]
    """Those of `data` that indices are given for."""
    spacing: int = 0
    """From one index of an element to its next."""

    @property
    def coordinates(self) -> Table:
        x = self.data
        rows = [(x.shape[axis], 0, x.strides[axis], i * self.spacing, 0) for i, axis in enumerate(self.axes)]
        return Table("axis", [*rows, (0,) * 5], "coordinates")

    def view(self) -> Tensor | None:
        if not (self.indices.is_constant and self.indices.size):
            return None
        x = self.data
        distinct = [
            size if stride else 1 for size, stride in zip(self.indices.shape, self.indices.strides, strict=True)
        ]
        offsets = np.zeros(distinct, np.int64)
        for i, axis in enumerate(self.axes):
            index = self.indices.window(distinct, self.indices.strides, i * self.spacing).array.astype(np.int64)
            if not -x.shape[axis] <= index.min() <= index.max() < x.shape[axis]:
                raise ValueError(f"an index is out of range for axis {axis}, of size {x.shape[axis]}")
            offsets = offsets + index % x.shape[axis] * x.strides[axis]
        steps = [np.unique(np.diff(offsets, axis=axis)).tolist() or [0] for axis in range(len(distinct))]
        if any(len(each) > 1 for each in steps):
            return None
        strides = [stride + step for stride, (step,) in zip(self.origins.strides, steps, strict=True)]
        return self.origins.window(self.origins.shape, strides, int(offsets.flat[0]))


def _selection(b: Builder, op: Operator, x: Tensor, indices: Tensor) -> Selection:
    if not x.size:
        raise Refused("its input is empty")
    if indices.is_constant and indices.size and -(2**31) <= indices.array.min() <= indices.array.max() < 2**31:
        indices = b.constant(indices.array, "indices", INT32)
    if isinstance(op, ops.Gather):
        return along(x, indices, axis_of(op.axis, x.rank))
    if isinstance(op, ops.GatherElements | ops.ScatterElements | ops.Scatter):
        axis = axis_of(op.axis, x.rank)
        if indices.rank != x.rank or any(indices.shape[i] > x.shape[i] for i in range(x.rank) if i != axis):
            raise ValueError(f"indices of shape {list(indices.shape)} do not fit data of shape {list(x.shape)}")
        strides = [0 if i == axis else stride for i, stride in enumerate(x.strides)]
        return Selection(x, x.window(indices.shape, strides), indices, [axis])
    batch, (*sets, count) = getattr(op, "batch_dims", 0), indices.shape
    if not (0 <= batch < indices.rank and batch + count <= x.rank and indices.shape[:batch] == x.shape[:batch]):
        raise ValueError(f"indices of shape {list(indices.shape)} do not fit data of shape {list(x.shape)}")
    shape, rest = (*sets, *x.shape[batch + count :]), x.strides[batch + count :]
    origins = x.window(shape, (*x.strides[:batch], *[0] * (len(sets) - batch), *rest))
    firsts = indices.window(shape, (*indices.strides[:-1], *[0] * len(rest)))
    return Selection(x, origins, firsts, range(batch, batch + count), indices.strides[-1])


def along(x: Tensor, indices: Tensor, axis: int) -> Selection:
    """What Gather takes."""
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    origins = x.window(shape, (*x.strides[:axis], *[0] * indices.rank, *x.strides[axis + 1 :]))
    return Selection(
        x, origins, indices.window(shape, (*[0] * axis, *indices.strides, *[0] * (x.rank - axis - 1))), [axis]
    )


def gather_into(b: Builder, chosen: Selection, y: Tensor) -> Tensor:
    x, indices = chosen.origins, chosen.indices
    b.call(
        f"gather_{x.word}_{indices.word}", walk(y, x, indices), chosen.coordinates, x, indices, Out(y), can_fail=True
    )
    return y


def take(b: Builder, x: Tensor, indices: Array, axis: int) -> Tensor:
    """Along one axis, by a constant vector."""
    chosen = along(x, b.constant(indices, "indices", INT32), axis)
    return chosen.view() or gather_into(b, chosen, Tensor.new(x.dtype, chosen.origins.shape, x.order))


@rule(ops.Gather, ops.GatherElements, ops.GatherND, dtypes=ANY)
def gather(b: Builder, op: Operator, x: Tensor, indices: Tensor) -> Tensor:
    chosen = _selection(b, op, x, indices)
    return chosen.view() or gather_into(b, chosen, b.result(x))


@rule(ops.ScatterElements, ops.Scatter, ops.ScatterND, dtypes=ANY)
def scatter(b: Builder, op: Operator, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    y, join = b.copy(x, b.result(x)), getattr(op, "reduction", "none")
    chosen = _selection(b, op, y, indices)
    if updates.shape != chosen.origins.shape:
        raise ValueError(f"its updates must have the shape {list(chosen.origins.shape)}, not {list(updates.shape)}")
    if join == "mean" or (join != "none" and x.dtype not in NUMERIC):
        raise Refused(f"it has no kernel for the reduction {join!r} of {x.dtype}")
    if join == "none" and (view := chosen.view()):
        b.copy(updates, view)
        return y
    axes = walk(chosen.origins, updates, chosen.indices, in_order=True)  # of two updates to one element, the last stays
    kernel = f"scatter_{'second' if join == 'none' else join}_{y.word}_{chosen.indices.word}"
    b.call(kernel, axes, chosen.coordinates, updates, chosen.indices, Out(chosen.origins), can_fail=True)
    return y


@rule(ops.TopK, dtypes=NUMERIC)
def top_k(b: Builder, op: ops.TopK, x: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    axis, y = axis_of(op.axis, x.rank), b.result()
    if y.shape[axis] > x.shape[axis]:
        raise ValueError(f"k is {y.shape[axis]}, but the axis has {x.shape[axis]} elements")
    indices = Tensor.new(INT64, y.shape, y.order)
    b.call(f"top_k_{x.word}", *row_walks(x, axis, y), y.shape[axis], op.largest, x, Out(y), Out(indices))
    return y, indices
