"""A loop nest: for every position of `shape`, some stores, which may share one reduction over further axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from aidge_onnx.backends.cpu.loops.expressions import Expr, Load, Reduce, loads, rewrite, walk
from aidge_onnx.backends.cpu.loops.tensor import dense_strides
from aidge_onnx.backends.cpu.loops.weights import Weights, panels, window
from aidge_onnx.core.sizes import alike, hint, is_fixed, settled

_SHORT_AXIS = 32


@dataclass(frozen=True)
class Nest:
    shape: tuple[int, ...]
    targets: tuple[Load, ...]
    exprs: tuple[Expr, ...]
    reduced: tuple[int, ...] = ()
    levels: int = 0
    """Of the blocks in which it sums, if the length of its sum changes."""
    has_peaks: bool = False
    """The last target stands still, and keeps the peaks of all the numbers that its expression gives."""

    @property
    def stores(self) -> list[tuple[Load, Expr]]:
        return list(zip(self.targets, self.exprs, strict=True))[: -1 if self.has_peaks else None]

    @cached_property
    def reduce(self) -> Reduce | None:
        return next((expr for expr in walk(self.exprs) if isinstance(expr, Reduce)), None)

    @cached_property
    def loads(self) -> list[Load]:
        return loads(self.exprs)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.shape + self.reduced

    def with_loads(self, change: Callable[[Load], Load]) -> Nest:
        done: dict[Expr, Expr] = {}
        exprs = tuple(rewrite(expr, change, done) for expr in self.exprs)
        return replace(self, targets=tuple(map(change, self.targets)), exprs=exprs)

    @cached_property
    def numbers(self) -> list[int]:
        """All its sizes, strides and offsets."""
        return [*self.sizes, *(n for x in (*self.targets, *self.loads) for n in (*x.strides, x.offset, x.advance))]

    def is_packable(self, load: Load) -> bool:
        """Whether it is a constant that may be laid out to suit this nest."""
        if not isinstance(load.source, Weights) or load.shift or load.advance or not any(load.strides):
            return False
        extent = self.extent(load)
        return is_fixed(*extent, *load.strides, load.offset) and math.prod(extent) <= math.prod(load.source.shape)

    def extent(self, load: Load) -> tuple[int, ...]:
        return tuple(size if stride else 1 for size, stride in zip(self.sizes, load.strides, strict=True))


def typical(size: int) -> int:
    """A size that changes and is small today will likely be larger."""
    return size if is_fixed(size) else max(hint(size), min(4 * hint(size), _SHORT_AXIS))


def typical_strides(load: Load) -> tuple[int, ...]:
    """Code cannot count on a stride that changes to be short, or to be a multiple of anything."""
    return tuple(stride if is_fixed(stride) else (abs(hint(stride)) + _SHORT_AXIS) | 1 for stride in load.strides)


def simplified(nest: Nest, shared: int = 0) -> Nest:
    """The same work, with axes in the order of memory and merged where they can be. At least two are kept.

    The first axes stay as they are if they are `shared` with other nests.
    """
    kept = len(nest.shape)
    nest = replace(nest, reduced=nest.reduce.shape if nest.reduce else ())
    if not is_fixed(*nest.numbers):
        nest = replace(nest, shape=tuple(map(settled, nest.shape)), reduced=tuple(map(settled, nest.reduced)))
        nest = nest.with_loads(lambda x: replace(x, strides=tuple(map(settled, x.strides)), advance=settled(x.advance)))
        if not all(size > 0 for size in nest.sizes):
            raise AssertionError("A loop is empty.")
    sizes = nest.sizes
    nest = nest.with_loads(lambda x: x.moved(x.strides + (0,) * (len(sizes) - len(x.strides)), x.offset))
    variable = [load for load in nest.loads if not nest.is_packable(load)]

    def ordered(axes: range, guides: Sequence[Load]) -> list[list[int]]:
        moving = [axis for axis in axes if sizes[axis] > 1]
        return [[i] for i in sorted(moving, key=lambda i: [-abs(hint(load.strides[i])) for load in guides])]

    first = [[axis] for axis in range(shared)]
    outer = first + ordered(range(shared, kept), nest.targets)
    nest = _regrouped(nest, outer, ordered(range(kept, len(sizes)), variable))
    nest = nest.with_loads(lambda load: _in_loop_order(nest, load))
    kept = len(nest.shape)
    outer, inner = first + _mergeable(nest, range(shared, kept)), _mergeable(nest, range(kept, len(nest.sizes)))
    if nest.reduce and not inner:
        inner = [[]]
    nest = _regrouped(nest, [[]] * (2 - len(outer)) + outer, inner)
    if nest.reduce and not is_fixed(*nest.reduced):
        return replace(nest, levels=nest.reduce.levels(math.prod(nest.reduced)))
    return nest


def _regrouped(nest: Nest, kept: Sequence[Sequence[int]], reduced: Sequence[Sequence[int]]) -> Nest:
    """Each group of axes becomes one axis."""
    shape, inner = (tuple(math.prod(nest.sizes[i] for i in group) for group in groups) for groups in (kept, reduced))
    moved = nest.with_loads(lambda x: x.moved((x.strides[g[-1]] if g else 0 for g in (*kept, *reduced)), x.offset))
    return replace(moved, shape=shape, reduced=inner)


def _mergeable(nest: Nest, axes: range) -> list[list[int]]:
    every, groups = {load.strides for load in (*nest.targets, *nest.loads)}, [[axis] for axis in axes[:1]]
    for outer, inner in pairwise(axes):
        if all(alike(strides[outer], strides[inner] * nest.sizes[inner]) for strides in every):
            groups[-1].append(inner)
        else:
            groups.append([inner])
    return groups


def _in_loop_order(nest: Nest, load: Load) -> Load:
    if not isinstance(load.source, Weights) or not nest.is_packable(load) or max(nest.extent(load)) == 1:
        return load
    # Axes of 1 are left out of a recipe, so that nests of other ranks share the result.
    extent = nest.extent(load)
    shape, strides = zip(*(pair for pair in zip(extent, load.strides, strict=True) if pair[0] > 1), strict=True)
    return Load(load.dtype, load.source.then(window, shape, strides, load.offset, shape=shape), dense_strides(extent))


def packed(nest: Nest, axis: int, width: int) -> Nest:
    """The nest with its constants cut into the panels that tiles of `width` along `axis` read from end to end."""
    kept = len(nest.shape)
    order = (*(i for i in range(kept) if i != axis), axis, *range(kept, len(nest.sizes)))

    def pack(load: Load) -> Load:
        if not isinstance(load.source, Weights) or not nest.is_packable(load) or not load.strides[axis]:
            return load
        extent = nest.extent(load)
        shape = (*(-(-extent[i] // width) if i == axis else extent[i] for i in order), width)
        strides = dict(zip(order, dense_strides(shape), strict=False))
        strides[axis] = math.prod(extent[kept:])
        long = [i for i, size in enumerate(extent) if size > 1]
        recipe = tuple(extent[i] for i in long), long.index(axis), tuple(long.index(i) for i in order if i in long)
        source = load.source.then(
            panels, *recipe, width, shape=(*(n for i, n in zip(order, shape, strict=False) if i in long), width)
        )
        return Load(load.dtype, source, tuple(strides[i] for i in range(len(extent))), in_panels=True)

    return nest.with_loads(pack)
