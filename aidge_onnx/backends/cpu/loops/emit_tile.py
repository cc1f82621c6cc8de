"""The code of one tile: its reduction, held in registers, then its epilogue and its stores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce as fold
from itertools import product

from aidge_onnx.backends.cpu.loops import amx
from aidge_onnx.backends.cpu.loops.chains import Chains, Sizes
from aidge_onnx.backends.cpu.loops.cursor import Cell, Cursor
from aidge_onnx.backends.cpu.loops.expressions import Load, Reduce, loads
from aidge_onnx.backends.cpu.loops.nest import Nest
from aidge_onnx.backends.cpu.loops.tile_cost import RegisterTile
from aidge_onnx.backends.cpu.native import access
from aidge_onnx.backends.cpu.native.code import Code, Reg, Variable, where
from aidge_onnx.backends.cpu.native.peaks import raise_peaks
from aidge_onnx.core.dtypes import BOOL
from aidge_onnx.core.sizes import alike, is_fixed

_BYTES_AHEAD = 2048
_LONG_CHAIN = 24
_INTERLEAVED = 4
"""How many vectors go through an epilogue together, if it has more statements than the processor can overlap."""


class Prefetcher:
    """Each step asks for `lines` addresses, `pace` bytes apart."""

    def __init__(self, code: Code, pointer: str, pace: Reg | int, lines: int) -> None:
        self.code, self.pace, self.lines = code, pace, lines
        self.address = Variable(code.reg(f"ptrtoint ptr {pointer} to i64"))

    def step(self) -> None:
        for _ in range(self.lines):
            _prefetch(self.code, self.code.named(f"inttoptr {self.address.get()} to ptr"), 2)
            self.address.set(self.address.get() + self.pace)


def _prefetch(code: Code, pointer: str, nearness: int) -> None:
    """A hint: it reads nothing, and cannot fault. A nearness of 3 is the first cache, and 2 the second."""
    code.declare("void @llvm.prefetch.p0(ptr, i32, i32, i32)")
    code.do(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 {nearness}, i32 1)")


def emit_tile(
    cursor: Cursor,
    nest: Nest,
    tile: RegisterTile,
    rows: Reg | int,
    width: int,
    mask: Reg | None,
    prefetcher: Prefetcher | None,
) -> None:
    """With a mask, the tile is one vector wide."""
    height = 1 if tile.on_amx else rows
    assert isinstance(height, int)
    cells = [
        Cell(tile.lane_axis, start, min(tile.lanes, width - start), tile.lanes, ((tile.row_axis, row),), mask)
        for row in range(height)
        for start in range(0, width, tile.lanes)
    ]
    if tile.on_amx:
        for row in _amx_rows(cursor, nest, tile, cursor.code.number(rows), cells, prefetcher):
            _epilogue(row, nest, tile, cells)
        return
    if nest.reduce and tile.horizontal:
        cursor.known[nest.reduce, cells[0]] = _reduce_across(cursor, nest, nest.reduce, tile, width)
    elif nest.reduce:
        totals = _reduce_down(cursor, nest, nest.reduce, tile, cells, prefetcher)
        cursor.known |= {(nest.reduce, cell): total for cell, total in zip(cells, totals, strict=True)}
    _epilogue(cursor, nest, tile, cells)


def _epilogue(cursor: Cursor, nest: Nest, tile: RegisterTile, cells: list[Cell]) -> None:
    groups = [[cell] for cell in cells] if cells[0].mask else _groups(cursor, nest, tile, cells)
    for group in groups:
        for target, expr in nest.stores:
            _store(cursor, target, cursor.value(expr, *group), group)
    if nest.has_peaks:
        vectors = [x for group in groups for x in _counting(cursor.value(nest.exprs[-1], *group), group)]
        raise_peaks(cursor.address(nest.targets[-1], 0), vectors)


def _groups(cursor: Cursor, nest: Nest, tile: RegisterTile, cells: list[Cell]) -> list[list[Cell]]:
    """The cells that go through the epilogue together."""
    together = len(cells)  # a transposing store needs them all
    if nest.targets[0].strides[tile.lane_axis] == 1 and together > 1:
        trial = replace(cursor, known=dict(cursor.known))
        is_long = cursor.code.length_of(lambda: trial.value(nest.exprs[0], cells[0])) > _LONG_CHAIN
        together = _INTERLEAVED if is_long else 1
    return [cells[start : start + together] for start in range(0, len(cells), together)]


def _store(cursor: Cursor, target: Load, joined: Reg, group: list[Cell]) -> None:
    if (first := group[0]).mask:
        access.store_some(cursor.address(target, first.offset(target)), joined, first.stride(target), first.mask)
        return
    lanes = {
        cell.offset(target) + lane * cell.stride(target): position * cell.lanes + lane
        for position, cell in enumerate(group)
        for lane in range(cell.length)
    }
    access.store(cursor.code, cursor.address(target, 0), joined, lanes)


def _counting(joined: Reg, group: list[Cell]) -> Iterator[Reg]:
    """The vector of each cell, without what its spare lanes hold."""
    for position, cell in enumerate(group):
        own = joined.shuffle([position * cell.lanes + min(lane, cell.length - 1) for lane in range(cell.lanes)])
        yield where(cell.mask, own, 0) if cell.mask else own


def _loops(cursor: Cursor, sizes: Sizes, step: int = 1) -> Iterator[Cursor]:
    """`step` is that of the innermost."""
    if not sizes:
        yield cursor.moved({})
        return
    (axis, size), *inner = sizes.items()
    for index in cursor.code.loop(0, size, 1 if inner else step):
        yield from _loops(cursor.moved({axis: index}), dict(inner), step)


def _accumulated(cursor: Cursor, reduce: Reduce, cell: Cell, total: Reg) -> Reg:
    terms = [cursor.value(operand, cell) for operand in reduce.operands]
    return reduce.reducer.multiply_add(*terms, total) if len(terms) == 2 else reduce.reducer.combine(total, terms[0])


def _empty(code: Code, reduce: Reduce, lanes: int) -> Variable:
    return Variable(code.constant(reduce.reducer.identity(reduce.dtype), reduce.dtype, lanes))


def _reduce_down(
    cursor: Cursor, nest: Nest, reduce: Reduce, tile: RegisterTile, cells: Sequence[Cell], prefetcher: Prefetcher | None
) -> list[Reg]:
    """Each lane is a reduction of its own."""
    # The operand of which the tile has fewer stays in registers while the other passes by.
    ordered = sorted(cells, key=lambda cell: cell.start) if tile.vectors > tile.rows else cells
    last = len(nest.sizes) - 1

    def chain(start: Cursor, sizes: Sizes) -> list[Reg]:
        totals = {cell: _empty(cursor.code, reduce, tile.lanes) for cell in cells}
        for inner in _loops(start, sizes, tile.unroll):
            if reduce.reducer.unpacked:  # such weights come in several streams
                for load in (load for load in nest.loads if load.in_panels and load.strides[len(nest.shape)]):
                    _prefetch(cursor.code, inner.address(load, _BYTES_AHEAD // load.dtype.itemsize), 3)
            elif prefetcher:
                prefetcher.step()
            for cell in ordered:
                total = totals[cell].get()
                for step in range(tile.unroll):
                    total = _accumulated(inner, reduce, cell._replace(shifts=(*cell.shifts, (last, step))), total)
                totals[cell].set(total)
        return [total.get() for total in totals.values()]

    return Chains(chain, reduce, len(cells), tile.lanes, nest.levels).totals(cursor, _reduced_sizes(cursor, nest))


def _amx_rows(
    cursor: Cursor, nest: Nest, tile: RegisterTile, rows: Reg, cells: Sequence[Cell], prefetcher: Prefetcher | None
) -> Iterator[Cursor]:
    """A loop over the rows of the tile, whose cursor knows the sums of the `cells`."""
    code, last = cursor.code, len(nest.sizes) - 1

    def steps() -> Iterator[Cursor]:
        for outer in _loops(cursor, _reduced_sizes(cursor, nest) | {last: 1}):
            for start in code.loop(0, nest.sizes[last], tile.unroll):
                yield outer.moved({last: start})
                if prefetcher:
                    prefetcher.step()

    sums = amx.sums_in_memory(code, nest, tile, rows, len(cells), steps())
    for load, cell in product(loads(nest.exprs, into_reduce=False), cells):
        if not load.shift and alike(load.strides[tile.row_axis], 0):
            cursor.value(load, cell)  # once for all rows
    for index in code.loop(0, rows):
        row = cursor.moved({tile.row_axis: index})
        row.known = cursor.known | {(nest.reduce, x): amx.row_of(code, sums, index, i) for i, x in enumerate(cells)}
        yield row


def _reduce_across(cursor: Cursor, nest: Nest, reduce: Reduce, tile: RegisterTile, width: int) -> Reg:
    """The lanes run along the innermost reduced axis, and are folded into one at the end."""
    code, last, combine = cursor.code, len(nest.sizes) - 1, reduce.reducer.combine
    lanes = code.target.vector_bytes // reduce.dtype.itemsize
    stride = lanes * tile.horizontal

    def chain(first: Cursor, sizes: Sizes) -> list[Reg]:
        totals = [[_empty(code, reduce, lanes) for _ in range(tile.horizontal)] for _ in range(width)]
        for outer in _loops(first, sizes | {last: 1}):
            for index, size, mask in _pieces(code, sizes[last], stride, lanes):
                inner = outer.moved({last: index})
                for start in range(0, size, lanes):
                    count = min(lanes, size - start)
                    inside = mask or code.vector([i < count for i in range(lanes)], BOOL)
                    for position, own in enumerate(totals):
                        cell = Cell(last, start, count, lanes, ((tile.lane_axis, position),), mask)
                        before = own[start // lanes].get()
                        own[start // lanes].set(where(inside, _accumulated(inner, reduce, cell, before), before))
        return [fold(combine, (variable.get() for variable in own)) for own in totals]

    results = []
    for total in Chains(chain, reduce, width, lanes, nest.levels, stride).totals(cursor, _reduced_sizes(cursor, nest)):
        while (half := total.lanes // 2) >= 1:
            total = combine(total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
        results.append(total)
    return access.join(results).shuffle([min(lane, width - 1) for lane in range(tile.lanes)])


def _pieces(code: Code, size: Reg | int, step: int, lanes: int) -> Iterator[tuple[Reg | int, int, Reg | None]]:
    if isinstance(size, int):
        return ((start, length, None) for start, length in code.cuts(size, step))
    return open_vectors(code.constant(0), size, step, lanes)


def open_vectors(start: Reg, end: Reg, step: int, lanes: int) -> Iterator[tuple[Reg | int, int, Reg | None]]:
    """The start, size and mask of each piece of a range that changes: whole steps, and then single vectors."""
    code, whole = start.code, end - (end - start).binary("urem", step)
    for index in code.loop_if_any(start, whole, step):
        yield index, step, None
    for index in code.loop_if_any(whole, end, lanes):
        yield index, lanes, access.first_lanes(end - index, lanes)


def _reduced_sizes(cursor: Cursor, nest: Nest) -> Sizes:
    sizes = (size if is_fixed(size) else cursor.code.constant(size) for size in nest.reduced)
    return dict(enumerate(sizes, len(nest.shape)))
