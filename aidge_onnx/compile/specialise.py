"""Specialising a stretch of a graph to the data at hand: types are inferred, constants folded, calls inlined.

A stretch ends before the first node that reads a result whose shape depends on data. The next one is specialised
when that shape is known, so every node is always planned with the exact types of its inputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from aidge_onnx.backends.registry import FORWARD, REFERENCE
from aidge_onnx.backends.transfers import has_own_memory
from aidge_onnx.compile.nested import Nested
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.graph import Graph, Model
from aidge_onnx.core.limits import FOLDED_BYTES, check_size
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.order import needed_for
from aidge_onnx.core.types import Data, MapType, Type, type_of
from aidge_onnx.errors import LimitError, ModelError
from aidge_onnx.inference.folding import fold
from aidge_onnx.inference.node import infer_node
from aidge_onnx.ops.control_flow import If
from aidge_onnx.protos.functions import called_function, function_body

if TYPE_CHECKING:
    from aidge_onnx.runtime.executor import Executor

Copies = dict[Value, Value]


@dataclass
class State:
    """The values that are alive between two stretches of one call."""

    data: dict[Value, Data]
    fixed: set[Value] = field(default_factory=set)
    """Those that were folded: they follow from weights and shapes, so code may be specialised to them."""


@dataclass
class Stretch:
    """A private graph that does the work of the nodes up to `end`, and the state for which it is right."""

    graph: Graph
    end: int = 0
    types: dict[Value, Type | None] = field(default_factory=dict)
    """The types that it assumes for the values that it takes from the state."""
    constants: dict[Value, Array] = field(default_factory=dict)
    """The data that it assumes for the folded values that it takes from the state."""
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    """The values of the user's graph that stand behind the private graph's inputs and outputs."""
    folded: dict[Value, Array] = field(default_factory=dict)
    """Its results that need no running."""
    operands: dict[Node, list[Value | None]] = field(default_factory=dict)
    """For each node of the user's graph, the copies of its inputs and then of its outputs."""


def live_nodes(graph: Graph) -> list[Node]:
    """The nodes that have to run, in order."""
    needed = needed_for(graph.outputs, set(graph.captures))
    return [node for node in graph.nodes if node in needed and all(v.constant is None for v in node.results)]


