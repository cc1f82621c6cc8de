"""Winograd's convolution: tiles of the input and the kernel are evaluated at a few points, multiplied, interpolated.

A tile of m outputs of a kernel of r taps takes m + r - 1 multiplications instead of m * r, along each axis.
Where that would harm the result, which `winograd_safety` tells, or where it is not finite, the direct sums run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product

import numpy as np

from aidge_onnx.backends.cpu.builder import Builder, constant
from aidge_onnx.backends.cpu.loops.nest import typical
from aidge_onnx.backends.cpu.loops.reducing import dot_last
from aidge_onnx.backends.cpu.loops.tensor import Axis, Part, Tensor, apply
from aidge_onnx.backends.cpu.loops.weights import recipe_step
from aidge_onnx.backends.cpu.native.code import Reg
from aidge_onnx.backends.cpu.native.maths import finite, multiply_add
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.backends.cpu.rules.window import channels_last, direct_convolution, framed
from aidge_onnx.backends.cpu.rules.winograd_safety import Tiling, is_diffuse, require_even_tiles
from aidge_onnx.core.dtypes import FLOAT32, Array
from aidge_onnx.core.sizes import Span, hint, is_fixed
from aidge_onnx.ops.window import Window

# By the size of a tile: the points are 0, plus and minus each of these, and infinity. They keep the rounding low.
_POINTS = {4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}
_MOST_POINTS = 36
_LONGEST_SIDE = 6
"""A longer tile rounds too much to be used along several axes."""
_FEWEST_CHANNELS = 16
_MOST_WEIGHT_BYTES = 20 << 20
_BAND_BYTES = 3 << 20
# The estimate of cycles
_PRODUCTS_PER_LANE = 2
_WEIGHT_BYTES_PER_CYCLE = 5
_PER_TRANSFORMED_VECTOR = 3.5
_PER_TRANSFORMED_ELEMENT = 0.2
_CYCLES_WORTH_SAVING = 200_000
_CLEARLY_FASTER = 0.85
Grid = dict[tuple[int, ...], Tensor]


def plan(target: Target, x: Tensor, w: Tensor, window: Window) -> tuple[Tiling, ...] | None:
    """The tiling that is expected to be the fastest, if that clearly beats the plain sum."""
    outputs, inputs = w.shape[:2]
    if w.weights is None or w.dtype != FLOAT32 or max(window.strides) > 1 or min(outputs, inputs) < _FEWEST_CHANNELS:
        return None

    products_per_cycle = _PRODUCTS_PER_LANE * target.lanes
    per_element = _PER_TRANSFORMED_VECTOR / target.lanes + _PER_TRANSFORMED_ELEMENT

    def cycles(tilings: Sequence[Tiling]) -> float:
        points, longest = math.prod(t.points for t in tilings), max(t.points for t in tilings)
        tiles: float = hint(x.shape[0]) * math.prod(map(_expected_tiles, tilings))
        weight_bytes = FLOAT32.itemsize * points * inputs * outputs
        if not 1 < points <= _MOST_POINTS or weight_bytes > _MOST_WEIGHT_BYTES or points > longest > _LONGEST_SIDE:
            return math.inf
        products = max(tiles * points * inputs * outputs / products_per_cycle, weight_bytes / _WEIGHT_BYTES_PER_CYCLE)
        return products + tiles * points * (inputs + outputs) * per_element

    choices = [
        [Tiling(points - taps + 1, taps, dilation, size) for points in _POINTS if points > taps]
        if taps > 1
        else [Tiling(1, 1, 1, size)]
        for taps, dilation, size in zip(window.kernel, window.dilations, window.output, strict=True)
    ]
    best = min(product(*choices), key=cycles, default=None)
    plain = hint(x.shape[0]) * math.prod(map(typical, window.output)) * w.size / products_per_cycle
    pays = best and cycles(best) < _CLEARLY_FASTER * plain and plain > _CYCLES_WORTH_SAVING
    return best if pays and is_diffuse(constant(w)) else None


def _expected_tiles(t: Tiling) -> float:
    return (t.tiles if is_fixed(t.size) else typical(t.size) / t.span + 0.5) * t.dilation


def convolve(b: Builder, x: Tensor, w: Tensor, window: Window, tilings: Sequence[Tiling]) -> Tensor:
    assert w.weights
    (outputs, inputs), batch, order = w.shape[:2], x.shape[0], channels_last(x.rank)
    x = framed(b, x, window, order, spans=[t.span for t in tilings])
    points = list(product(*(range(t.points) for t in tilings)))
    sizes = tuple((t.points, t.taps) for t in tilings)
    kernel = Tensor.of(w.weights.then(_evaluated_kernel, sizes, shape=(len(points), inputs, outputs))).transposed(
        (0, 2, 1)
    )

    def parts() -> Iterator[Part]:
        require_even_tiles(b, x, w, tilings)
        bands = list(_bands(tilings, 4 * hint(batch) * len(points) * (inputs + outputs)))
        most = math.prod(_rows(batch, tilings, bands[0]))
        room = [b.spaced((len(points), most * channels), FLOAT32) for channels in (inputs, outputs)]
        for band in bands:
            rows, every = _rows(batch, tilings, band), [Span(0, t.dilation) for t in tilings]
            grid = _along_axes({p: _element(tilings, band, every, p, x) for p in points}, tilings, _evaluate)
            evaluated, products = _planes(room[0], *rows, inputs), _planes(room[1], *rows, outputs)
            b.store([(evaluated.at(0, i), grid[p]) for i, p in enumerate(points)])
            left = evaluated.reshaped(len(points), math.prod(rows), 1, inputs)
            sums = dot_last(1, left, kernel.reshaped(len(points), 1, outputs, inputs))
            b.store([(products.reshaped(*sums.shape), sums)])
            if is_fixed(*window.output):
                yield from _interpolated(products, points, tilings, band)
            else:
                yield _by_whole_tiles(b, products, points, tilings, band)

    detour = partial(direct_convolution, x, w, window, 1)
    return Tensor.deferred((batch, outputs, *window.output), FLOAT32, order, parts, detour)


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


def _interpolated(
    products: Tensor, points: Sequence[tuple[int, ...]], tilings: Sequence[Tiling], band: Sequence[Span]
) -> Iterator[Part]:
    for chosen in product(*map(_alike, tilings, band)):
        tiles, phases, counts = zip(*chosen, strict=True)
        ranges = {2 * i + 2: Span(own.start - band[i].start, own.stop - band[i].start) for i, own in enumerate(tiles)}
        region = products.sliced(ranges | {2 * i + 3: own for i, own in enumerate(phases)})
        grid = _along_axes({p: region.at(0, i) for i, p in enumerate(points)}, tilings, _interpolate)
        grid_points = product(*map(range, counts))
        yield [(partial(_element, tilings, tiles, phases, point), apply(finite, grid[point])) for point in grid_points]


def _by_whole_tiles(
    b: Builder, products: Tensor, points: Sequence[tuple[int, ...]], tilings: Sequence[Tiling], band: Sequence[Span]
) -> Part:
    """Where sizes change, so does what the last tiles hold of the result. It is cut out of a larger one."""
    whole = [t._replace(size=t.tiles * t.span) for t in tilings]
    y = b.scratch(
        (products.shape[1], products.shape[-1], *(t.size for t in whole)), FLOAT32, channels_last(len(whole) + 2)
    )
    for part in _interpolated(products, points, whole, band):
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
    rows = _matrices(t.points, t.taps)[0]
    result = [_combination(rows[0], line)]
    for row in rows[1:-1:2]:
        even, odd = _combination(row[::2], line[::2]), _combination(row[1::2], line[1::2])
        result += [even + odd, even - odd]
    return [*result, _combination(rows[-1], line)]


def _interpolate(t: Tiling, line: list[Tensor]) -> list[Tensor]:
    pairs = list(zip(line[1:-1:2], line[2:-1:2], strict=True))
    parity = [plus + minus for plus, minus in pairs], [plus - minus for plus, minus in pairs]
    return [
        _combination(
            [i == 0, *(point**i for point in _POINTS[t.points]), i == t.outputs - 1],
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


@cache
def _matrices(size: int, taps: int) -> tuple[Array, Array]:
    """What evaluates a tile of the input, and what evaluates the kernel, by Lagrange's formula."""
    if size == 1:
        return np.ones((1, 1)), np.ones((1, 1))
    points = np.array([0, *(sign * point for point in _POINTS[size] for sign in (1, -1))])
    others = [np.delete(points, i) for i in range(size - 1)]
    for_input = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    for_kernel = [p ** np.arange(taps) / np.prod(p - roots) for p, roots in zip(points, others, strict=True)]
    return np.array(for_input), np.array([*for_kernel, np.eye(taps)[-1]])


@recipe_step
def _evaluated_kernel(w: Array, sizes: tuple[tuple[int, int], ...]) -> Array:
    """[point, in channel, out channel]"""
    matrix: Array = np.ones((1, 1))
    for size, taps in sizes:
        matrix = np.kron(matrix, _matrices(size, taps)[1])
    by_tap = w.reshape(*w.shape[:2], -1).T
    with np.errstate(all="ignore"):
        return np.asarray(matrix.astype(FLOAT32) @ by_tap.reshape(len(by_tap), -1)).reshape(-1, *by_tap.shape[1:])
