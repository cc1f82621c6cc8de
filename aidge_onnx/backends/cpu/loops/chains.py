"""Summing in blocks. One running total drifts with its length; a tree of short ones only with its depth."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from aidge_onnx.backends.cpu.loops.cursor import Cursor
from aidge_onnx.backends.cpu.loops.expressions import MOST_ADDENDS, Reduce
from aidge_onnx.backends.cpu.native.code import Reg, Variable
from aidge_onnx.backends.cpu.native.maths import at_most

Sizes: TypeAlias = dict[int, Any]
"""The size of each reduced axis, from the outermost to the innermost: an int, or a register if it changes."""


@dataclass(frozen=True)
class Chains:
    """`chain` writes the loops over a block of the reduced axes, and gives `count` totals of `lanes` each."""

    chain: Callable[[Cursor, Sizes], list[Reg]]
    reduce: Reduce
    count: int
    lanes: int
    levels: int
    stride: int = 1
    """How far one link of a chain moves along the innermost axis."""

    def totals(self, cursor: Cursor, sizes: Sizes) -> list[Reg]:
        if any(isinstance(size, Reg) for size in sizes.values()):
            return self._open_totals(cursor, sizes, self._open_cuts(sizes))
        if (found := self._cut(sizes)) is None:
            return self.chain(cursor, sizes)
        axis, step = found
        cut = cursor.code.cuts(sizes[axis], step)
        return self._added(cursor, (self.totals(cursor.moved({axis: i}), sizes | {axis: n}) for i, n in cut))

    def _added(self, cursor: Cursor, blocks: Iterator[list[Reg]]) -> list[Reg]:
        totals = [Variable(cursor.code.constant(0, self.reduce.dtype, self.lanes)) for _ in range(self.count)]
        for parts in blocks:
            for total, part in zip(totals, parts, strict=True):
                total.set(total.get() + part)
        return [total.get() for total in totals]

    def _open_cuts(self, sizes: Sizes) -> list[tuple[int, int]]:
        """The axes and the steps of the blocks, from the largest. They end at the last axis whose size changes."""
        last, end = max(sizes), max(axis for axis, size in sizes.items() if isinstance(size, Reg))
        inner = math.prod(-(-n // (self.stride if axis == last else 1)) for axis, n in sizes.items() if axis > end)
        least = self.stride * self.reduce.block if end == last else max(1, self.reduce.block // inner)
        return [
            (axis, (least if axis == end else 1) * MOST_ADDENDS**level)
            for axis, size in sizes.items()
            for level in reversed(range(self.levels))
            if axis <= end and (isinstance(size, Reg) or size > MOST_ADDENDS**level)
        ]

    def _open_totals(self, cursor: Cursor, sizes: Sizes, cuts: list[tuple[int, int]]) -> list[Reg]:
        if not cuts:
            is_open = any(isinstance(size, Reg) for size in sizes.values())
            return self.chain(cursor, sizes) if is_open else self.totals(cursor, sizes)
        (axis, step), code = cuts[0], cursor.code

        def block(start: Reg | int) -> list[Reg]:
            size = 1 if step == 1 else at_most(code.number(sizes[axis]) - start, step)
            return self._open_totals(cursor.moved({axis: start}), sizes | {axis: size}, cuts[1:])

        return self._added(cursor, map(block, code.loop(0, sizes[axis], step)))

    def _cut(self, sizes: Sizes) -> tuple[int, int] | None:
        """The axis and the step that part a sum into a few like blocks, or None if one chain will do."""
        last = max(sizes)
        links = sizes | {last: -(-sizes[last] // self.stride)}
        length, block = math.prod(links.values()), self.reduce.block
        if length <= block or not self.reduce.in_blocks:
            return None
        while block * MOST_ADDENDS < length:
            block *= MOST_ADDENDS
        axis = next(axis for axis, size in links.items() if size > 1)
        blocks = -(-links[axis] // max(1, block * links[axis] // length))
        return axis, -(-links[axis] // blocks) * (self.stride if axis == last else 1)