class Specialiser:
    def __init__(self, executor: Executor, state: State) -> None:
        self.executor, self.state = executor, state
        model = executor.graph.model
        self.graph = Graph(model=Model(model.opsets, functions=model.functions))
        self.stretch = Stretch(self.graph)
        self._open: set[Value] = set()  # their shapes depend on data
        self._permanent: set[Value] = set()  # constants that do not depend on shapes either
        self._inputs: list[Value] = []
        self._budget = FOLDED_BYTES.value

    def run(self, start: int) -> Stretch:
        nodes, stretch = self.executor.nodes, self.stretch
        copies: Copies = {}
        stretch.end = start
        while stretch.end < len(nodes) and self._add(nodes[stretch.end], copies, self.executor.caller):
            stretch.end += 1
        for node in nodes[start : stretch.end]:
            for value in node.results:
                if self.executor.last_use.get(value, -1) >= stretch.end:
                    if (constant := copies[value].constant) is not None:
                        stretch.folded[value] = constant
                    else:
                        stretch.outputs.append(value)
        self.graph.outputs = [copies[value] for value in stretch.outputs]
        self.graph.prune()
        self.graph.inputs = [copy for copy in self._inputs if copy.is_used]
        stretch.inputs = [copy.origin for copy in self.graph.inputs if copy.origin]
        return stretch

    def _operand(self, value: Value, copies: Copies) -> Value:
        if value not in copies:
            name = self.graph.fresh_name(value.name)
            if value in self.state.fixed:
                copy = self.graph.add_weight(name, self.state.data[value])
                self.stretch.constants[value] = self.state.data[value]
            elif value in self.state.data:
                self.stretch.types[value] = type = type_of(self.state.data[value])
                # A dict does not tell its dtypes.
                copy = self.graph.new_value(name, value.type if isinstance(value.type, MapType) else type)
                self._inputs.append(copy)
            elif value.constant is not None:
                copy = self.graph.add_weight(name, self.executor.weight(value))
                self._permanent.add(copy)
            else:
                raise ModelError(f"{value.name!r} is read, but it is no input, no weight and no node's output.")
            copy.origin, copy.spelling = value, value.spelling
            copies[value] = copy
        return copies[value]

    def _add(self, node: Node, copies: Copies, caller: Node | None) -> bool:
        """Add a node's work, or return False if it has to wait for data. `caller` is set within a function."""
        if any(copies.get(value) in self._open for value in node.reads()):
            return False
        inputs = [value and self._operand(value, copies) for value in node.inputs]
        if called_function(node):
            results = self._call(node, inputs, caller)
        elif node.op.bodies:
            results = self._branch(node, inputs, copies, caller) or self._nest(node, inputs, copies, caller)
        else:
            results = self._operator(node, inputs, caller)
        for value, copy in zip(node.results, results, strict=True):
            copies[value] = copy
            if caller is None and copy.producer and copy.producer.origin is node:
                copy.origin = value
        if caller is None:
            self.stretch.operands[node] = [*inputs, *(value and copies[value] for value in node.outputs)]
        return True

    def _emit(self, node: Node, op: Operator, inputs: Sequence[Value | None], caller: Node | None) -> Node:
        outputs = [value and self.graph.fresh_name(value.name) for value in node.outputs]
        copy = self.graph.add_node(op, inputs, outputs, name=node.name)
        copy.origin = caller or node
        copy.backend = copy.origin.backend
        return copy

    def _operator(self, node: Node, inputs: Sequence[Value | None], caller: Node | None) -> Sequence[Value]:
        copy = self._emit(node, node.op, inputs, caller)
        if all(value.type for value in copy.reads()):
            for value, type in zip(copy.outputs, infer_node(copy), strict=True):
                if value:
                    value.type = type
        backend = self.executor.options.backend_of(copy)
        if not FORWARD.serves(copy.op, backend):
            return self._call(copy, inputs, copy.origin)
        try:
            for value in copy.results:
                if value.is_static:
                    check_size(value.tensor.dims, value.tensor.dtype.itemsize)
        except LimitError as error:
            raise LimitError(f"In {copy.describe()}: {error}") from error
        if constants := self._fold(node, copy, REFERENCE if has_own_memory(backend) else backend):
            return constants
        self._open.update(value for value in copy.results if not value.is_static)
        return copy.results

    def _fold(self, node: Node, copy: Node, backend: str) -> list[Value] | None:
        size = sum(value.tensor.nbytes for value in copy.results if value.is_static)
        permanent = all(value in self._permanent for value in copy.reads())
        memo = self.executor.folded if permanent and node.graph is self.executor.graph else {}
        results = memo.get(node) or (fold(copy, backend) if size <= self._budget else None)
        if results is None:
            return None
        memo[node] = results
        self._budget -= sum(x.nbytes for x in results if x is not None)
        pairs = zip(copy.outputs, results, strict=True)
        constants = [self.graph.literal(data, value.name) for value, data in pairs if value]
        self._permanent.update(constants if permanent else ())
        return constants

    def _inline(self, body: Graph, copies: Copies, caller: Node | None) -> list[Value] | None:
        """The body's outputs, or None if it has to wait for data. What it added by then is dead, and is pruned."""
        if all(self._add(node, copies, caller) for node in live_nodes(body)):
            return [self._operand(value, copies) for value in body.outputs]
        return None

    def _call(self, node: Node, inputs: Sequence[Value | None], caller: Node | None) -> Sequence[Value]:
        body, given = function_body(node), [value for value in inputs if value]
        if body is None:
            FORWARD.find(node, self.executor.options.backend_of(node))  # raises, listing the kernels
        assert body is not None
        inlined = self._inline(body, dict(zip(body.inputs, given, strict=True)), caller or node)
        if inlined is not None:
            return inlined
        nested = Nested(None, {"body": self.executor.child(body, caller or node, keep=False)}, len(given), ())
        return self._open_results(self._emit(node, nested, given, caller))

    def _branch(
        self, node: Node, inputs: Sequence[Value | None], copies: Copies, caller: Node | None
    ) -> list[Value] | None:
        """Inline the branch that an If with a constant condition takes."""
        condition = inputs[0].constant if isinstance(node.op, If) and inputs and inputs[0] else None
        if not isinstance(node.op, If) or condition is None or condition.size != 1 or condition.dtype.kind != "b":
            return None
        branch = node.op.then_branch if condition.item() else node.op.else_branch
        outputs = self._inline(branch, copies, caller) if len(branch.outputs) == len(node.outputs) else None
        for inner in branch.all_nodes() if outputs is None else ():
            self.stretch.operands.pop(inner, None)
        return outputs and [copy for value, copy in zip(node.outputs, outputs, strict=True) if value]

    def _nest(self, node: Node, inputs: Sequence[Value | None], copies: Copies, caller: Node | None) -> list[Value]:
        captures = tuple(value for value in node.captures if value.fixed is None)
        executors = {name: self.executor.child(body, caller) for name, body in node.op.bodies.items()}
        operands = [*inputs, *(self._operand(value, copies) for value in captures)]
        return self._open_results(self._emit(node, Nested(node.op, executors, len(inputs), captures), operands, caller))

    def _open_results(self, node: Node) -> list[Value]:
        self._open.update(node.results)
        return node.results
