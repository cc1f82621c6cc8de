"""The code of tiled nests: the loops over tasks and tiles."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise
from operator import mul
from typing import Any

from aidge_onnx.backends.cpu.loops import amx
from aidge_onnx.backends.cpu.loops.cursor import Cursor, Stream, stream_of
from aidge_onnx.backends.cpu.loops.emit_tile import Prefetcher, emit_tile, open_vectors
from aidge_onnx.backends.cpu.loops.expressions import Load
from aidge_onnx.backends.cpu.loops.nest import typical
from aidge_onnx.backends.cpu.loops.tasks import Recurrence, TiledNest, reused_operand
from aidge_onnx.backends.cpu.native.code import Code, Reg
from aidge_onnx.backends.cpu.native.maths import at_most
from aidge_onnx.backends.cpu.native.runner import FAILED
from aidge_onnx.backends.cpu.native.target import LINE_BYTES, Target
from aidge_onnx.core.dtypes import INT64
from aidge_onnx.core.sizes import Term, alike, is_fixed, terms_of

_MOST_PREFETCHES, _MOST_AMX_PREFETCHES = 4, 32


def arguments(tiled_nests: Sequence[TiledNest]) -> dict[Stream, Load]:
    """A kernel takes one address for all the loads that move alike: that of the first. So more kernels are equal."""
    first: dict[Stream, Load] = {}
    for tiled in tiled_nests:
        for load in (*tiled.nest.targets, *tiled.nest.loads):
            first.setdefault(stream_of(load), load)
    return first


def parameters(tiled_nests: Sequence[TiledNest], recurrence: Recurrence | None) -> list[Term]:
    """The terms that a kernel takes after its addresses. It works out all its sizes from them."""
    turns = recurrence.turns if recurrence else None
    return terms_of([turns, *(number for tiled in tiled_nests for number in tiled.nest.numbers)])


def kernel_text(tiled_nests: Sequence[TiledNest], recurrence: Recurrence | None, target: Target) -> str:
    """A kernel for a range of the tasks of one nest, of the bands of several, or of the strands of a recurrence.

    Each argument is the index of a cell and an offset, whose sum with that cell is an address or a term.
    """
    code, firsts = Code(target), arguments(tiled_nests)

    def argument(position: int) -> tuple[str, Reg]:
        cell, offset = (code.reg(f"load i64, ptr {code.advance('%arguments', 2 * position + i, 8)}") for i in (0, 1))
        return code.advance("%cells", cell, 8), offset

    with code.at_entry():
        pairs = zip(firsts, map(argument, range(len(firsts))), strict=True)
        pointers = {
            stream: code.advance(code.named(f"load ptr, ptr {cell}"), offset) for stream, (cell, offset) in pairs
        }
        for position, term in enumerate(parameters(tiled_nests, recurrence), len(firsts)):
            code.terms[term.number] = code.reg(f"load i64, ptr {argument(position)[0]}")
    cursor = Cursor(code, firsts, pointers)
    first, end, thread = (Reg(code, name, INT64) for name in ("%first", "%end", "%thread"))
    if recurrence:
        _emit_strands(cursor, tiled_nests, recurrence, first, end)
    elif len(tiled_nests) > 1:
        _emit_bands(cursor, tiled_nests, first, end, thread)
    else:
        _emit_tasks(cursor, tiled_nests[0], first, end)
    amx.release(code)
    with code.when(code.failed.get()):
        code.do(f"store atomic i64 1, ptr {code.advance('%cells', FAILED, 8)} monotonic, align 8")
    code.do("ret void")
    return code.function("void @entry(ptr %arguments, ptr %cells, i64 %first, i64 %end, i64 %thread)")


def _emit_tasks(cursor: Cursor, tiled: TiledNest, first: Reg | int, end: Reg | int) -> None:
    tile = tiled.tile
    for task in cursor.code.loop(first, end):
        starts = _starts(tiled, task)
        prefetcher = _prefetcher(cursor, tiled, task)
        plane = cursor.moved({axis: i for axis, i in starts.items() if axis not in (tile.row_axis, tile.lane_axis)})
        for top, rows, _ in _tiles(cursor.code, tiled, tile.row_axis, starts):
            strip = plane.moved({tile.row_axis: top})
            for left, width, mask in _tiles(cursor.code, tiled, tile.lane_axis, starts):
                emit_tile(strip.moved({tile.lane_axis: left}), tiled.nest, tile, rows, width, mask, prefetcher)


def _emit_strands(
    cursor: Cursor, tiled_nests: Sequence[TiledNest], recurrence: Recurrence, first: Reg, end: Reg
) -> None:
    code = cursor.code
    for strand, (start, stop) in enumerate(pairwise([0, *accumulate(recurrence.strands)])):
        with code.when((first <= strand) & (end > strand)):
            for turn in code.loop(0, recurrence.turns):
                for tiled in tiled_nests[start:stop]:
                    _emit_tasks(cursor.at_turn(turn, tiled.nest), tiled, 0, _task_count(code, tiled))


def _emit_bands(cursor: Cursor, tiled_nests: Sequence[TiledNest], first: Reg, end: Reg, thread: Reg) -> None:
    """A load that advances is of the thread's own band, which begins at the task's first row."""
    code = cursor.code
    cursors = [cursor.at_turn(thread, tiled.nest) for tiled in tiled_nests]
    for task in code.loop(first, end):
        starts = _starts(tiled_nests[0], task)
        axis = max(starts)
        for tiled, own in zip(tiled_nests, cursors, strict=True):
            pointers = {
                stream: code.advance(pointer, starts[axis], -stream.strides[axis] * stream.itemsize)
                for stream, pointer in own.pointers.items()
                if not alike(stream.advance, 0)
            }
            _emit_band(replace(own, pointers={**own.pointers, **pointers}), tiled, starts)


def _emit_band(cursor: Cursor, tiled: TiledNest, starts: Mapping[int, Reg | int]) -> None:
    """The operand that the rows of a product share stays in the first cache while they pass by."""
    nest, tile = tiled.nest, tiled.tile
    last = [tile.lane_axis, tile.row_axis] if reused_operand(nest, tile) else [tile.row_axis, tile.lane_axis]

    def emit(cursor: Cursor, axes: Sequence[int], sizes: dict[int, int], mask: Reg | None) -> None:
        if not axes:
            emit_tile(cursor, nest, tile, sizes[tile.row_axis], sizes[tile.lane_axis], mask, None)
            return
        for start, size, own_mask in _tiles(cursor.code, tiled, axes[0], starts):
            emit(cursor.moved({axes[0]: start}), axes[1:], sizes | {axes[0]: size}, mask or own_mask)

    emit(cursor, [axis for axis in range(len(nest.shape)) if axis not in last] + last, {}, None)


def _rounded_up(code: Code, dividend: Any, divisor: Any) -> Any:
    """The quotient of ints, sizes or registers."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return -(-dividend // divisor)
    return (code.number(dividend) + divisor - 1).binary("udiv", divisor)


