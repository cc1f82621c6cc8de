"""Products of bytes on Intel's AMX. One instruction multiplies up to 16 rows of 16 words by 16 columns."""

from __future__ import annotations

from collections.abc import Iterable

from aidge_onnx.backends.cpu.loops.cursor import Cursor
from aidge_onnx.backends.cpu.loops.expressions import Load
from aidge_onnx.backends.cpu.loops.nest import Nest
from aidge_onnx.backends.cpu.loops.tile_cost import AMX_SIDE, AMX_VECTORS, RegisterTile
from aidge_onnx.backends.cpu.native import access
from aidge_onnx.backends.cpu.native.code import Code, Reg, Variable
from aidge_onnx.core.dtypes import INT16, INT32, UINT8

_WORD = INT32.itemsize
_ROW_BYTES = AMX_SIDE * _WORD
# Of the eight registers, the first hold the sums.
_LEFT, _RIGHTS = AMX_VECTORS, range(AMX_VECTORS + 1, 8)


def sums_in_memory(code: Code, nest: Nest, tile: RegisterTile, rows: Reg, vectors: int, steps: Iterable[Cursor]) -> str:
    """The address of a tile's sums. Each of the `steps` stands at the next `tile.unroll` words."""
    assert nest.reduce
    left, right = nest.reduce.operands
    assert isinstance(left, Load) and isinstance(right, Load) and right.in_panels
    _configure(code, rows, tile.unroll)
    for vector in range(vectors):
        _call(code, "tilezero", vector)
    for step in steps:
        _call(code, "tileloadd64", _LEFT, step.address(left, 0), code.constant(left.strides[tile.row_axis] * _WORD))
        for vector in range(vectors):
            register, start = _RIGHTS[vector % len(_RIGHTS)], step.address(right, vector * AMX_SIDE)
            _call(code, "tileloadd64", register, start, code.constant(right.strides[-1] * _WORD))
            _call(code, "tdpbusd", vector, _LEFT, register)
    sums = code.slot(f"[{AMX_SIDE * AMX_VECTORS} x <{AMX_SIDE} x i32>]")
    for vector in range(vectors):
        _call(code, "tilestored64", vector, _address(code, sums, 0, vector), code.constant(_ROW_BYTES))
    return sums


def row_of(code: Code, sums: str, row: Reg | int, vector: int) -> Reg:
    return access.load(code, _address(code, sums, row, vector), INT32, 1, AMX_SIDE, AMX_SIDE)


def release(code: Code) -> None:
    """Other libraries on this thread must not take our shapes for their own."""
    if code.amx_shape:
        _call(code, "tilerelease")


def _address(code: Code, sums: str, row: Reg | int, vector: int) -> str:
    return code.advance(code.advance(sums, row, _ROW_BYTES), vector, AMX_SIDE * _ROW_BYTES)


def _configure(code: Code, rows: Reg, depth: int) -> None:
    """Registers of just the tile's shape read nothing beyond it. Reshaping them is slow, so it is done on a change."""
    if code.amx_shape is None:
        with code.at_entry():
            code.amx_shape = Variable(code.constant(0))
    shape = rows * (AMX_SIDE + 1) + depth
    with code.when(~code.amx_shape.get().equals(shape)):
        code.amx_shape.set(shape)
        # Its first byte is the format's number. Each register's bytes per row begin at 16, and its rows at 48.
        table = code.slot("<64 x i8>")
        widths = code.vector([depth * _WORD if register == _LEFT else _ROW_BYTES for register in range(8)], INT16)
        heights = rows.convert("trunc", UINT8).spread(8)
        heights = heights.shuffle([8 if register in _RIGHTS else 0 for register in range(8)], heights.like(depth))
        for offset, part in (0, code.vector([1] + [0] * 63, UINT8)), (16, widths), (48, heights):
            code.do(f"store {part}, ptr {code.advance(table, offset)}")
        _call(code, "ldtilecfg", table)


def _call(code: Code, name: str, *operands: int | str | Reg) -> None:
    """An int names a register, and a str is a pointer."""
    typed = [f"i8 {x}" if isinstance(x, int) else f"ptr {x}" if isinstance(x, str) else str(x) for x in operands]
    code.declare(f"void @llvm.x86.{name}({', '.join(x.split()[0] for x in typed)})")
    code.do(f"call void @llvm.x86.{name}({', '.join(typed)})")
