"""Winograd's convolution: tiles of the input and the kernel are evaluated at a few points, multiplied, interpolated.

A tile of m outputs of a kernel of r taps takes m + r - 1 multiplications instead of m * r, along each axis.
The points are 0, plus and minus each of some `Pairs`, and infinity.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from aidge_onnx.backends.cpu.builder import Builder
from aidge_onnx.backends.cpu.loops.nest import typical
from aidge_onnx.backends.cpu.loops.tensor import Axis, Part, Tensor, apply
from aidge_onnx.backends.cpu.native.code import Reg
from aidge_onnx.backends.cpu.native.maths import multiply_add
from aidge_onnx.backends.cpu.native.target import LINE_BYTES, Target
from aidge_onnx.backends.cpu.rules.window import channels_last, whole_spans
from aidge_onnx.core.dtypes import Array, DType
from aidge_onnx.core.limits import TENSOR_BYTES
from aidge_onnx.core.sizes import Span, hint, is_fixed
from aidge_onnx.ops.window import Window

_MOST_POINTS = 36
_FEWEST_CHANNELS = 16
_MOST_WEIGHT_BYTES = 20 << 20
_BAND_BYTES = 3 << 20
_SUM_BYTES = 4
# The estimate of cycles
_WEIGHT_BYTES_PER_CYCLE = 5
_PER_TRANSFORMED_VECTOR = 3.5
_PER_TRANSFORMED_ELEMENT = 0.2
_CYCLES_WORTH_SAVING = 200_000
_CLEARLY_FASTER = 0.85
Grid = dict[tuple[int, ...], Tensor]
Pairs = tuple[float, ...]


class Tiling(NamedTuple):
    """Along one axis. With a dilation, that many tiles are interleaved."""

    outputs: int
    taps: int
    dilation: int
    size: int
    pairs: Pairs = ()

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def span(self) -> int:
        return self.outputs * self.dilation

    @property
    def tiles(self) -> int:
        return whole_spans(self.size, self.span)


class Method(NamedTuple):
    """What differs between floats and integers."""

    dtype: DType
    """Of the sums."""
    multiply: Callable[[Tensor], Tensor]
    """From the input as [point, tile, 1, channel] to the sums as [point, tile, filter]."""
    shares: Callable[[Pairs], Sequence[float]]
    """How often the sums count at 0, at each pair and at infinity."""
    finish: Callable[[Reg], Reg]


def choices(window: Window, pairs: Mapping[int, Pairs]) -> Iterator[tuple[Tiling, ...]]:
    """`pairs` are by the number of points."""
    by_axis = [
        [Tiling(points - taps + 1, taps, dilation, size, own) for points, own in pairs.items() if points > taps]
        if taps > 1
        else [Tiling(1, 1, 1, size)]
        for taps, dilation, size in zip(window.kernel, window.dilations, window.output, strict=True)
    ]
    return product(*by_axis)


def fastest(
    target: Target, x: Tensor, w: Tensor, window: Window, among: Iterable[tuple[Tiling, ...]], products_per_lane: float
) -> tuple[Tiling, ...] | None:
    """The tilings that are expected to be the fastest, if they clearly beat the plain sum."""
    outputs, inputs = w.shape[:2]
    if max(window.strides) > 1 or min(outputs, inputs) < _FEWEST_CHANNELS:
        return None

    products_per_cycle = products_per_lane * target.lanes
    per_element = _PER_TRANSFORMED_VECTOR / target.lanes + _PER_TRANSFORMED_ELEMENT

    def cycles(tilings: Sequence[Tiling]) -> float:
        points = math.prod(t.points for t in tilings)
        tiles: float = hint(x.shape[0]) * math.prod(map(_expected_tiles, tilings))
        weight_bytes = w.dtype.itemsize * points * inputs * outputs
        if not 1 < points <= _MOST_POINTS or weight_bytes > _MOST_WEIGHT_BYTES:
            return math.inf
        products = max(tiles * points * inputs * outputs / products_per_cycle, weight_bytes / _WEIGHT_BYTES_PER_CYCLE)
        return products + tiles * points * (inputs + outputs) * per_element

    best = min((tilings for tilings in among if _has_room(x, outputs, tilings)), key=cycles, default=None)
    plain = hint(x.shape[0]) * math.prod(map(typical, window.output)) * w.size / products_per_cycle
    return best if best and cycles(best) < _CLEARLY_FASTER * plain and plain > _CYCLES_WORTH_SAVING else None


def _has_room(x: Tensor, filters: int, tilings: Sequence[Tiling]) -> bool:
    """The scratch is taken only when the result is stored, which is too late to decline the node."""
    tiles = hint(x.shape[0]) * math.prod(hint(t.tiles) * t.dilation for t in tilings)
    per_point: int = tiles * max(x.shape[1], filters) * _SUM_BYTES + 2 * LINE_BYTES
    return math.prod(t.points for t in tilings) * per_point <= TENSOR_BYTES.value


def _expected_tiles(t: Tiling) -> float:
    return (t.tiles if is_fixed(t.size) else typical(t.size) / t.span + 0.5) * t.dilation


def by_tiles(b: Builder, x: Tensor, filters: int, tilings: Sequence[Tiling], method: Method) -> Iterator[Part]:
    """`x` is framed for whole tiles, with its channels last."""
    (batch, inputs), points = x.shape[:2], _points(tilings)
    sides = (inputs, x.dtype), (filters, method.dtype)
    bands = list(_bands(tilings, hint(batch) * len(points) * sum(count * dtype.itemsize for count, dtype in sides)))
    most = math.prod(_rows(batch, tilings, bands[0]))
    room = [b.spaced((len(points), most * count), dtype) for count, dtype in sides]
    for band in bands:
        rows, every = _rows(batch, tilings, band), [Span(0, t.dilation) for t in tilings]
        grid = _along_axes({p: _element(tilings, band, every, p, x) for p in points}, tilings, _evaluate)
        evaluated, products = _planes(room[0], *rows, inputs), _planes(room[1], *rows, filters)
        b.store([(evaluated.at(0, i), grid[p]) for i, p in enumerate(points)])
        sums = method.multiply(evaluated.reshaped(len(points), math.prod(rows), 1, inputs))
        b.store([(products.reshaped(*sums.shape), sums)])
        if is_fixed(*(t.size for t in tilings)):
            yield from _interpolated(products, method, tilings, band)
        else:
            yield _by_whole_tiles(b, products, method, tilings, band)


def _points(tilings: Sequence[Tiling]) -> list[tuple[int, ...]]:
    return list(product(*(range(t.points) for t in tilings)))


def _bands(tilings: Sequence[Tiling], tile_bytes: int) -> Iterator[list[Span]]:
    """Ranges of tiles whose evaluations stay in the cache. None is larger than the first."""
    whole = [Span(0, t.tiles) for t in tilings]
    if not is_fixed(*(t.size for t in tilings)):
        yield whole
        return
    axis = next((axis for axis, t in enumerate(tilings) if t.tiles > 1), 0)
    count = min(-(-tile_bytes * math.prod(t.tiles * t.dilation for t in tilings) // _BAND_BYTES), 32)
    end = tilings[axis].tiles
    for start in range(0, end, step := -(-end // count)):
        yield [Span(start, min(start + step, end)) if i == axis else tiles for i, tiles in enumerate(whole)]


def _rows(batch: int, tilings: Sequence[Tiling], band: Sequence[Span]) -> tuple[int, ...]:
    return batch, *(size for t, tiles in zip(tilings, band, strict=True) for size in (tiles.length, t.dilation))


def _planes(room: Tensor, *shape: int) -> Tensor:
    """[point, *shape], at the start of each point's room."""
    return room.sliced({1: Span(0, math.prod(shape))}).reshaped(room.shape[0], *shape)