def _count(code: Code, tiled: TiledNest, axis: int) -> Any:
    return _rounded_up(code, tiled.nest.shape[axis], tiled.chunks[axis])


def _task_count(code: Code, tiled: TiledNest) -> Any:
    return reduce(mul, (_count(code, tiled, axis) for axis in tiled.chunks), 1)


def _starts(tiled: TiledNest, task: Reg | int) -> dict[int, Reg | int]:
    starts: dict[int, Reg | int] = dict.fromkeys(reversed(tiled.chunks), 0)
    for axis in starts:
        if isinstance(task, Reg) and (count := _count(task.code, tiled, axis)) != 1:
            starts[axis] = task.binary("urem", count) * tiled.chunks[axis]
            task = task.binary("udiv", count)
    return starts


def _tiles(
    code: Code, tiled: TiledNest, axis: int, starts: Mapping[int, Reg | int]
) -> Iterator[tuple[Reg | int, Any, Reg | None]]:
    """The start, size and mask of each tile of a task, along one axis. The number of AMX's rows is a register."""
    size, tile, start, chunk = tiled.nest.shape[axis], tiled.tile, starts.get(axis, 0), tiled.chunks.get(axis, 0)
    step = {tile.row_axis: tile.rows, tile.lane_axis: tile.width}.get(axis, 1)
    if chunk == step == 1:
        return iter([(start, 1, None)])
    on_amx = tile.on_amx and axis == tile.row_axis
    if is_fixed(size) and (isinstance(start, int) or chunk % step == 0) and not on_amx:
        return ((index, length, None) for index, length in _fixed_tiles(code, tiled, axis, start, step))
    first = code.number(start)
    end = at_most(first + chunk, size) if chunk else code.constant(size)
    if on_amx:
        return ((index, at_most(end - index, step), None) for index in code.loop(first, end, step))
    if is_fixed(size):
        return _uneven_tiles(first, end, step, {chunk % step, size % chunk % step} - {0})
    if axis == tile.lane_axis and not tile.horizontal:
        return open_vectors(first, end, step, tile.lanes)
    return _halving_tiles(first, end, step)


