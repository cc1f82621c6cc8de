"""The code of tiled nests: the loops over tasks and tiles."""

import math
from collections.abc import Iterator, Sequence

from aidge_onnx.backends.cpu.loops.cursor import Cursor, Stream, stream_of
from aidge_onnx.backends.cpu.loops.emit_tile import Prefetcher, emit_tile
from aidge_onnx.backends.cpu.loops.expressions import Load
from aidge_onnx.backends.cpu.loops.tasks import TiledNest
from aidge_onnx.backends.cpu.native.code import Code, Reg
from aidge_onnx.backends.cpu.native.maths import at_most
from aidge_onnx.backends.cpu.native.runner import FAILED
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.core.dtypes import INT64


def arguments(tiled_nests: Sequence[TiledNest]) -> dict[Stream, Load]:
    """A kernel takes one address for all the loads that move alike: that of the first. So more kernels are equal."""
    first: dict[Stream, Load] = {}
    for tiled in tiled_nests:
        for load in (*tiled.nest.targets, *tiled.nest.loads):
            first.setdefault(stream_of(load), load)
    return first


def kernel_text(tiled_nests: Sequence[TiledNest], turns: int | None, target: Target) -> str:
    """A kernel for a range of the tasks of one nest, or for all `turns` of a recurrence of several.

    Each argument is the index of a cell and an offset, whose sum with that cell is an address.
    """
    code, firsts, pointers = Code(target), arguments(tiled_nests), {}
    for position, stream in enumerate(firsts):
        cell, offset = (code.reg(f"load i64, ptr {code.advance('%arguments', 2 * position + i, 8)}") for i in (0, 1))
        pointers[stream] = code.advance(code.named(f"load ptr, ptr {code.advance('%cells', cell, 8)}"), offset)
    cursor = Cursor(code, firsts, pointers)
    if turns is None:
        _emit_tasks(cursor, tiled_nests[0], Reg(code, "%first", INT64), Reg(code, "%end", INT64))
    else:
        for turn in code.loop(0, turns):
            for tiled in tiled_nests:
                _emit_tasks(cursor.at_turn(turn, tiled.nest), tiled, 0, tiled.tasks)
    with code.when(code.failed.get()):
        code.do(f"store atomic i64 1, ptr {code.advance('%cells', FAILED, 8)} monotonic, align 8")
    code.do("ret void")
    return code.function("void @entry(ptr %arguments, ptr %cells, i64 %first, i64 %end)")


def _emit_tasks(cursor: Cursor, tiled: TiledNest, first: Reg | int, end: Reg | int) -> None:
    code, tile = cursor.code, tiled.tile
    for task in code.loop(first, end):
        starts = _starts(tiled, task)
        prefetcher = _prefetcher(cursor, tiled, task)
        plane = cursor.moved({axis: i for axis, i in starts.items() if axis not in (tile.row_axis, tile.lane_axis)})
        for top, rows in _tiles(code, tiled, tile.row_axis, starts[tile.row_axis], tile.rows):
            band = plane.moved({tile.row_axis: top})
            for left, width in _tiles(code, tiled, tile.lane_axis, starts[tile.lane_axis], tile.width):
                emit_tile(band.moved({tile.lane_axis: left}), tiled.nest, tile, rows, width, prefetcher)


def _starts(tiled: TiledNest, task: Reg | int) -> dict[int, Reg | int]:
    starts: dict[int, Reg | int] = {}
    for axis, chunk in reversed(tiled.chunks.items()):
        if isinstance(task, int) or tiled.count(axis) == 1:
            starts[axis] = 0
        else:
            starts[axis] = task.binary("urem", tiled.count(axis)) * chunk
            task = task.binary("udiv", tiled.count(axis))
    return starts


def _tiles(code: Code, tiled: TiledNest, axis: int, start: Reg | int, step: int) -> Iterator[tuple[Reg | int, int]]:
    """The start and size of each tile of a chunk: a loop over the whole ones, then the axis's last if it is here."""
    size = tiled.nest.shape[axis]
    if isinstance(start, int):
        yield from code.cuts(size, step)
        return
    whole, end = size - size % step, start + tiled.chunks[axis]
    with code.when(start < whole):
        if tiled.chunks[axis] == step:
            yield start, step
        else:
            yield from ((index, step) for index in code.loop(start, at_most(end, whole), step))
    if size % step:
        with code.when(end >= size):
            yield whole, size % step


def _prefetcher(cursor: Cursor, tiled: TiledNest, task: Reg | int) -> Prefetcher | None:
    """The next block of weights is fetched at the even pace that ends when this block is done."""
    nest, tile, weights = tiled.nest, tiled.tile, tiled.streamed
    if weights is None or isinstance(task, int):
        return None
    panel = math.prod(nest.reduced) * tile.vectors * tile.lanes * weights.dtype.itemsize
    panels = -(-nest.shape[tile.lane_axis] // tile.width)
    total = panel * panels * math.prod(nest.extent(weights)[: len(nest.shape)]) // nest.shape[tile.lane_axis]
    planes = math.prod(nest.shape) // (nest.shape[tile.row_axis] * nest.shape[tile.lane_axis])
    steps = planes * panels * -(-nest.shape[tile.row_axis] // tile.rows) * math.prod(nest.reduced) // tile.unroll
    if total > 64 * steps:  # so little is reused that the processor's own prefetching keeps up
        return None
    ahead = task * -(-total // tiled.tasks) + panel * (tiled.chunks[tile.lane_axis] // tile.width)
    return Prefetcher(cursor.code, cursor.code.advance(cursor.pointers[stream_of(weights)], ahead), -(-total // steps))
