"""What each element of a tensor is, as a function of its position."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

from aidge_onnx.backends.cpu.loops.weights import Weights
from aidge_onnx.backends.cpu.native import maths
from aidge_onnx.backends.cpu.native.code import Reg
from aidge_onnx.core.dtypes import DType
from aidge_onnx.core.node import Value

MOST_ADDENDS = 16
_MOST_PRODUCTS = 256
"""A product's tile fills the registers, so ending a chain costs it a trip to memory."""


class Counting:
    """The source whose every element is its own offset, in int64. It takes no memory."""


COUNTING = Counting()


@dataclass(frozen=True, eq=False, slots=True)
class Load:
    """The element of `source` at `offset + strides . position + shift`."""

    dtype: DType
    source: Value | Weights | Counting
    strides: tuple[int, ...]
    offset: int = 0
    shift: Expr | None = None
    """Looked up or computed, in int64. Whoever builds it keeps the sum within the source."""
    advance: int = 0
    """How far the offset moves with each turn of a recurrence."""
    in_panels: bool = False
    """Within a tile the lanes are neighbours; the stride of their axis only leads from tile to tile."""

    def moved(self, strides: Iterable[int], offset: int) -> Load:
        return Load(self.dtype, self.source, tuple(strides), offset, self.shift, self.advance, self.in_panels)


@dataclass(frozen=True, eq=False, slots=True)
class Apply:
    dtype: DType
    function: Callable[..., Reg]
    operands: tuple[Expr, ...]


@dataclass(frozen=True)
class Reducer:
    combine: Callable[[Reg, Reg], Reg]
    identity: Callable[[DType], float]
    cost: int = 1
    in_order: bool = False
    """The elements must be combined one after another, so that equal sums round alike."""
    in_blocks: bool = False
    """It is a sum, and a long one is made of short ones."""
    multiply_add: Callable[..., Reg] = maths.multiply_add
    """Of the two operands and the total."""
    depth: int = 1
    """How many products that makes in each lane: each element is a word of so many narrower factors."""
    dtype: DType | None = None
    """Of the total, if it is not that of the operands."""
    suits_amx: bool = False
    """It is the plain sum of products of words of uint8 by words of int8."""
    unpacked: int = 0
    """How many registers a vector of packed weights fills while the rows of a tile pass by."""


@dataclass(frozen=True, eq=False, slots=True)
class Reduce:
    """Over further axes of sizes `shape`, which follow the tensor's own. Two operands are multiplied and summed."""

    dtype: DType
    reducer: Reducer
    operands: tuple[Expr, ...]
    shape: tuple[int, ...]

    @property
    def in_blocks(self) -> bool:
        return self.reducer.in_blocks and self.dtype.kind == "f"

    @property
    def block(self) -> int:
        return _MOST_PRODUCTS if len(self.operands) > 1 else MOST_ADDENDS

    def levels(self, length: int) -> int:
        """How often it is cut into blocks if its length changes. That is guarded, so that the last total is short."""
        levels, most = 0, _MOST_PRODUCTS
        while self.in_blocks and (most < _MOST_PRODUCTS**2 or length > most):
            levels, most = levels + 1, most * (MOST_ADDENDS if levels else self.block)
        return levels


@dataclass(frozen=True, eq=False, slots=True)
class Deferred:
    """A result that comes in loops of its own. Element-wise work of the same shape joins them as their epilogue."""

    dtype: DType
    order: tuple[int, ...]
    """The layout that suits it, from the outermost axis to the innermost."""


Expr: TypeAlias = Load | Apply | Reduce | Deferred


def children(expr: Expr) -> tuple[Expr, ...]:
    if isinstance(expr, Load):
        return (expr.shift,) if expr.shift else ()
    return () if isinstance(expr, Deferred) else expr.operands


def walk(roots: Iterable[Expr], *, into_reduce: bool = True) -> list[Expr]:
    """Every expression under `roots`, once."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for expr in found:
        if isinstance(expr, Reduce) and not into_reduce:
            continue
        for child in children(expr):
            if child not in seen:
                seen.add(child)
                found.append(child)
    return found


def loads(roots: Iterable[Expr], *, into_reduce: bool = True) -> list[Load]:
    return [expr for expr in walk(roots, into_reduce=into_reduce) if isinstance(expr, Load)]


def rewrite(expr: Expr, change: Callable[[Load], Load], done: dict[Expr, Expr]) -> Expr:
    """`expr` with its loads changed. `done` keeps what is shared shared, and may preset replacements."""
    if (result := done.get(expr)) is None:
        if isinstance(expr, Load):
            result = change(replace(expr, shift=rewrite(expr.shift, change, done)) if expr.shift else expr)
        elif isinstance(expr, Apply):
            result = Apply(expr.dtype, expr.function, tuple(rewrite(x, change, done) for x in expr.operands))
        elif isinstance(expr, Reduce):
            result = replace(expr, operands=tuple(rewrite(x, change, done) for x in expr.operands))
        else:
            result = expr
        done[expr] = result
    return result
