"""Cutting a nest into tasks, in an order that keeps its operands in the caches.

The tasks do not depend on the number of threads, so neither do the results.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from aidge_onnx.backends.cpu.loops.expressions import Load, loads
from aidge_onnx.backends.cpu.loops.nest import Nest, packed, simplified, typical
from aidge_onnx.backends.cpu.loops.tile_cost import RegisterTile, best_tile
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.core.sizes import is_fixed

_TASK_CYCLES = 1500
_L1_BYTES = 1 << 15


@dataclass(frozen=True)
class TiledNest:
    """A nest with its tile, cut into tasks."""

    nest: Nest
    tile: RegisterTile
    cycles: float
    """Of one task."""
    tasks: int
    chunks: dict[int, int]
    """How many positions a task covers along each axis. The tasks run through the axes in this order.

    A task covers the whole of an axis that is not listed.
    """
    streamed: Load | None
    """Weights that are read from end to end and may have to come from main memory, so are fetched ahead."""


class Bands(NamedTuple):
    """How nests are cut whose first axes are `shared`: a task is `height` rows along the last of those, in them all."""

    shared: int
    height: int

    @property
    def axis(self) -> int:
        return self.shared - 1


class Recurrence(NamedTuple):
    """Nests that run again and again. They fall into strands that write nothing in common, and each is a task."""

    turns: int
    strands: tuple[int, ...]
    """How many nests each has."""


def cut_into_bands(nest: Nest, bands: Bands, target: Target) -> TiledNest:
    nest = simplified(nest, bands.shared)
    *planes, rows = nest.shape[: bands.shared]
    height = min(rows, bands.height) if is_fixed(rows) else bands.height
    tile, cycles = best_tile(replace(nest, shape=(*(1 for _ in planes), height, *nest.shape[bands.shared :])), target)
    if not tile.horizontal and tile.lane_axis >= bands.shared:
        nest = packed(nest, tile.lane_axis, tile.vectors * tile.lanes)
    chunks = dict(enumerate([*(1 for _ in planes), bands.height]))
    cycles *= min(typical(rows) / height, 1)
    return TiledNest(nest, tile, cycles, math.prod(planes) * -(-rows // bands.height), chunks, None)


def cut_into_tasks(nest: Nest, target: Target) -> TiledNest:
    nest = simplified(nest)
    tile, cycles = best_tile(nest, target)
    if not tile.horizontal:
        nest = packed(nest, tile.lane_axis, tile.vectors * tile.lanes)
    lane, row, shape = tile.lane_axis, tile.row_axis, [*map(typical, nest.shape)]
    tiles = max(1, round(_TASK_CYCLES * math.prod(shape) / (cycles * tile.rows * tile.width)))
    panels = -(-shape[lane] // tile.width)
    order, across, streamed = [*(i for i in range(len(nest.shape)) if i not in (row, lane)), row, lane], tiles, None
    if reused := reused_operand(nest, tile):
        across = _panels_per_block(nest, tile, reused, target)
        if across < panels:
            order.sort(key=lambda axis: (not reused.strides[axis], axis == lane))
        elif shape[row] < 16 * tile.rows and math.prod(shape) == shape[row] * shape[lane]:
            across = tiles  # there are too few rows to share among threads
        if reused.in_panels and math.prod(map(typical, nest.extent(reused))) * reused.dtype.itemsize > 2 * _L1_BYTES:
            streamed = reused
            order.sort(key=lambda axis: not reused.strides[axis] or axis == lane)
    elif not nest.reduce and tile.rows > 1:  # it transposes, and a few long runs are quicker to write than many short
        across = max(1, tiles * tile.rows // shape[row])
    across = min(across, panels)
    chunks = {row: max(1, tiles // across) * tile.rows, lane: across * tile.width}
    chunks = {axis: chunks.get(axis, 1) for axis in order}

    def tasks(sizes: Sequence[int]) -> int:
        return math.prod(-(-sizes[axis] // chunk) for axis, chunk in chunks.items())

    return TiledNest(nest, tile, cycles / tasks(shape), tasks(nest.shape), chunks, streamed)


def reused_operand(nest: Nest, tile: RegisterTile) -> Load | None:
    """The operand of the reduction that every row reads again."""
    terms = loads(nest.reduce.operands) if nest.reduce else []
    return next((x for x in terms if x.strides[tile.lane_axis] and not x.strides[tile.row_axis]), None)


def _panels_per_block(nest: Nest, tile: RegisterTile, reused: Load, target: Target) -> int:
    """One, if all else can stay in the second cache meanwhile; otherwise as many as can stay there themselves."""
    shape, reduced = [*map(typical, nest.shape)], [*map(typical, nest.reduced)]
    panel = math.prod(reduced) * tile.width * reused.dtype.itemsize
    rows = math.prod(size for size, stride in zip(shape, reused.strides, strict=False) if not stride)
    rest = rows * reduced[-1] * reused.dtype.itemsize
    whole = panel * shape[tile.lane_axis] // tile.width
    return 1 if rest <= target.l2_bytes // 2 and whole > 2 * _L1_BYTES else max(1, target.l2_bytes // 4 // panel)