def _element(
    tilings: Sequence[Tiling], tiles: Sequence[Span], phases: Sequence[Span], point: Sequence[int], image: Tensor
) -> Tensor:
    """[batch, tile, phase, tile, phase, ..., channel]: the element at `point` in each of these tiles of `image`."""
    axes, start = [Axis(image.shape[0], 0)], {}
    for axis, (t, own, interleaved, i) in enumerate(zip(tilings, tiles, phases, point, strict=True), 2):
        axes += [Axis(own.length, axis, t.span), Axis(interleaved.length, axis)]
        start[axis] = own.start * t.span + interleaved.start + i * t.dilation
    return image.view([*axes, Axis(image.shape[1], 1)], start)


def _interpolated(products: Tensor, method: Method, tilings: Sequence[Tiling], band: Sequence[Span]) -> Iterator[Part]:
    for chosen in product(*map(_alike, tilings, band)):
        tiles, phases, counts = zip(*chosen, strict=True)
        ranges = {2 * i + 2: Span(own.start - band[i].start, own.stop - band[i].start) for i, own in enumerate(tiles)}
        region = products.sliced(ranges | {2 * i + 3: own for i, own in enumerate(phases)})
        grid = {p: region.at(0, i) for i, p in enumerate(_points(tilings))}
        grid = _along_axes(grid, tilings, partial(_interpolate, method))
        places = product(*map(range, counts))
        yield [(partial(_element, tilings, tiles, phases, at), apply(method.finish, grid[at])) for at in places]


