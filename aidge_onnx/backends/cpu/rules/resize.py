from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

from aidge_onnx.backends.cpu.builder import Builder, Declined
from aidge_onnx.backends.cpu.loops.tensor import Axis, Tensor
from aidge_onnx.backends.cpu.rulebook import SINGLES, rule
from aidge_onnx.backends.cpu.rules.indexing import indexed
from aidge_onnx.backends.cpu.rules.resize_tables import Table, open_table
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.sizes import alike, hint, terms_of
from aidge_onnx.ops.axes import axes_of
from aidge_onnx.ops.fixed_point import CODES
from aidge_onnx.ops.resize import Resize, Upsample, samplings

_MOST_TAPS = 8
_LONGEST_REPEATED = 1 << 20
"""Beyond this, the float32 coordinates are too coarse to fall evenly."""
_REPEATING = {("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"), ("half_pixel", "round_prefer_ceil")}


@rule(Resize, dtypes=SINGLES | CODES)
def resize(b: Builder, op: Resize, x: Tensor, *settings: Tensor | None) -> Tensor:
    if x.dtype in CODES and op.mode != "nearest":
        raise Declined
    given: list[Any] = [None if value is None or not value.size else b.numbers(value) for value in settings]
    shape, order = b.result.dims, x.order
    if not terms_of([*x.shape, *(number for numbers in given if numbers is not None for number in numbers.flat)]):
        tables = _fixed_tables(op, x.shape, given)
    else:
        scales = _scales(op, x.shape, shape, given)
        if repeats := _repeats(op, x.shape, shape, scales):
            return _repeated(b.viewable(x), shape, repeats, order)
        tables = {axis: open_table(b, op, x.shape[axis], shape[axis], scale) for axis, scale in scales.items()}

    def column(table: Tensor, tap: int, axis: int) -> Tensor:
        return table.at(1, tap).reshaped(shape[axis], *[1] * (x.rank - axis - 1))

    if op.mode == "nearest" and tables:
        axes = [Axis(size, None if i in tables else i) for i, size in enumerate(shape)]
        return indexed(b, x, axes, {i: column(table.indices, 0, i) for i, table in tables.items()}).preferring(order)
    for axis in sorted(tables, key=lambda axis: hint(shape[axis]) > hint(x.shape[axis])):
        source, (indices, weights) = b.stored(x), tables[axis]
        axes = [Axis(shape[i]) if i == axis else Axis(size, i) for i, size in enumerate(x.shape)]
        terms = (
            indexed(b, source, axes, {axis: column(indices, tap, axis)}) * column(weights, tap, axis)
            for tap in range(indices.shape[1])
        )
        x = reduce(add, terms).preferring(order)
    return x


def _fixed_tables(op: Resize, shape: Sequence[int], given: Sequence[Array]) -> dict[int, Table]:
    found = samplings(op, shape, *given)  # type: ignore[arg-type]
    if any(table.outside.any() or table.indices.shape[1] > _MOST_TAPS for table in found.values()):
        raise Declined
    return {axis: Table(Tensor.of(table.indices), Tensor.of(table.weights)) for axis, table in found.items()}


def _scales(
    op: Resize, old: Sequence[int], new: Sequence[int], given: Sequence[Array | None]
) -> dict[int, float | None]:
    """Of the axes that change; None where the size is given."""
    scales = given[1] if len(given) > 1 else None
    if op.antialias or op.keep_aspect_ratio_policy != "stretch" or "crop" in op.coordinate_transformation_mode:
        raise Declined
    axes = axes_of(op.axes or range(len(old)), len(old))
    if scales is None:
        return {axis: None for axis in sorted(axes) if old[axis] != new[axis]}
    if terms_of(scales.flat):
        raise Declined
    return {axis: float(scale) for axis, scale in sorted(zip(axes, scales, strict=True)) if scale != 1}


def _repeats(op: Resize, old: Sequence[int], new: Sequence[int], scales: dict[int, float | None]) -> list[int] | None:
    """How often each element is repeated along each axis, if that is all that happens."""
    repeats = [hint(after) // hint(before) for before, after in zip(old, new, strict=True)]
    if op.mode != "nearest" or (op.coordinate_transformation_mode, op.nearest_mode) not in _REPEATING:
        return None
    whole = (scale in (None, repeats[i]) and alike(old[i] * repeats[i], new[i]) for i, scale in scales.items())
    return repeats if all(whole) and all(new[axis] < _LONGEST_REPEATED for axis in scales) else None


def _repeated(x: Tensor, shape: Sequence[int], repeats: Sequence[int], order: Sequence[int]) -> Tensor:
    spread = x.view([axis for i, times in enumerate(repeats) for axis in (Axis(x.shape[i], i), Axis(times))])
    return Tensor.deferred(shape, x.dtype, order, lambda: [[(lambda y: y.reshaped(*spread.shape), spread)]])


@rule(Upsample, dtypes=SINGLES | CODES)
def upsample(b: Builder, op: Upsample, x: Tensor, scales: Tensor) -> Tensor:
    return resize(b, op.as_resize, x, None, scales)
