"""A lazy tensor. Arithmetic grows its expression; a view only changes the strides of the loads in it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add, mul, sub, truediv
from typing import NamedTuple, TypeAlias

import numpy as np

from aidge_onnx.backends.cpu.loops.expressions import COUNTING, Apply, Deferred, Expr, Load, loads, rewrite, walk
from aidge_onnx.backends.cpu.loops.weights import Weights, window
from aidge_onnx.backends.cpu.native.casts import cast, widen
from aidge_onnx.backends.cpu.native.code import Reg
from aidge_onnx.core.dtypes import FLOAT32, HALVES, INT64, Array, DType
from aidge_onnx.core.node import Value
from aidge_onnx.core.sizes import Size, Span, alike, broadcast_shapes, hint, hints, is_fixed, same_shape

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
    def counting(cls, span: Span) -> Tensor:
        """These whole numbers, which take no memory."""
        return cls((span.length,), Load(INT64, COUNTING, (span.step if span.length != 1 else 0,), span.start))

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
        expr = self.expr
        return expr if isinstance(expr, Load) and expr.shift is None and expr.source is not COUNTING else None

    @property
    def weights(self) -> Weights | None:
        """The elements, if they are constant."""
        load = self.memory
        if (
            load is None
            or not isinstance(load.source, Weights)
            or not is_fixed(*self.shape, *load.strides, load.offset)
        ):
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
        shape = hints(self.shape)
        strides = max(
            (hints(load.strides[: self.rank]) for load in loads([self.expr]) if isinstance(load.source, Value)),
            key=lambda strides: math.prod(size for size, stride in zip(shape, strides, strict=True) if stride),
            default=dense_strides(shape),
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
            low = start.get(source, 0) + sum(reach for reach in reaches if reach < 0)
            high = start.get(source, 0) + sum(reach for reach in reaches if reach >= 0)
            if low < 0 or high >= size:
                raise ValueError(f"a view leaves a tensor of shape {self.shape}")

        def move(load: Load) -> Load:
            strides = (0 if source is None or size == 1 else load.strides[source] * step for size, source, step in axes)
            return load.moved(strides, load.offset + sum(load.strides[axis] * i for axis, i in start.items()))

        return self._with_loads(tuple(axis.size for axis in axes), move)

    def transposed(self, order: Iterable[int]) -> Tensor:
        return self.view([Axis(self.shape[axis], axis) for axis in order])

    def sliced(self, spans: Mapping[int, range | Span]) -> Tensor:
        every = [spans.get(axis, Span(0, size)) for axis, size in enumerate(self.shape)]
        axes = [Axis(Span(span.start, span.stop, span.step).length, i, span.step) for i, span in enumerate(every)]
        return self.view(axes, {axis: span.start for axis, span in spans.items()})

    def at(self, axis: int, index: int) -> Tensor:
        return self.view([Axis(size, i) for i, size in enumerate(self.shape) if i != axis], {axis: index})

    def broadcast(self, shape: Sequence[int]) -> Tensor:
        if same_shape(shape, self.shape):
            return self if alike(tuple(shape), self.shape) else Tensor(tuple(shape), self.expr)
        if not same_shape(broadcast_shapes(self.shape, shape), shape):
            raise ValueError(f"{self.shape} does not broadcast to {shape}")
        sources = zip(shape, range(self.rank - len(shape), self.rank), strict=True)
        return self.view([Axis(size, i if i >= 0 and self.shape[i] > 1 else None) for size, i in sources])

    def can_reshape(self, shape: Sequence[int]) -> bool:
        return not self.pending and all(restride(self.shape, x.strides, shape) is not None for x in loads([self.expr]))

    def reshaped(self, *shape: int) -> Tensor:
        """Splitting axes and adding or dropping axes of size 1 always works; merging depends on the strides."""
        if alike(shape, self.shape):
            return self
        if math.prod(shape) != self.size or not self.can_reshape(shape):
            raise ValueError(f"{self.shape} cannot be viewed as {shape}")
        return self._with_loads(shape, lambda x: x.moved(restride(self.shape, x.strides, shape) or (), x.offset))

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
        if isinstance(other, Size):
            return apply(function, self, number(other).cast(self.widened().dtype))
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
    shape, *others = dict.fromkeys(x.shape for x in operands)
    shape = broadcast_shapes(shape, *others) if others else shape
    exprs = tuple(x.broadcast(shape).widened().expr for x in operands)
    return Tensor(shape, Apply(exprs[0].dtype if dtype is None else dtype, function, exprs))


def number(size: int) -> Tensor:
    """A scalar of int64. A size must enter a formula as this, since the code reads it anew on each call."""
    return Tensor.counting(Span(size, size + 1)).reshaped()


def filled(fill: float, dtype: DType, shape: Sequence[int] = ()) -> Tensor:
    return Tensor.of(np.array(fill, dtype)).broadcast(shape)


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) if size != 1 else 0 for axis, size in enumerate(shape))


def restride(old: Sequence[int], strides: Sequence[int], new: Sequence[int]) -> tuple[int, ...] | None:
    """The strides under which `new` walks the elements in the same order, if there are any."""
    runs: list[list[int]] = []  # of merged axes, outermost first: a size and the innermost stride
    for size, stride in zip(old, strides, strict=True):
        if runs and size != 1 and alike(runs[-1][1], stride * size):
            runs[-1] = [runs[-1][0] * size, stride]
        elif size != 1:
            runs.append([size, stride])
    result, taken = [], 1  # of the innermost run that is left
    for size in reversed(new):
        if size == 1:
            result.append(0)
            continue
        if not runs or hint(taken) * hint(size) > hint(runs[-1][0]):
            return None
        result.append(runs[-1][1] * taken)
        taken *= size
        if hint(taken) == hint(runs[-1][0]) and taken == runs[-1][0]:  # only an equality is worth a guard
            taken, _ = 1, runs.pop()
    return None if runs else tuple(reversed(result))