def _by_whole_tiles(
    b: Builder, products: Tensor, method: Method, tilings: Sequence[Tiling], band: Sequence[Span]
) -> Part:
    """Where sizes change, so does what the last tiles hold of the result. It is cut out of a larger one."""
    whole = [t._replace(size=t.tiles * t.span) for t in tilings]
    shape = products.shape[1], products.shape[-1], *(t.size for t in whole)
    y = b.scratch(shape, products.dtype, channels_last(len(shape)))
    for part in _interpolated(products, method, whole, band):
        b.store([(view(y), content) for view, content in part])
    return [(lambda result: result, y.sliced({axis: Span(0, t.size) for axis, t in enumerate(tilings, 2)}))]


def _alike(t: Tiling, tiles: Span) -> list[tuple[Span, Span, int]]:
    """Tiles and phases, by how many of their outputs lie within the result."""
    whole, (count, longer) = t.size // t.span, divmod(t.size % t.span, t.dilation)
    last = Span(max(whole, tiles.start), tiles.stop)
    groups = [
        (Span(tiles.start, min(whole, tiles.stop)), Span(0, t.dilation), t.outputs),
        (last, Span(0, longer), count + 1),
        (last, Span(longer, t.dilation), count),
    ]
    return [(tiles, phases, count) for tiles, phases, count in groups if tiles.length and phases.length and count]


def _along_axes(
    grid: Grid, tilings: Sequence[Tiling], transform: Callable[[Tiling, list[Tensor]], list[Tensor]]
) -> Grid:
    for axis, t in enumerate(tilings):
        lines = [(point[:axis], point[axis + 1 :]) for point in grid if point[axis] == 0 and t.points > 1]
        results = {line: transform(t, [grid[*line[0], i, *line[1]] for i in range(t.points)]) for line in lines}
        grid = {(*head, i, *tail): x for (head, tail), line in results.items() for i, x in enumerate(line)} or grid
    return grid


def _evaluate(t: Tiling, line: list[Tensor]) -> list[Tensor]:
    """Opposite points differ only in the sign of their odd part."""
    rows = for_input(t.pairs)
    result = [_combination(rows[0], line)]
    for row in rows[1:-1:2]:
        even, odd = _combination(row[::2], line[::2]), _combination(row[1::2], line[1::2])
        result += [even + odd, even - odd]
    return [*result, _combination(rows[-1], line)]


def _interpolate(method: Method, t: Tiling, line: list[Tensor]) -> list[Tensor]:
    pairs = list(zip(line[1:-1:2], line[2:-1:2], strict=True))
    parity = [plus + minus for plus, minus in pairs], [plus - minus for plus, minus in pairs]
    return [
        _combination(
            np.multiply([i == 0, *(point**i for point in t.pairs), i == t.outputs - 1], method.shares(t.pairs)),
            [line[0], *parity[i % 2], line[-1]],
        )
        for i in range(t.outputs)
    ]


def _combination(factors: Sequence[float] | Array, terms: Sequence[Tensor]) -> Tensor:
    used = sorted(((float(f), x) for f, x in zip(factors, terms, strict=True) if f), key=lambda pair: pair[0] != 1)

    return apply(partial(_combined, tuple(factor for factor, _ in used)), *(x for _, x in used))


def _combined(factors: Sequence[float], first: Reg, *others: Reg) -> Reg:
    total = first if factors[0] == 1 else first * factors[0]
    for factor, x in zip(factors[1:], others, strict=True):
        total = total + x if factor == 1 else multiply_add(x, factor, total)
    return total


# Lagrange's formula


def _finite_points(pairs: Pairs) -> Array:
    return np.array([0, *(sign * point for point in pairs for sign in (1, -1))])


@cache
def for_input(pairs: Pairs) -> Array:
    """[point, element]: what evaluates a tile of the input along one axis."""
    points = _finite_points(pairs)
    others = [np.delete(points, i) for i in range(len(points))]
    return np.array([*(np.append(np.poly(roots)[::-1], 0) for roots in others), np.poly(points)[::-1]])


def denominators(pairs: Pairs) -> Array:
    """By which the product at each point has to be divided."""
    points = _finite_points(pairs)
    return np.array([*(np.prod(point - np.delete(points, i)) for i, point in enumerate(points)), 1])


def powers(pairs: Pairs, taps: int) -> Array:
    """[point, tap]: what evaluates the kernel along one axis."""
    return np.array([*(point ** np.arange(taps) for point in _finite_points(pairs)), np.eye(taps)[-1]])


def evaluated_kernel(w: Array, by_axis: Iterable[Array]) -> Array:
    """[point, in channel, out channel], in float32, which holds all of int16."""
    matrix: Array = reduce(np.kron, by_axis, np.ones((1, 1)))
    by_tap = w.reshape(*w.shape[:2], -1).T
    with np.errstate(all="ignore"):
        return np.asarray(matrix.astype(np.float32) @ by_tap.reshape(len(by_tap), -1)).reshape(-1, *by_tap.shape[1:])