def _uneven_tiles(start: Reg, end: Reg, step: int, rests: set[int]) -> Iterator[tuple[Reg | int, int, None]]:
    """A loop over the whole ones, then whichever of the rests is left."""
    code, rest = start.code, (end - start).binary("urem", step)
    for index in code.loop_if_any(start, end - rest, step):
        yield index, step, None
    for size in sorted(rests):
        with code.when(rest.equals(size)):
            yield end - size, size, None


def _halving_tiles(start: Reg, end: Reg, step: int) -> Iterator[tuple[Reg | int, int, None]]:
    """A loop over the whole ones, then one for each bit of the rest."""
    code, rest = start.code, (end - start).binary("urem", step)
    for index in code.loop_if_any(start, end - rest, step):
        yield index, step, None
    for bit in reversed(range((step - 1).bit_length())):
        with code.when((rest & 1 << bit) > 0):
            yield end - (rest & (2 << bit) - 1), 1 << bit, None


def _fixed_tiles(
    code: Code, tiled: TiledNest, axis: int, start: Reg | int, step: int
) -> Iterator[tuple[Reg | int, int]]:
    """A loop over the whole ones, then the axis's last if it is here."""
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
    if weights is None or isinstance(task, int) or not is_fixed(*nest.reduced):
        return None
    code = cursor.code
    panel = math.prod(nest.reduced) * tile.vectors * tile.lanes * weights.dtype.itemsize
    panels = -(-nest.shape[tile.lane_axis] // tile.width)
    total = panel * panels * math.prod(nest.extent(weights)[: len(nest.shape)]) // nest.shape[tile.lane_axis]

    def steps(shape: Sequence[int]) -> Any:
        planes = math.prod(size for axis, size in enumerate(shape) if axis not in (tile.row_axis, tile.lane_axis))
        per_band = planes * panels * (math.prod(nest.reduced) // tile.unroll)
        bands = _rounded_up(code, shape[tile.row_axis], tile.rows)
        return bands * per_band if is_fixed(per_band) else code.constant(per_band) * bands

    lines = -(-total // (LINE_BYTES * steps(list(map(typical, nest.shape)))))
    most = _MOST_AMX_PREFETCHES if tile.on_amx else _MOST_PREFETCHES
    if lines > (most if tile.rows > 1 else 1):  # so little is reused that the processor's own prefetching keeps up
        return None
    if not is_fixed(*nest.shape):  # a call may have fewer rows than the typical one, and so need its weights sooner
        lines = min(lines + 1, most)
    with code.at_entry():
        tasks = _task_count(code, tiled)
        share, pace = _rounded_up(code, total, tasks), _rounded_up(code, total, steps(nest.shape) * lines)
    ahead = task * share + panel * (tiled.chunks[tile.lane_axis] // tile.width)
    return Prefetcher(code, code.advance(cursor.pointers[stream_of(weights)], ahead), pace, lines)
