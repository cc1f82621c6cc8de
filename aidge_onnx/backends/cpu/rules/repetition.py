"""Heads of keys and values that a file repeats, by Expand and Reshape. A reader that knows of it needs no copy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from aidge_onnx.backends.cpu.loops.expressions import loads, rewrite
from aidge_onnx.backends.cpu.loops.tensor import Axis, Pending, Tensor
from aidge_onnx.core.sizes import alike, hint, is_fixed


class Repetition(NamedTuple):
    """Each slice of `distinct` along `axis`, so many `times` in a row."""

    distinct: Tensor
    axis: int
    times: int

    @property
    def tensor(self) -> Tensor:
        """To all other readers, a result that has yet to be stored."""
        axes = [Axis(size, i) for i, size in enumerate(self.distinct.shape)]
        axes.insert(self.axis + 1, Axis(self.times))
        spread = self.distinct.view(axes)
        shape = tuple(size * self.times if i == self.axis else size for i, size in enumerate(self.distinct.shape))
        parts = [[(lambda whole: whole.reshaped(*spread.shape), spread)]]
        return Tensor(shape, _Repeated(spread.dtype, tuple(range(len(shape))), lambda: parts, repetition=self))

    def transposed(self, order: Sequence[int]) -> Repetition:
        return Repetition(self.distinct.transposed(order), order.index(self.axis), self.times)

    def distinct_shape(self, shape: Sequence[int]) -> tuple[int, ...] | None:
        """The shape of the distinct slices after a Reshape, if the repeats then lie before the last two axes."""
        axis, inner = len(shape) - 3, math.prod(self.distinct.shape[self.axis + 1 :])
        if axis < 0 or not alike(math.prod(shape[-2:]), inner) or hint(shape[axis]) % self.times:
            return None
        count = shape[axis] // self.times
        return (*shape[:axis], count, *shape[-2:]) if alike(count * self.times, shape[axis]) else None


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class _Repeated(Pending):
    repetition: Repetition


def repetition_of(x: Tensor) -> Repetition | None:
    """It may have met element-wise operators since, if their other operands are the same for all heads."""
    known = x.pending.repetition if isinstance(x.pending, _Repeated) else None
    axis = known.axis if known else x.rank - 3
    if (x.pending and not known) or axis < 0 or not all(alike(load.strides[axis], 0) for load in loads([x.expr])):
        return None
    if known and x.pending:
        shape = (*x.shape[:axis], known.distinct.shape[axis], *x.shape[axis + 1 :])
        distinct = Tensor(shape, rewrite(x.expr, lambda load: load, {x.pending: known.distinct.expr}))
        return known._replace(distinct=distinct)
    if not is_fixed(times := x.shape[axis]) or times == 1:
        return None
    return Repetition(x.sliced({axis: range(1)}), axis, times)
