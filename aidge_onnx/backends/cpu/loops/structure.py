"""A key that is equal for nests whose code is, so that the layers of a model are printed once and not each."""

from collections.abc import Hashable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

from aidge_onnx.backends.cpu.loops.cursor import stream_of
from aidge_onnx.backends.cpu.loops.emit import arguments, parameters
from aidge_onnx.backends.cpu.loops.expressions import COUNTING, Apply, Expr, Load, Reduce
from aidge_onnx.backends.cpu.loops.tasks import Recurrence, TiledNest
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.sizes import Size, constant_part

_DEEPEST_CLOSURE = 8


def structure(tiled_nests: Sequence[TiledNest], recurrence: Recurrence | None) -> Hashable:
    """All that `kernel_text` reads. What it does not understand counts by identity, so the nests must outlive it."""
    firsts = arguments(tiled_nests)
    streams = {stream: position for position, stream in enumerate(firsts)}
    terms = {term.number: position for position, term in enumerate(parameters(tiled_nests, recurrence))}
    numbered: dict[Expr, int] = {}
    table: list[Hashable] = []

    def size(x: Any) -> Hashable:
        return tuple((tuple(map(terms.get, m)), c) for m, c in x.polynomial) if isinstance(x, Size) else x

    def number(expr: Expr) -> int:
        if expr not in numbered:
            table.append((expr.dtype, row(expr)))
            numbered[expr] = len(table)
        return numbered[expr]

    def row(expr: Expr) -> Hashable:
        if isinstance(expr, Load):
            stream = stream_of(expr)
            sizes = *expr.strides, expr.advance, expr.offset - constant_part(firsts[stream].offset)
            kind = expr.in_panels, expr.source is COUNTING, expr.shift and number(expr.shift)
            return streams[stream], kind, tuple(map(size, sizes))
        assert isinstance(expr, Apply | Reduce)
        return _identity(expr.function) if isinstance(expr, Apply) else expr.reducer, tuple(map(number, expr.operands))

    def of_nest(tiled: TiledNest) -> Hashable:
        nest, streamed = tiled.nest, tiled.streamed and number(tiled.streamed)
        loops = len(nest.shape), tuple(map(size, nest.sizes)), nest.levels, tiled.tile, tuple(tiled.chunks.items())
        return loops, tuple(map(number, (*nest.targets, *nest.exprs))), streamed, nest.has_peaks

    return tuple(map(of_nest, tiled_nests)), recurrence and (size(recurrence.turns), recurrence.strands), tuple(table)


def _identity(x: Any, depth: int = 0) -> Hashable:
    """A function is its code and what it has captured."""
    parts: Sequence[Any]
    if isinstance(x, int | float | str | None):
        return repr(x)
    if isinstance(x, Operator):
        return x
    if isinstance(x, FunctionType):
        kind, parts = (
            id(x.__code__),
            [x.__defaults__, x.__kwdefaults__, *(c.cell_contents for c in x.__closure__ or ())],
        )
    elif isinstance(x, partial):
        kind, parts = 0, [x.func, x.args, x.keywords]
    elif isinstance(x, tuple | list | dict):
        kind, parts = 1, list(x.items() if isinstance(x, dict) else x)
    else:
        return id(x)
    return (kind, *(_identity(part, depth + 1) for part in parts)) if depth < _DEEPEST_CLOSURE else object()
