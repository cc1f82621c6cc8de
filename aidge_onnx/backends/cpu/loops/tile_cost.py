"""Choosing the register tile of a nest, by an estimate of the cycles that each candidate takes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from aidge_onnx.backends.cpu.loops.expressions import Apply, Load, loads, walk
from aidge_onnx.backends.cpu.loops.nest import Nest, typical, typical_strides
from aidge_onnx.backends.cpu.native.access import DENSE_STRIDE
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.core.sizes import alike, is_fixed

# Cycles
_LATENCY = 4
_PER_OPERATION = 0.5
_PER_LOAD = 0.5
_PER_LOOKED_UP_LANE = 1.5
_PER_GATHERED_LANE = 0.9
_PER_SCATTERED_LANE = 1.3
_PER_TRANSPOSED_LANE = 0.5
_PER_PARTIAL_STORE = 2
_PER_STEP = 0.4
_PER_REDUCTION = 4
_PER_FOLD = 8
_PER_AMX_LOAD = 64
"""It swings from 20 to 100 on a shared host, where VNNI stays steady."""
_PER_AMX_TILE = 400
# Factors
_HORIZONTAL_SLOWDOWN = 1.3
_MASKED_SLOWDOWN = 1.2
_OPEN_STRIDE_SLOWDOWN = 1.3
"""Rows whose distance changes each need a register for their address."""
_L2_SLOWDOWN = 1.6
_EVICTION_SLOWDOWN = 3
_UNHIDDEN_LOADING = 0.2
_PER_VARIANT = 0.003
"""Among tiles that are as fast, the one with less code wins."""
# Sizes
_OVERLAPPING_STEPS = 16
"""A shorter chain overlaps with that of the next tile."""
_ENDLESS = 1 << 30
_FAR = 1e9
"""The stride of rows that are looked up, and so share no load."""
_EVICTING_STRIDE = 512
_L1_ELEMENTS = 4096
"""A larger panel comes from the second cache, more slowly."""
_L1_WAYS = 7
"""More rows than this evict each other if their stride is a multiple of `_EVICTING_STRIDE`."""
_LONGEST_UNROLL = 7
_WORDS_PER_STEP = 4
_MOST_UNPACKING_ROWS = 8
_LARGE_MATRIX = 1 << 16
_PANEL_VECTORS = (2, 3), (3, 4)
"""With few registers and with many. The first that leaves little of its last panel empty is taken."""
AMX_SIDE, AMX_VECTORS = 16, 4
"""The most rows and words in a register of AMX, and how many registers of sums a tile has."""


class RegisterTile(NamedTuple):
    """`rows` positions along one axis by `width` along another, which lie in the lanes of vectors."""

    lane_axis: int
    width: int
    lanes: int
    row_axis: int
    rows: int = 1
    unroll: int = 1
    """Of the innermost reduced axis, so that neighbouring rows share their loads, or a step does more."""
    horizontal: int = 0
    """If not 0, each position's reduction runs through this many vectors of its own, which are folded at the end."""
    on_amx: bool = False
    """AMX makes its sums, `unroll` words at a time. The same code serves any number of rows up to `rows`."""

    @property
    def vectors(self) -> int:
        return -(-self.width // self.lanes)


class _Access(NamedTuple):
    strides: tuple[int, ...]
    packable: bool
    shifting: frozenset[int]
    """The axes along which its shift varies."""

    def varies(self, axis: int) -> bool:
        return bool(self.strides[axis]) or axis in self.shifting

    def cost(self, axis: int, count: int) -> float:
        """Of loading one vector along `axis`."""
        stride = self.strides[axis]
        if axis in self.shifting:
            return _PER_LOOKED_UP_LANE * count
        if self.packable or stride in (0, 1):
            return _PER_LOAD
        return min(abs(stride) + _PER_LOAD, count) if abs(stride) <= DENSE_STRIDE else _PER_GATHERED_LANE * count


@dataclass(frozen=True)
class _Profile:
    """All that the choice depends on, so that equal nests choose once."""

    shape: tuple[int, ...]
    reduced: tuple[int, ...]
    lanes: int
    registers: int
    terms: tuple[_Access, ...]
    term_work: int
    in_order: bool
    others: tuple[tuple[_Access, int], ...]
    targets: tuple[tuple[tuple[int, ...], int], ...]
    work: int
    open: frozenset[int]
    """The axes whose sizes change. The code has variants for whatever is left at their ends."""
    panels: tuple[int, int] | None
    """The lane axis and the width, if large weights decide them."""
    suits_amx: bool
    in_words: bool


def best_tile(nest: Nest, target: Target) -> tuple[RegisterTile, float]:
    """The tile, and the cycles that the whole nest is expected to take with it."""

    if found := _unpacking_tile(nest, target):
        return found

    def access(load: Load) -> _Access:
        shifts = loads([load.shift]) if load.shift else []
        shifting = frozenset(axis for shift in shifts for axis, stride in enumerate(shift.strides) if stride)
        return _Access(typical_strides(load), nest.is_packable(load), shifting)

    inner, outer = walk(nest.reduce.operands if nest.reduce else ()), walk(nest.exprs, into_reduce=False)
    shifts = set(walk(load.shift for load in nest.loads if load.shift))
    widest = max(
        expr.dtype.itemsize for expr in ([nest.reduce, *inner] if nest.reduce else outer) if expr not in shifts
    )
    return _choose(
        _Profile(
            tuple(map(typical, nest.shape)),
            tuple(map(typical, nest.reduced)),
            target.vector_bytes // widest,
            target.registers,
            tuple(access(expr) for expr in inner if isinstance(expr, Load)),
            sum(isinstance(expr, Apply) for expr in inner) + (nest.reduce.reducer.cost if nest.reduce else 0),
            bool(nest.reduce and nest.reduce.reducer.in_order),
            tuple(Counter(access(expr) for expr in outer if isinstance(expr, Load)).items()),
            tuple(Counter(typical_strides(target) for target, _ in nest.stores).items()),
            2 * sum(isinstance(expr, Apply) for expr in outer),
            frozenset(axis for axis, size in enumerate(nest.sizes) if not is_fixed(size)),
            _panels(nest, target.vector_bytes // widest, target),
            _suits_amx(nest, target),
            bool(nest.reduce and nest.reduce.reducer.depth > 1),
        )
    )


def _unpacking_tile(nest: Nest, target: Target) -> tuple[RegisterTile, float] | None:
    """Packed weights are unpacked once for each tile, so it is one vector wide and has many rows."""
    if not (nest.reduce and (unpacked := nest.reduce.reducer.unpacked)):
        return None
    axes, shape = range(len(nest.shape)), [*map(typical, nest.shape)]
    weights = [load for load in loads(nest.reduce.operands) if nest.is_packable(load)]
    if (lane_axis := next((axis for axis in axes for load in weights if load.strides[axis]), None)) is None:
        return None
    row_axis = max((axis for axis in axes if axis != lane_axis), key=shape.__getitem__)
    rows = min(shape[row_axis], _MOST_UNPACKING_ROWS, target.registers - unpacked - 2)
    steps = math.prod(shape) * math.prod(nest.reduced) / target.lanes
    cycles = steps * unpacked * _PER_OPERATION * (1 + 2 / rows)
    return RegisterTile(lane_axis, target.lanes, target.lanes, row_axis, rows), cycles


def _suits_amx(nest: Nest, target: Target) -> bool:
    """Whether it multiplies runs of words by weights."""
    if not (target.has_amx and nest.reduce and nest.reduce.reducer.suits_amx):
        return False
    left, right = nest.reduce.operands
    is_run = isinstance(left, Load) and not left.shift and alike(left.strides[-1], 1)
    return is_run and isinstance(right, Load) and nest.is_packable(right) and is_fixed(*nest.reduced)


def _panels(nest: Nest, lanes: int, target: Target) -> tuple[int, int] | None:
    """Those of a large matrix depend on it and on the target alone, so that it is packed once for all shapes."""
    if not nest.reduce or len(nest.reduced) > 1:
        return None
    for load in loads(nest.reduce.operands):
        axes = [axis for axis, stride in enumerate(load.strides[: len(nest.shape)]) if stride]
        is_large = nest.is_packable(load) and math.prod(nest.extent(load)) * nest.reduce.reducer.depth >= _LARGE_MATRIX
        if is_large and len(axes) == 1:
            counts = [AMX_VECTORS] if _suits_amx(nest, target) else _PANEL_VECTORS[target.registers > 16]
            size, widths = nest.shape[axes[0]], [count * lanes for count in counts]
            if size >= widths[0] and load.strides[-1]:
                return axes[0], min(widths, key=lambda width: -size % width > size // 50)
    return None


@lru_cache(maxsize=1024)
def _choose(nest: _Profile) -> tuple[RegisterTile, float]:
    tile, cycles = min(((tile, _cycles(nest, tile)) for tile in _candidates(nest)), key=lambda choice: choice[1])
    return tile._replace(unroll=_WORDS_PER_STEP) if _has_short_steps(nest, tile) else tile, cycles


def _has_short_steps(nest: _Profile, tile: RegisterTile) -> bool:
    """One row of words by a large matrix does so little in a step that the loop itself counts."""
    divides = nest.in_words and len(nest.shape) not in nest.open and nest.reduced[-1] % _WORDS_PER_STEP == 0
    return bool(nest.panels and divides and tile.rows == 1 and not tile.on_amx)


def _candidates(nest: _Profile) -> Iterator[RegisterTile]:
    axes = [axis for axis in reversed(range(len(nest.shape))) if nest.shape[axis] > 1] or [1]
    for lane_axis in [nest.panels[0]] if nest.panels else axes:
        size = _ENDLESS if lane_axis in nest.open else nest.shape[lane_axis]
        lanes = min(nest.lanes, 1 << (size - 1).bit_length())
        widths = [nest.panels[1]] if nest.panels else sorted({min(count * lanes, size) for count in (1, 2, 3, 4, 6, 8)})
        others = [axis for axis in axes if axis != lane_axis] or [1 - min(lane_axis, 1)]
        if not nest.reduced:
            yield from _plain_tiles(nest, lane_axis, lanes, widths, others)
            continue
        if nest.suits_amx and lanes == AMX_SIDE:
            yield from _amx_tiles(nest, lane_axis, widths, others)
        is_short = nest.reduced[-1] <= _LONGEST_UNROLL and len(nest.shape + nest.reduced) - 1 not in nest.open
        unrolls = {1, nest.reduced[-1] if is_short else 1}
        for row_axis, width, unroll in product(others[:3], widths, unrolls):
            for rows in range(1, min(nest.shape[row_axis], 14) + 1):
                tile = RegisterTile(lane_axis, width, lanes, row_axis, rows, unroll)
                if _registers(nest, tile) > nest.registers and not (nest.panels and rows == unroll == 1):
                    break
                yield tile
        if nest.in_order or nest.panels or nest.reduced[-1] < nest.lanes:
            continue
        for width in {min(size, 4), min(size, 2)}:
            vectors = min(8 // width, 4, nest.reduced[-1] // nest.lanes)
            yield RegisterTile(lane_axis, width, 1 << (width - 1).bit_length(), others[0], horizontal=vectors)


def _amx_tiles(nest: _Profile, lane_axis: int, widths: list[int], others: list[int]) -> Iterator[RegisterTile]:
    left, right = nest.terms
    if left.varies(lane_axis) or not right.varies(lane_axis):
        return
    depth = next(words for words in range(AMX_SIDE, 0, -1) if nest.reduced[-1] % words == 0)
    for row_axis, width in product(others, widths):
        if width <= AMX_VECTORS * AMX_SIDE and not right.varies(row_axis):
            size = AMX_SIDE if row_axis in nest.open else nest.shape[row_axis]
            even = (rows for rows in range(AMX_SIDE, AMX_SIDE - 3, -1) if size % rows == 0)
            yield RegisterTile(
                lane_axis, width, AMX_SIDE, row_axis, next(even, min(size, AMX_SIDE)), depth, on_amx=True
            )


def _plain_tiles(
    nest: _Profile, lane_axis: int, lanes: int, widths: list[int], others: list[int]
) -> Iterator[RegisterTile]:
    for width in widths:
        if width == widths[0] or (width <= 4 * lanes and len(nest.targets) == nest.targets[0][1] == 1):
            yield RegisterTile(lane_axis, width, lanes, others[0])
    if len(nest.targets) == 1 and nest.targets[0][0][others[0]] == 1:  # a tile that is transposed as it is stored
        yield RegisterTile(lane_axis, widths[0], lanes, others[0], min(nest.shape[others[0]], 8))


def _registers(nest: _Profile, tile: RegisterTile) -> int:
    if tile.unroll > 1:
        return (tile.rows + tile.unroll * len(nest.terms)) * tile.vectors + (1 if nest.term_work > 1 else 0)
    held = min(tile.rows, tile.vectors) if len(nest.terms) > 1 else 0
    return tile.rows * tile.vectors + held + min(nest.term_work, 4)


def _cycles(nest: _Profile, tile: RegisterTile) -> float:
    def cuts(axis: int, step: int) -> list[tuple[int, float]]:
        """The size of each variant of the tile, and how often it runs."""
        whole, rest = divmod(size := nest.shape[axis], step)
        if axis not in nest.open or tile.on_amx:
            return [(step, whole), (rest, 1)] if rest else [(step, whole)]
        sizes = range(max(size - step // 2, 1), max(size - step // 2, 1) + step)  # each rest once
        share = size / sum(sizes)
        if axis == tile.lane_axis and not tile.horizontal:
            ends = [(tile.lanes, share * sum(-(-(n % step) // tile.lanes) for n in sizes) * _MASKED_SLOWDOWN)]
        else:
            ends = [
                (1 << bit, share * sum(n % step >> bit & 1 for n in sizes)) for bit in range((step - 1).bit_length())
            ]
        return [(step, share * sum(n // step for n in sizes)), *ends]

    height, length = nest.shape[tile.row_axis], nest.shape[tile.lane_axis]
    variants = list(product(cuts(tile.row_axis, tile.rows), cuts(tile.lane_axis, tile.width)))
    plane = sum(
        down * across * (_reduction(nest, tile, rows, width) + _epilogue(nest, tile, rows, width) + 1)
        for (rows, down), (width, across) in variants
    )
    if any(axis in nest.open and axis != tile.lane_axis for axis in range(tile.row_axis + 1, len(nest.shape))):
        plane *= _OPEN_STRIDE_SLOWDOWN
    return plane * math.prod(nest.shape) / (height * length) * (1 + _PER_VARIANT * len(variants))


def _reduction(nest: _Profile, tile: RegisterTile, rows: int, width: int) -> float:
    if not nest.reduced:
        return 0
    steps, last = math.prod(nest.reduced), len(nest.shape) + len(nest.reduced) - 1
    if tile.on_amx:
        return steps / tile.unroll * (-(-width // tile.lanes) + 1) * _PER_AMX_LOAD + _PER_AMX_TILE
    if tile.horizontal:
        loading = sum(x.cost(last, nest.lanes) * (width if x.varies(tile.lane_axis) else 1) for x in nest.terms)
        step = max(width * nest.term_work * _PER_OPERATION, loading, _LATENCY / tile.horizontal)
        row = -(-nest.reduced[-1] // nest.lanes) * step * _HORIZONTAL_SLOWDOWN + 1
        return steps / nest.reduced[-1] * row + _PER_FOLD * width
    vectors, loading = -(-width // tile.lanes), 0.0
    for x in nest.terms:
        down, along = x.strides[tile.row_axis] or (_FAR if tile.row_axis in x.shifting else 0), x.strides[last]
        distinct = len({row * down + i * along for row in range(rows) for i in range(tile.unroll)})
        cost = x.cost(tile.lane_axis, min(width, tile.lanes))
        if x.varies(tile.lane_axis):
            cost *= vectors * (_L2_SLOWDOWN if not down and steps * width > _L1_ELEMENTS else 1)
        evicts = rows > _L1_WAYS and down and down % _EVICTING_STRIDE == 0
        loading += distinct * cost * (_EVICTION_SLOWDOWN if evicts else 1)
    computing = rows * vectors * tile.unroll * nest.term_work * _PER_OPERATION
    waiting = _LATENCY * tile.unroll * min(1, steps / _OVERLAPPING_STEPS)
    step = max(computing, loading, waiting) + _UNHIDDEN_LOADING * loading + _PER_STEP
    return steps / tile.unroll * step + _PER_REDUCTION


def _epilogue(nest: _Profile, tile: RegisterTile, rows: int, width: int) -> float:
    count, vectors = min(width, tile.lanes), -(-width // tile.lanes)
    cycles = nest.work * _PER_OPERATION + sum(x.cost(tile.lane_axis, count) * times for x, times in nest.others)
    for strides, times in nest.targets:
        if strides[tile.lane_axis] in (0, 1):
            cycles += times * (1 if count == tile.lanes else _PER_PARTIAL_STORE)
        elif strides[tile.row_axis] == 1 and rows > 1 and not tile.on_amx:
            cycles += times * (rows if strides[tile.lane_axis] == rows else count * (_PER_TRANSPOSED_LANE + 1 / rows))
        else:
            cycles += times * count * _PER_SCATTERED_LANE
    return rows * vectors * cycles
