"""Where a nest's loops have got to, and the values of expressions near there."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from aidge_onnx.backends.cpu.loops.expressions import COUNTING, Apply, Expr, Load, loads
from aidge_onnx.backends.cpu.loops.nest import Nest
from aidge_onnx.backends.cpu.native import access
from aidge_onnx.backends.cpu.native.code import Code, Reg, where
from aidge_onnx.core.sizes import constant_part


class Stream(NamedTuple):
    source: Hashable
    strides: tuple[int, ...]
    advance: int
    itemsize: int


def stream_of(load: Load) -> Stream:
    return Stream(load.source, load.strides, load.advance, load.dtype.itemsize)


class Cell(NamedTuple):
    """`length` positions in a vector of `lanes`: along `axis` from `start`, and displaced by `shifts` along others."""

    axis: int
    start: int
    length: int
    lanes: int
    shifts: tuple[tuple[int, int], ...] = ()
    mask: Reg | None = None
    """The lanes that count, at the end of an axis whose size changes."""

    def stride(self, load: Load) -> int:
        return 1 if load.in_panels else load.strides[self.axis]

    def offset(self, load: Load) -> int:
        return self.start * self.stride(load) + sum(load.strides[axis] * shift for axis, shift in self.shifts)


@dataclass
class Cursor:
    code: Code
    firsts: Mapping[Stream, Load]
    pointers: Mapping[Stream, str]
    known: dict[Hashable, Reg] = field(default_factory=dict)

    def moved(self, indices: Mapping[int, Reg | int]) -> Cursor:
        pointers = dict(self.pointers)
        for stream in pointers:
            for axis, index in indices.items():
                pointers[stream] = self.code.advance(pointers[stream], index, stream.strides[axis] * stream.itemsize)
        return Cursor(self.code, self.firsts, pointers)

    def at_turn(self, turn: Reg | int, nest: Nest) -> Cursor:
        streams = dict.fromkeys(map(stream_of, (*nest.targets, *nest.loads)))
        pointers = {s: self.code.advance(self.pointers[s], turn, s.advance * s.itemsize) for s in streams}
        return Cursor(self.code, self.firsts, pointers)

    def address(self, load: Load, offset: int) -> str:
        stream = stream_of(load)
        distance = load.offset - constant_part(self.firsts[stream].offset) + offset
        return self.code.advance(self.pointers[stream], distance, stream.itemsize)

    def value(self, expr: Expr, *cells: Cell) -> Reg:
        """The cells joined in one vector. LLVM splits it again, and so interleaves their chains of arithmetic."""
        if not isinstance(expr, Apply) and len(cells) > 1:
            return access.join([self.value(expr, cell) for cell in cells])
        key, cell = (expr, *cells), cells[0]
        if isinstance(expr, Load) and expr.shift is None:  # other cells may hold the same elements
            key = expr, Cell(0, cell.offset(expr), 1, cell.lanes)
            if cell.stride(expr):
                key = expr, Cell(0, cell.offset(expr), cell.length, cell.lanes, mask=cell.mask)
        if key not in self.known:
            if isinstance(expr, Apply):
                self.known[key] = expr.function(*(self.value(operand, *cells) for operand in expr.operands))
                assert self.known[key].dtype == expr.dtype
            else:
                assert isinstance(expr, Load)
                self.known[key] = self._load(expr, cell)
        return self.known[key]

    def _load(self, load: Load, cell: Cell) -> Reg:
        code, pointer, stride = self.code, self.address(load, cell.offset(load)), cell.stride(load)
        if load.source is COUNTING:
            return _counted(code.reg(f"ptrtoint ptr {pointer} to i64") >> 3, stride, cell)
        if load.shift and any(inner.strides[cell.axis] for inner in loads([load.shift])):
            shifts = self.value(load.shift, cell)
            if cell.mask:
                return access.load_some(pointer, load.dtype, stride, cell.mask, shifts)
            pointers = [
                code.advance(pointer, shifts.lane(i) + i * stride, load.dtype.itemsize) for i in range(cell.length)
            ]
            return access.gather(code, pointers, load.dtype, cell.lanes)
        if load.shift:
            shift = self.value(load.shift, cell._replace(start=0, length=1, lanes=1, mask=None))
            pointer = code.advance(pointer, shift.lane(0), load.dtype.itemsize)
        if cell.mask:
            return access.load_some(pointer, load.dtype, stride, cell.mask)
        return access.load(code, pointer, load.dtype, stride, cell.lanes if load.in_panels else cell.length, cell.lanes)


def _counted(first: Reg, stride: int, cell: Cell) -> Reg:
    steps = access.steps(first.code, stride, cell.lanes).shuffle([min(i, cell.length - 1) for i in range(cell.lanes)])
    return first.spread(cell.lanes) + (where(cell.mask, steps, 0) if cell.mask else steps)
