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


@dataclass(frozen=True)
class Nest:
    shape: tuple[int, ...]
    targets: tuple[Load, ...]
    exprs: tuple[Expr, ...]
    reduced: tuple[int, ...] = ()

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
        return Nest(self.shape, tuple(map(change, self.targets)), exprs, self.reduced)

    def is_packable(self, load: Load) -> bool:
        """Whether it is a constant that may be laid out to suit this nest."""
        if not isinstance(load.source, Weights) or load.shift or load.advance or not any(load.strides):
            return False
        return math.prod(self.extent(load)) <= math.prod(load.source.shape)

    def extent(self, load: Load) -> tuple[int, ...]:
        return tuple(size if stride else 1 for size, stride in zip(self.sizes, load.strides, strict=True))


def simplified(nest: Nest) -> Nest:
    """The same work, with axes in the order of memory and merged where they can be. At least two are kept."""
    kept = len(nest.shape)
    nest = replace(nest, reduced=nest.reduce.shape if nest.reduce else ())
    sizes = nest.sizes
    nest = nest.with_loads(lambda x: x.moved(x.strides + (0,) * (len(sizes) - len(x.strides)), x.offset))
    variable = [load for load in nest.loads if not nest.is_packable(load)]

    def ordered(axes: range, guides: Sequence[Load]) -> list[list[int]]:
        moving = [axis for axis in axes if sizes[axis] > 1]
        return [[i] for i in sorted(moving, key=lambda i: [-abs(load.strides[i]) for load in guides])]

    nest = _regrouped(nest, ordered(range(kept), nest.targets), ordered(range(kept, len(sizes)), variable))
    nest = nest.with_loads(lambda load: _in_loop_order(nest, load))
    kept = len(nest.shape)
    outer, inner = _mergeable(nest, range(kept)), _mergeable(nest, range(kept, len(nest.sizes)))
    if nest.reduce and not inner:
        inner = [[]]
    return _regrouped(nest, [[]] * (2 - len(outer)) + outer, inner)


def _regrouped(nest: Nest, kept: Sequence[Sequence[int]], reduced: Sequence[Sequence[int]]) -> Nest:
    """Each group of axes becomes one axis."""
    shape, inner = (tuple(math.prod(nest.sizes[i] for i in group) for group in groups) for groups in (kept, reduced))
    moved = nest.with_loads(lambda x: x.moved((x.strides[g[-1]] if g else 0 for g in (*kept, *reduced)), x.offset))
    return Nest(shape, moved.targets, moved.exprs, inner)


def _mergeable(nest: Nest, axes: range) -> list[list[int]]:
    every, groups = {load.strides for load in (*nest.targets, *nest.loads)}, [[axis] for axis in axes[:1]]
    for outer, inner in pairwise(axes):
        if all(strides[outer] == strides[inner] * nest.sizes[inner] for strides in every):
            groups[-1].append(inner)
        else:
            groups.append([inner])
    return groups


def _in_loop_order(nest: Nest, load: Load) -> Load:
    if not isinstance(load.source, Weights) or not nest.is_packable(load):
        return load
    extent = nest.extent(load)
    return Load(
        load.dtype, load.source.then(window, extent, load.strides, load.offset, shape=extent), dense_strides(extent)
    )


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
        source = load.source.then(panels, extent, axis, order, width, shape=shape)
        return Load(load.dtype, source, tuple(strides[i] for i in range(len(extent))), in_panels=True)

    return nest.with_loads(pack)
