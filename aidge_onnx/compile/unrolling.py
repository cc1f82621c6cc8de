"""Specialising for a target that runs only a fixed list of its own operators."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.registry import REFERENCE
from aidge_onnx.compile.integers import make_integer
from aidge_onnx.compile.openings import Openings
from aidge_onnx.compile.outline import Outline
from aidge_onnx.compile.specialise import Copies, Known, Specialiser, Stretch
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.errors import UnsupportedError
from aidge_onnx.inference.node import infer_node
from aidge_onnx.ops.axes import axis_of
from aidge_onnx.protos.functions import has_standard_body

MOST_UNROLLED = 20_000
"""Nodes, in all the repetitions of one loop and of those within it."""


def unrolled(graph: Graph, has_kernel: Callable[[Operator], bool]) -> Stretch:
    """The first stretch as an integer graph, with the loops that no data steers written out.

    An operator without a kernel becomes the nodes that define it, if there are any.
    """
    stretch = _Unroller(graph, has_kernel).run()
    make_integer(stretch, Options(REFERENCE))
    return stretch


class _Unroller(Specialiser):
    def __init__(self, graph: Graph, has_kernel: Callable[[Operator], bool]) -> None:
        openings = Openings({}, {value: value.type for value in graph.inputs}, {})
        openings.restart()
        super().__init__(Outline(graph), openings, Options(REFERENCE), Known(), set())
        self._has_kernel = has_kernel
        self._written = Counter[Node]()

    def _operator(self, node: Node, inputs: Sequence[Value | None], caller: Node | None) -> Sequence[Value]:
        results = super()._operator(node, inputs, caller)
        copy = results[0].producer if results else None
        if copy and copy.op is node.op and not (self._has_kernel(copy.op) or copy.op.is_random(inputs)):
            with suppress(UnsupportedError):
                return self._call(copy, inputs, copy.origin) if has_standard_body(copy.op) else results
        return results

    def _nest(self, node: Node, inputs: Sequence[Value | None], copies: Copies, caller: Node | None) -> list[Value]:
        outer, results = {value: self._operand(value, copies) for value in node.captures}, None
        if isinstance(node.op, ops.Loop):
            results = self._loop(node.op, inputs, outer, caller or node)
        elif isinstance(node.op, ops.Scan) and not node.op.batched:
            results = self._scan(node.op, [value for value in inputs if value], outer, caller or node)
        if results is None or len(results) < len(node.outputs):
            return super()._nest(node, inputs, copies, caller)
        return [copy for value, copy in zip(node.outputs, results, strict=False) if value]

    def _loop(self, op: ops.Loop, inputs: Sequence[Value | None], outer: Copies, origin: Node) -> list[Value] | None:
        (trips, condition), state = [*inputs, None][:2], [value for value in inputs[2:] if value]
        limit, split = _number(trips) if trips else np.inf, 1 + len(state)
        if limit is None or len(op.body.inputs) != 1 + split or len(op.body.outputs) < split:
            return None
        proceed, rows = condition or self._counter(True, op.body.inputs[1]), []
        for iteration in count():
            goes_on = iteration < limit and (True if trips and not condition else _number(proceed))
            if not goes_on:
                break
            given = self._counter(iteration, op.body.inputs[0]), proceed, *state
            if not (results := self._repetition(op.body, given, outer, origin)):
                return None
            proceed, state = results[0], results[1:split]
            rows.append(results[split:])
        if goes_on is None or not _are_stackable(rows):
            return None
        return [*state, *(self._stacked(column, 0, origin) for column in zip(*rows, strict=True))]

    def _scan(self, op: ops.Scan, inputs: list[Value], outer: Copies, origin: Node) -> list[Value] | None:
        if len(inputs) != len(op.body.inputs):
            return None
        state, scanned, rows = (
            inputs[: op.num_states],
            list(zip(inputs[op.num_states :], op.input_axes, strict=True)),
            [],
        )
        if len(lengths := {x.tensor.dims[axis] for x, axis in scanned}) != 1:
            return None
        for step in range(lengths.pop()):
            indices = [~step if backwards else step for backwards in op.scan_input_directions or [0] * len(scanned)]
            items = [
                self._apply(ops.Gather(axis), origin, x, np.int64(i))
                for (x, axis), i in zip(scanned, indices, strict=True)
            ]
            if not (results := self._repetition(op.body, [*state, *items], outer, origin)):
                return None
            state = results[: op.num_states]
            rows.append(results[op.num_states :])
        if not _are_stackable(rows):
            return None
        backwards = op.scan_output_directions or [0] * op.num_scan_outputs
        columns = zip(zip(*rows, strict=True), op.output_axes, backwards, strict=False)
        return [*state, *(self._stacked(each[:: -1 if back else 1], axis, origin) for each, axis, back in columns)]

    def _repetition(self, body: Graph, inputs: Sequence[Value], outer: Copies, origin: Node) -> list[Value] | None:
        self._written[origin] += len(body.nodes) + 1
        if self._written[origin] > MOST_UNROLLED:
            return None
        results = self._inline(body, outer | dict(zip(body.inputs, inputs, strict=True)), origin)
        return results if results and all(value.is_static for value in results) else None

    def _counter(self, content: int, formal: Value) -> Value:
        return self.graph.literal(np.full((1,) if formal.shape else (), content, bool if content is True else np.int64))

    def _stacked(self, items: Sequence[Value], axis: int, origin: Node) -> Value:
        axis = axis_of(axis, len(items[0].tensor.dims) + 1)
        parts = [self._apply(ops.Unsqueeze(), origin, item, np.array([axis], np.int64)) for item in items]
        return self._apply(ops.Concat(axis), origin, *parts)

    def _apply(self, op: Operator, origin: Node, *inputs: Any) -> Value:
        node = self.graph.add_node(op, inputs)
        node.origin, node.results[0].type = origin, infer_node(node)[0]
        return node.results[0]


def _number(value: Value) -> Any:
    return None if value.constant is None or value.constant.size != 1 else value.constant.item()


def _are_stackable(rows: Sequence[Sequence[Value]]) -> bool:
    return all(len({value.type for value in column}) == 1 for column in zip(*rows, strict=True))
