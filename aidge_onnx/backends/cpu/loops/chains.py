"""Summing in blocks. One running total drifts with its length; a tree of short ones only with its depth."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from aidge_onnx.backends.cpu.loops.cursor import Cursor
from aidge_onnx.backends.cpu.loops.expressions import Reduce
from aidge_onnx.backends.cpu.native.code import Reg, Variable

Sizes: TypeAlias = dict[int, int]
"""The size of each reduced axis, from the outermost to the innermost."""

_MOST_ADDENDS = 16
_MOST_PRODUCTS = 256
"""A product's tile fills the registers, so ending a chain costs it a trip to memory."""


@dataclass(frozen=True)
class Chains:
    """`chain` writes the loops over a block of the reduced axes, and gives `count` totals of `lanes` each."""

    chain: Callable[[Cursor, Sizes], list[Reg]]
    reduce: Reduce
    count: int
    lanes: int
    stride: int = 1
    """How far one link of a chain moves along the innermost axis."""

    def totals(self, cursor: Cursor, sizes: Sizes) -> list[Reg]:
        if (cut := self._cut(sizes)) is None:
            return self.chain(cursor, sizes)
        (axis, step), code = cut, cursor.code
        totals = [Variable(code.constant(0, self.reduce.dtype, self.lanes)) for _ in range(self.count)]
        for start, size in code.cuts(sizes[axis], step):
            for total, part in zip(totals, self.totals(cursor.moved({axis: start}), sizes | {axis: size}), strict=True):
                total.set(total.get() + part)
        return [total.get() for total in totals]

    def _cut(self, sizes: Sizes) -> tuple[int, int] | None:
        """The axis and the step that part a sum into a few like blocks, or None if one chain will do."""
        last = max(sizes)
        links = sizes | {last: -(-sizes[last] // self.stride)}
        length, block = math.prod(links.values()), _MOST_PRODUCTS if len(self.reduce.operands) > 1 else _MOST_ADDENDS
        if length <= block or not self.reduce.reducer.in_blocks or self.reduce.dtype.kind != "f":
            return None
        while block * _MOST_ADDENDS < length:
            block *= _MOST_ADDENDS
        axis = next(axis for axis, size in links.items() if size > 1)
        blocks = -(-links[axis] // max(1, block * links[axis] // length))
        return axis, -(-links[axis] // blocks) * (self.stride if axis == last else 1)
