"""Reading and writing at indices. Evenly spaced constant ones are only a view; all others are checked as they run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined, constant
from aidge_onnx.backends.cpu.loops.tensor import Axis, Tensor, apply, number
from aidge_onnx.backends.cpu.native.code import Reg, where
from aidge_onnx.backends.cpu.rulebook import MOVABLE, rule
from aidge_onnx.core.dtypes import INT64, Array
from aidge_onnx.core.sizes import is_fixed
from aidge_onnx.ops.axes import axis_of


def indexed(b: Builder, x: Tensor, axes: Sequence[Axis], indices: Mapping[int, Tensor]) -> Tensor:
    """The view `axes` of `x`, in which some of the axes of `x` are looked up in `indices`, broadcast to the view."""
    x = b.stored(x)
    view, source = x.view(axes), x.memory
    assert source and view.memory
    shifts = [_offsets(b, index, x.shape[i], source.strides[i]).broadcast(view.shape) for i, index in indices.items()]
    return Tensor(view.shape, replace(view.memory, shift=reduce(add, shifts).expr))


def _offsets(b: Builder, indices: Tensor, size: int, stride: int) -> Tensor:
    if indices.weights and is_fixed(size, stride):
        return Tensor.of(np.asarray(_from_front(constant(indices), size) * stride))

    def checked(index: Reg, size: Reg, stride: Reg) -> Reg:
        valid = (index >= -size) & (index < size)
        index.code.require(valid)
        return where(valid, where(index < 0, index + size, index), 0) * stride

    return b.stored(apply(checked, b.viewable(indices).cast(INT64), number(size), number(stride)))


def _from_front(indices: Array, size: Any) -> Array:
    if ((indices < -size) | (indices >= size)).any():
        raise Declined
    return np.asarray(indices.astype(INT64) % size)


def _spacing(indices: Array) -> tuple[int, list[int]] | None:
    """The first index and the step along each axis, if they give all the others."""
    first = int(indices.flat[0])
    steps = [int(indices.take(1, axis).flat[0]) - first if n > 1 else 0 for axis, n in enumerate(indices.shape)]
    grid = first + np.tensordot(np.array(steps, INT64), np.indices(indices.shape), 1)
    return (first, steps) if np.array_equal(indices, grid) else None


def _even(indices: Array, size: int) -> tuple[int, list[int]] | None:
    if is_fixed(size):
        return _spacing(_from_front(indices, size))
    low, high = int(indices.min()), int(indices.max())
    if low < -size or high >= size:
        raise Declined
    spacing = None if low < 0 <= high else _spacing(indices.astype(INT64))
    return spacing and (spacing[0] + (size if low < 0 else 0), spacing[1])


def take(b: Builder, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    every = [Axis(size, i) for i, size in enumerate(x.shape)]
    if indices.weights and (spacing := _even(constant(indices), x.shape[axis])):
        every[axis : axis + 1] = [Axis(size, axis, step) for size, step in zip(indices.shape, spacing[1], strict=True)]
        return b.stored(x).view(every, {axis: spacing[0]})
    every[axis : axis + 1] = map(Axis, indices.shape)
    return indexed(b, x, every, {axis: b.viewable(indices).reshaped(*indices.shape, *[1] * (x.rank - axis - 1))})


@rule(ops.Gather, dtypes=MOVABLE)
def gather(b: Builder, op: ops.Gather, x: Tensor, indices: Tensor) -> Tensor:
    return take(b, x, axis_of(op.axis, x.rank), indices)


@rule(ops.GatherElements, dtypes=MOVABLE)
def gather_elements(b: Builder, op: ops.GatherElements, x: Tensor, indices: Tensor) -> Tensor:
    if indices.rank != x.rank:
        raise Declined
    axis = axis_of(op.axis, x.rank)
    return indexed(
        b, x, [Axis(size, None if i == axis else i) for i, size in enumerate(indices.shape)], {axis: indices}
    )


@rule(ops.GatherND, dtypes=MOVABLE)
def gather_nd(b: Builder, op: ops.GatherND, x: Tensor, indices: Tensor) -> Tensor:
    shared = op.batch_dims
    if not 0 <= shared < indices.rank or not 0 < indices.shape[-1] <= x.rank - shared:
        raise Declined
    *grid, depth = indices.shape
    if tuple(grid[:shared]) != x.shape[:shared]:
        raise Declined
    outer = [Axis(size, i if i < shared else None) for i, size in enumerate(grid)]
    inner, indices = [Axis(x.shape[i], i) for i in range(shared + depth, x.rank)], b.viewable(indices)
    columns = {shared + i: indices.at(len(grid), i).reshaped(*grid, *[1] * len(inner)) for i in range(depth)}
    return indexed(b, x, [*outer, *inner], columns)


@rule(ops.ScatterND, dtypes=MOVABLE)
def scatter_into_slice(b: Builder, op: ops.ScatterND, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Exporters spell `x[a:b] = updates` so."""
    *grid, depth = indices.shape
    if (
        op.reduction != "none"
        or not updates.size
        or not 0 < depth <= x.rank
        or updates.shape != (*grid, *x.shape[depth:])
    ):
        raise Declined
    targets = _from_front(constant(indices), np.array(x.shape[:depth], INT64))
    start, axes = {}, [Axis(size) for size in grid]
    for axis in range(depth):
        if (spacing := _spacing(targets[..., axis])) is None or np.count_nonzero(spacing[1]) > 1:
            raise Declined
        start[axis] = spacing[0]
        for position in np.flatnonzero(spacing[1]):
            if axes[position].source is not None:
                raise Declined
            axes[position] = Axis(grid[position], axis, spacing[1][position])
    if any(axis.source is None and axis.size > 1 for axis in axes):
        raise Declined
    whole = b.scratch(x.shape, x.dtype, x.order)
    updates = b.stored(updates)
    b.store([(whole, x)])
    b.store([(whole.view([*axes, *(Axis(x.shape[i], i) for i in range(depth, x.rank))], start), updates)])
    return whole
