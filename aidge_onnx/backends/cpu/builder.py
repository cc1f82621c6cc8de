"""What rules build with: it holds each value's tensor, and turns the storing of tensors into steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from aidge_onnx.backends.attention import masks_of
from aidge_onnx.backends.cpu.bands.groups import Statistic, fuse_bands
from aidge_onnx.backends.cpu.loops.expressions import Expr, Load, loads, rewrite, walk
from aidge_onnx.backends.cpu.loops.nest import Nest
from aidge_onnx.backends.cpu.loops.tasks import Recurrence
from aidge_onnx.backends.cpu.loops.tensor import Parts, Tensor, dense_strides
from aidge_onnx.backends.cpu.native.target import LINE_BYTES, Target
from aidge_onnx.backends.cpu.ranges import Search, fuse_searches
from aidge_onnx.backends.cpu.steps import Launch, NativeStep, step_of
from aidge_onnx.backends.layout import Layout
from aidge_onnx.backends.lowering import Lowering
from aidge_onnx.core.dtypes import Array, DType
from aidge_onnx.core.limits import TENSOR_BYTES
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.sizes import Pinned, Span, alike, hint
from aidge_onnx.core.types import TensorType

_LONGEST_MASK = 32
Stores = Sequence[tuple[Tensor, Tensor]]
"""Pairs of a home and its content, all of one shape."""


class Declined(Exception):
    """A rule leaves this node to its registered kernel."""


def constant(x: Tensor) -> Array:
    if (weights := x.weights) is None:
        raise Declined
    return weights.compute()


def single(x: Tensor) -> Tensor:
    """An operand that must hold one element."""
    if x.size != 1:
        raise Declined
    return x


class Builder:
    def __init__(self, lowering: Lowering, backend: str, target: Target) -> None:
        self.lowering, self.backend, self.target = lowering, backend, target
        self.node: Node
        """The node whose rule is being applied."""
        self.unstored: dict[Value, Sequence[Node]] = {}
        """The values that exist only as expressions, with the nodes that are fused in each."""
        self._tensors: dict[Value, Tensor] = {}
        self._values: dict[Tensor, Value] = {}
        self._masks = masks_of(lowering.graph.nodes)
        self._launches: list[Launch] = []
        self._statistics: dict[Value, Statistic] = {}
        self._searches: list[Search] = []
        self._completed: list[tuple[Value, Tensor, Sequence[Node]]] = []
        """The values that were stored for this node, as they were before."""

    @contextmanager
    def attempting(self, node: Node) -> Iterator[None]:
        """If the node is declined, what was stored for it is taken back.

        So is one whose rule would hold for one size only: its kernel is quicker than compiling on every call.
        """
        self.node, self._completed = node, []
        steps, launches = len(self.lowering.steps), list(self._launches)
        try:
            with self.lowering.sizing.symbols.unpinned():
                yield
        except (Declined, Pinned) as refusal:
            del self.lowering.steps[steps:]
            self._launches = launches
            for value, x, nodes in self._completed:
                self._tensors[value], self.unstored[value] = x, nodes
                del self.lowering.layouts[value]
            raise Declined from refusal

    @property
    def wants_more(self) -> bool:
        """Whether any output of the node but its first is read."""
        return any(value and value.is_used for value in self.node.outputs[1:])

    @property
    def result(self) -> TensorType:
        """The type of the node's first output."""
        return self.node.results[0].tensor

    # Values

    def tensor(self, value: Value) -> Tensor:
        if value not in self._tensors:
            known = value.constant
            self._tensors[value] = _window(self.lowering.layouts.of(value)) if known is None else Tensor.of(known)
        return self._tensors[value]

    def numbers(self, x: Tensor) -> Array:
        """The elements of a constant, or of an input that is arithmetic on shapes. Those are objects."""
        source = x.memory.source if x.memory else None
        if isinstance(source, Value) and source in self.lowering.sizing.numbers and x is self._tensors[source]:
            return self.lowering.sizing.numbers[source]
        return constant(x)

    def define(self, value: Value, x: Tensor, nodes: Sequence[Node]) -> None:
        x = self._tensors[value] = Tensor(x.shape, x.expr)
        self._values[x], self.unstored[value] = value, nodes
        in_memory = x.memory is not None and isinstance(x.memory.source, Value)
        if in_memory and not (value.is_output and _needs_copy(x)):
            self._complete(value, x)
        elif value.is_output:
            self.write(x, _window(Layout.dense(value)))

    def _complete(self, value: Value, x: Tensor) -> None:
        """The value now lies at `x`. All launches since the last value form its step."""
        assert x.memory and isinstance(x.memory.source, Value)
        self.lowering.layouts[value] = Layout(x.memory.source, x.shape, x.memory.strides, x.memory.offset)
        nodes = self.unstored.pop(value)
        self._completed.append((value, self._tensors[value], nodes))
        self._tensors[value] = x
        launches, self._launches = self._launches, []
        self.lowering.steps.append(step_of(nodes, value, launches, self.lowering, self.backend))

    def finish(self) -> None:
        """Only now is it known who reads what, and so which launches become one."""
        fuse_bands(self.lowering, self._statistics)
        fuse_searches(self.lowering, self._searches)
        launches = [launch for step in self.lowering.steps if isinstance(step, NativeStep) for launch in step.launches]
        for way in dict.fromkeys(way for launch in launches for way in (launch, *launch.detour)):
            way.tile()

    # Memory

    def scratch(self, shape: Sequence[int], dtype: DType, order: Sequence[int] | None = None) -> Tensor:
        if math.prod(shape) * dtype.itemsize > TENSOR_BYTES.value:
            raise Declined
        return _window(Layout.dense(Value(self.lowering.graph, "scratch", TensorType(dtype, tuple(shape))), order))

    def spaced(self, shape: Sequence[int], dtype: DType) -> Tensor:
        """Scratch whose rows are an odd number of cache lines apart, so that they do not compete for cache sets."""
        line = LINE_BYTES // dtype.itemsize
        lines = -(-shape[-1] // line) // 2 * 2 + 1
        return self.scratch((*shape[:-1], lines * line), dtype).sliced({len(shape) - 1: Span(0, shape[-1])})

    def stored(self, x: Tensor, order: Sequence[int] | None = None) -> Tensor:
        """`x` in memory: where it is, or if it has yet to be computed, laid out in `order`."""
        x, value = self._current(x)
        if x.memory and value is None:
            return x
        order = order or x.order
        return self.write(x, _window(Layout.dense(value, order)) if value else self.scratch(x.shape, x.dtype, order))

    def rereadable(self, x: Tensor) -> Tensor:
        """`x`, for readers that come to each element several times: in memory, unless it is a mask that is cheap."""
        x, value = self._current(x)
        return x if value in self._masks and _is_outer(x) else self.stored(x)

    def statistic(self, x: Tensor, of: Tensor, *, takes_products: bool = False) -> Tensor:
        """`x` in memory. It has a number for each row of a tensor, so the work around it may go by bands of rows."""
        x = self.stored(x)
        spread = [x.shape[axis] == 1 for axis in of.order if of.shape[axis] != 1]
        if spread == sorted(spread) and x.memory and isinstance(x.memory.source, Value):  # each row is in one piece
            width = math.prod(whole for size, whole in zip(x.shape, of.shape, strict=True) if size == 1)
            self._statistics[x.memory.source] = Statistic(width, takes_products)
        return x

    def searched(self, value: Value, find: Callable[[Tensor], Tensor]) -> Tensor:
        """The peaks of a value, in memory. `find` runs only if the loops that store the value cannot keep them."""
        x = self.stored(self.tensor(value))
        first = len(self._launches)
        peaks = self.stored(find(x))
        self._searches.append(Search(value, peaks, self._launches[first:]))
        return peaks

    def viewable(self, x: Tensor) -> Tensor:
        x, _ = self._current(x)
        return self.stored(x) if x.pending else x

    def write(self, x: Tensor, home: Tensor) -> Tensor:
        """Write `x` to `home`. A value that is not stored yet is computed straight there, and stays."""
        x, value = self._current(x)
        self.store([(home, x.cast(home.dtype))])
        if value and home.dtype == x.dtype:
            self._complete(value, home)
        return home

    def store(self, stores: Stores) -> None:
        home, x = stores[0]
        if not x.pending:
            self._launches.append(Launch([_nest(stores)], self.target))
            return
        # The pending result is read from a stand-in, so that the views of its parts apply to the epilogue too.
        stand_in = Load(x.pending.dtype, Value(self.lowering.graph, "pending"), (0,) * x.rank)
        epilogue = Tensor(x.shape, rewrite(x.expr, lambda load: load, {x.pending: stand_in}))

        def launches_of(parts: Parts) -> list[Launch]:
            earlier, self._launches = self._launches, []
            for part in parts():
                self.store([(view(home), _substituted(view(epilogue), stand_in, content)) for view, content in part])
            own, self._launches = self._launches, earlier
            return own

        launches = launches_of(x.pending.parts)
        if x.pending.detour:
            detour = tuple(launches_of(x.pending.detour))
            launches = [replace(launch, detour=detour) for launch in launches]
        self._launches += launches

    def recur(self, turns: int, *strands: Callable[[], Stores]) -> None:
        """What each strand stores or returns is stored `turns` times over. Its tensors move on as `over_time` has it.

        The strands may run at the same time.
        """
        earlier, nests = self._launches, []
        for strand in strands:
            self._launches = []
            self.store(strand())
            nests.append([nest for launch in self._launches for nest in launch.nests])
        recurrence = Recurrence(turns, tuple(map(len, nests)))
        self._launches = [*earlier, Launch([nest for own in nests for nest in own], self.target, recurrence)]

    def _current(self, x: Tensor) -> tuple[Tensor, Value | None]:
        """The latest form of a value's tensor, and the value if it is not stored yet."""
        value = self._values.get(x)
        return (self._tensors[value], value if value in self.unstored else None) if value else (x, None)


def _nest(stores: Stores) -> Nest:
    shape, targets = stores[0][0].shape, tuple(home.memory for home, _ in stores if home.memory)
    if not all(home.shape == x.shape == shape and home.dtype == x.dtype for home, x in stores):
        raise AssertionError("A store does not fit its home.")  # the comparison guards it
    return Nest(shape, targets, tuple(x.expr for _, x in stores))


def _window(layout: Layout) -> Tensor:
    return Tensor(layout.shape, Load(layout.base.tensor.dtype, layout.base, layout.strides, layout.offset))


def _is_outer(x: Tensor) -> bool:
    """Whether it is a short formula, of which no operand varies along both of the last two axes."""
    if x.pending or x.rank < 2 or min(map(hint, x.shape[-2:])) == 1 or len(exprs := walk([x.expr])) > _LONGEST_MASK:
        return False
    accesses = [expr for expr in exprs if isinstance(expr, Load)]
    return all(not load.shift and any(alike(stride, 0) for stride in load.strides[-2:]) for load in accesses)


def _needs_copy(output: Tensor) -> bool:
    """Generated code gathers a strided output faster than NumPy would."""
    return output.memory is not None and not alike(output.memory.strides, dense_strides(output.shape))


def _substituted(x: Tensor, stand_in: Load, content: Tensor) -> Tensor:
    done: dict[Expr, Expr] = {load: content.expr for load in loads([x.expr]) if load.source is stand_in.source}
    if x.shape != content.shape:
        raise AssertionError("A part does not fit its region.")
    return Tensor(x.shape, rewrite(x.expr, lambda load: load, done))
