"""A lazy tensor. Arithmetic grows its expression; a view only changes the strides of the loads in it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add, mul, sub, truediv
from typing import NamedTuple, TypeAlias

import numpy as np

from aidge_onnx.backends.cpu.loops.expressions import Apply, Deferred, Expr, Load, loads, rewrite, walk
from aidge_onnx.backends.cpu.loops.weights import Weights, window
from aidge_onnx.backends.cpu.native.casts import cast, widen
from aidge_onnx.backends.cpu.native.code import Reg
from aidge_onnx.core.dtypes import FLOAT32, HALVES, Array, DType

Part: TypeAlias = Sequence[tuple[Callable[["Tensor"], "Tensor"], "Tensor"]]
"""Regions of a result that one loop nest computes: the view that selects each, and its content."""
Parts: TypeAlias = Callable[[], Iterable[Part]]


@dataclass(frozen=True, eq=False, slots=True)
class Pending(Deferred):
    """A deferred result with its loops."""

    parts: Parts
    """Called when the result is stored. What it stores on the way comes before the parts that it gives after."""
    detour: Parts | None = None
    """The same result by other loops, which run only if those of `parts` meet data that they cannot take."""


class Axis(NamedTuple):
    """An axis of a view: `size` positions, `step` apart along the axis `source`, or repeats if that is None."""

    size: int
    source: int | None = None
    step: int = 1


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: tuple[int, ...]
    expr: Expr

    @classmethod
    def of(cls, data: Array | Weights) -> Tensor:
        weights = data if isinstance(data, Weights) else Weights(data, data.shape, data.dtype)
        return cls(weights.shape, Load(weights.dtype, weights, dense_strides(weights.shape)))

    @classmethod
    def deferred(
        cls, shape: Sequence[int], dtype: DType, order: Iterable[int], parts: Parts, detour: Parts | None = None
    ) -> Tensor:
        return cls(tuple(shape), Pending(dtype, tuple(order), parts, detour))

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def memory(self) -> Load | None:
        """Where the elements lie, if they need no computing."""
        return self.expr if isinstance(self.expr, Load) and self.expr.shift is None else None

    @property
    def weights(self) -> Weights | None:
        """The elements, if they are constant."""
        load = self.memory
        if load is None or not isinstance(load.source, Weights):
            return None
        if (self.shape, load.strides) == (load.source.shape, dense_strides(self.shape)):
            return load.source
        return load.source.then(window, self.shape, load.strides, load.offset, shape=self.shape)

    @cached_property
    def pending(self) -> Pending | None:
        """The result that this is an epilogue of. It must be stored before it is viewed."""
        return next((expr for expr in walk([self.expr]) if isinstance(expr, Pending)), None)

    @property
    def order(self) -> tuple[int, ...]:
        """The layout in which it is cheapest to store: that of the load which varies the most."""
        if self.pending:
            return self.pending.order
        strides = max(
            (load.strides[: self.rank] for load in loads([self.expr]) if not isinstance(load.source, Weights)),
            key=lambda strides: math.prod(size for size, stride in zip(self.shape, strides, strict=True) if stride),
            default=dense_strides(self.shape),
        )
        moving = [axis for axis in range(self.rank) if strides[axis]]
        ranked = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
        return tuple(next(ranked) if strides[axis] else axis for axis in range(self.rank))

    def preferring(self, order: Iterable[int]) -> Tensor:
        """The same, as a result of its own that is best stored in `order`."""
        return Tensor.deferred(self.shape, self.dtype, order, lambda: [[(lambda whole: whole, self)]])

    # Views

    def view(self, axes: Sequence[Axis], start: Mapping[int, int] | None = None) -> Tensor:
        """Every view but reshaping. It is checked here, so that no load can leave its tensor."""
        start = start or {}
        for source, size in enumerate(self.shape):
            reaches = [(axis.size - 1) * axis.step for axis in axes if axis.source == source]
            low, high = (start.get(source, 0) + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
            if low < 0 or high >= size:
                raise ValueError(f"a view leaves a tensor of shape {self.shape}")

        def move(load: Load) -> Load:
            strides = (0 if source is None or size == 1 else load.strides[source] * step for size, source, step in axes)
            return load.moved(strides, load.offset + sum(load.strides[axis] * i for axis, i in start.items()))

        return self._with_loads(tuple(axis.size for axis in axes), move)

    def transposed(self, order: Iterable[int]) -> Tensor:
        return self.view([Axis(self.shape[axis], axis) for axis in order])

    def sliced(self, ranges: Mapping[int, range]) -> Tensor:
        every = [ranges.get(axis, range(size)) for axis, size in enumerate(self.shape)]
        return self.view(
            [Axis(len(r), i, r.step) for i, r in enumerate(every)], {i: r.start for i, r in ranges.items()}
        )

    def at(self, axis: int, index: int) -> Tensor:
        return self.view([Axis(size, i) for i, size in enumerate(self.shape) if i != axis], {axis: index})

    def broadcast(self, shape: Sequence[int]) -> Tensor:
        if tuple(shape) == self.shape:
            return self
        if np.broadcast_shapes(self.shape, tuple(shape)) != tuple(shape):
            raise ValueError(f"{self.shape} does not broadcast to {shape}")
        sources = zip(shape, range(self.rank - len(shape), self.rank), strict=True)
        return self.view([Axis(size, i if i >= 0 and self.shape[i] > 1 else None) for size, i in sources])

    def can_reshape(self, shape: Sequence[int]) -> bool:
        return not self.pending and all(_restride(self.shape, x.strides, shape) is not None for x in loads([self.expr]))

    def reshaped(self, *shape: int) -> Tensor:
        """Splitting axes and adding or dropping axes of size 1 always works; merging depends on the strides."""
        if shape == self.shape:
            return self
        if math.prod(shape) != self.size or not self.can_reshape(shape):
            raise ValueError(f"{self.shape} cannot be viewed as {shape}")
        return self._with_loads(shape, lambda x: x.moved(_restride(self.shape, x.strides, shape) or (), x.offset))

    def over_time(self) -> Tensor:
        """The slice of the first axis that belongs to the current turn of a recurrence."""
        return self._with_loads(self.shape[1:], lambda x: replace(x, strides=x.strides[1:], advance=x.strides[0]))

    def _with_loads(self, shape: tuple[int, ...], change: Callable[[Load], Load]) -> Tensor:
        assert not self.pending
        return Tensor(shape, rewrite(self.expr, change, {}))

    # Arithmetic

    def cast(self, to: DType) -> Tensor:
        return self if self.dtype == to else Tensor(self.shape, Apply(to, partial(cast, to=to), (self.expr,)))

    def widened(self) -> Tensor:
        return Tensor(self.shape, Apply(FLOAT32, widen, (self.expr,))) if self.dtype in HALVES else self

    def _arithmetic(self, function: Callable[..., Reg], other: Tensor | float) -> Tensor:
        if not isinstance(other, Tensor):
            return apply(lambda x: function(x, other), self)
        if self.widened().dtype != other.widened().dtype:
            raise ValueError("the operands differ in dtype")
        return apply(function, self, other)

    def __add__(self, other: Tensor | float) -> Tensor:
        return self._arithmetic(add, other)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return self._arithmetic(sub, other)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return self._arithmetic(mul, other)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        return self._arithmetic(truediv, other)


def apply(function: Callable[..., Reg], *operands: Tensor, dtype: DType | None = None) -> Tensor:
    """`function` of each element, with broadcasting and halves as float32. By default, of the first one's dtype."""
    shapes = {x.shape for x in operands}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    exprs = tuple(x.broadcast(shape).widened().expr for x in operands)
    return Tensor(shape, Apply(exprs[0].dtype if dtype is None else dtype, function, exprs))


def filled(number: float, dtype: DType, shape: Sequence[int] = ()) -> Tensor:
    return Tensor.of(np.array(number, dtype)).broadcast(shape)


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) if size != 1 else 0 for axis, size in enumerate(shape))


def _restride(old: Sequence[int], strides: Sequence[int], new: Sequence[int]) -> tuple[int, ...] | None:
    """The strides under which `new` walks the elements in the same order, if there are any."""
    runs: list[list[int]] = []  # of merged axes, outermost first: a size and the innermost stride
    for size, stride in zip(old, strides, strict=True):
        if runs and size != 1 and runs[-1][1] == stride * size:
            runs[-1] = [runs[-1][0] * size, stride]
        elif size != 1:
            runs.append([size, stride])
    result = []
    for size in reversed(new):
        if size == 1:
            result.append(0)
            continue
        left, stride = runs.pop()
        if left % size:
            return None
        result.append(stride)
        if left > size:
            runs.append([left // size, stride * size])
    return tuple(reversed(result))
