"""Proving that nests meet only within rows, and giving them the same first axes, which count those rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from aidge_onnx.backends.cpu.loops.expressions import Load
from aidge_onnx.backends.cpu.loops.nest import Nest
from aidge_onnx.backends.cpu.loops.tensor import dense_strides, restride
from aidge_onnx.core.node import Value
from aidge_onnx.core.sizes import alike, hint


class Entangled(Exception):
    """The nests cannot be shown to meet only within rows."""


def quotient(dividend: int, divisor: int) -> int:
    if hint(dividend) % hint(divisor) or not alike((result := dividend // divisor) * divisor, dividend):
        raise Entangled
    return result


def aligned(nests: Sequence[Nest], lengths: Mapping[Value, int], rows: int) -> tuple[list[Nest], tuple[int, ...]]:
    """The nests, and the sizes of the axes that now come first in all. There are at least two.

    They pass values to each other that each consist of `rows` pieces of these `lengths`.
    """
    axes = [_row_axes(nest, lengths, rows) for nest in nests]
    finest = _finest([[nest.shape[axis] for axis in own] for nest, own in zip(nests, axes, strict=True)])
    nests = [_reshaped(nest, own, finest) for nest, own in zip(nests, axes, strict=True)]
    shape = _coarsest(finest, {x.strides[: len(finest)] for nest in nests for x in (*nest.targets, *nest.loads)})
    return [_reshaped(nest, range(len(finest)), shape) for nest in nests], shape


def _row_axes(nest: Nest, lengths: Mapping[Value, int], rows: int) -> tuple[int, ...]:
    """Those that lead from row to row, the outermost first. Every access to a value that is passed must agree."""
    sizes = nest.shape + (nest.reduce.shape if nest.reduce else ())
    passed = [(x, x.source) for x in (*nest.targets, *nest.loads) if isinstance(x.source, Value)]
    axes, *others = {_across(x, sizes, lengths[source]) for x, source in passed if source in lengths}
    if others or max(axes, default=0) >= max(len(nest.shape), 1) or not alike(math.prod(sizes[i] for i in axes), rows):
        raise Entangled
    return axes


def _across(load: Load, sizes: Sequence[int], length: int) -> tuple[int, ...]:
    """The axes that count the pieces of this length. All the others must stay within one."""
    assert isinstance(load.source, Value)
    strides = {axis: stride for axis, stride in enumerate(load.strides) if sizes[axis] != 1}
    axes = sorted((i for i in strides if hint(strides[i]) >= hint(length)), key=lambda i: -hint(strides[i]))
    counting = tuple(length * stride for stride in dense_strides([sizes[axis] for axis in axes]))
    if load.shift or load.dtype != load.source.dtype or not alike(tuple(map(strides.pop, axes)), counting):
        raise Entangled
    last = load.offset + sum(stride * (sizes[axis] - 1) for axis, stride in strides.items())
    if any(stride < 0 for stride in strides.values()) or last >= length:
        raise Entangled
    return tuple(axes)


def _finest(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """The shape from which each of these comes by merging axes."""
    places = sorted({math.prod(shape[i:]) for shape in shapes for i in range(len(shape) + 1)}, key=hint, reverse=True)
    return tuple(quotient(outer, inner) for outer, inner in pairwise(places))


def _coarsest(shape: Sequence[int], every: set[tuple[int, ...]]) -> tuple[int, ...]:
    """With the axes merged that all these strides allow."""
    merged = list(shape[:1])
    for outer, inner in pairwise(range(len(shape))):
        if all(alike(strides[outer], strides[inner] * shape[inner]) for strides in every):
            merged[-1] *= shape[inner]
        else:
            merged.append(shape[inner])
    return (1,) * (2 - len(merged)) + tuple(merged)


def _reshaped(nest: Nest, axes: Sequence[int], shape: tuple[int, ...]) -> Nest:
    """With these axes first, and viewed as `shape`."""
    before = [nest.shape[axis] for axis in axes]

    def others(numbers: Sequence[int]) -> list[int]:
        return [number for axis, number in enumerate(numbers) if axis not in axes]

    def move(load: Load) -> Load:
        if (strides := restride(before, [load.strides[axis] for axis in axes], shape)) is None:
            raise Entangled
        return load.moved((*strides, *others(load.strides)), load.offset)

    return replace(nest.with_loads(move), shape=(*shape, *others(nest.shape)))
