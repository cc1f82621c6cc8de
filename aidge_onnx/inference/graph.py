"""The types of a whole graph, as far as they are known before any input is."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import zip_longest

from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.fields import comparable
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.literals import settle
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.errors import AidgeError
from aidge_onnx.inference.folding import fold
from aidge_onnx.inference.node import SMALL, infer_node
from aidge_onnx.protos.functions import function_body

_FUNCTION_DEPTH = 8
_FUNCTION_NODES = 100_000


def infer_types(graph: Graph) -> None:
    """Set the type of every value that a node produces. What cannot be inferred is left unknown.

    A node that cannot take its inputs is not an error here, since the graph must still load and export.
    """
    Inference().graph(graph)


class Inference:
    """Types nodes in order. On the way it learns the data of small values that no input bears on: `folded`."""

    def __init__(self) -> None:
        self.folded: dict[Value, Array] = {}
        self.failures: dict[Node, NodeError] = {}
        """The nodes that cannot take their inputs."""
        self.function_nodes = 0
        self._calls: dict[Hashable, list[Type | None] | None] = {}

    def graph(self, graph: Graph, depth: int = 0) -> None:
        for node in graph.nodes:
            for body in node.op.bodies.values():
                given: Sequence[Type | None] = ()
                with suppress(ValueError):
                    given = node.op.body_inputs(node.inputs)
                for position, (formal, type) in enumerate(zip_longest(body.inputs, given)):
                    if formal:
                        formal.type = self.formal_type(node, position, formal, type)
                self.graph(body, depth)
            if not any(value.constant is not None for value in node.results):
                self.node(node, depth)

    def node(self, node: Node, depth: int = 0) -> None:
        with suppress(AidgeError):  # on the node itself, since the probe may have only copies of its literals
            settle(node.op, node.inputs)
        probe = self._probe(node)
        types: list[Type | None] = [None] * len(node.outputs)
        try:
            types = infer_node(probe)
        except NodeError as error:
            self.failures[node] = error
        else:
            with suppress(AidgeError):
                types = types if any(types) else self._through_body(node, depth) or types
        for value, twin, inferred in zip(node.outputs, probe.outputs, types, strict=True):
            if value and twin:
                twin.type = inferred
                value.type = self.result_type(value, inferred)
        small = all(value.is_static and value.tensor.size <= SMALL for value in probe.results)
        if small and all(value.fixed is None or value.fixed.size <= SMALL for value in probe.reads()):
            with suppress(AidgeError):
                results = zip(node.outputs, fold(probe) or (), strict=False)
                self.folded.update((value, data) for value, data in results if value and data is not None)

    def data(self, value: Value | None) -> Array | None:
        """What a value holds on every call, if that is known."""
        return self.folded.get(value, value.fixed) if value else None

    def small(self, value: Value | None) -> Array | None:
        """The same, if it is small enough to bear on a shape."""
        return data if (data := self.data(value)) is not None and data.size <= SMALL else None

    def formal_type(self, node: Node, position: int, formal: Value, given: Type | None) -> Type | None:
        """The type of a subgraph's input, which need not be declared. Its node hands it `given`."""
        return formal.type or given

    def result_type(self, value: Value, inferred: Type | None) -> Type | None:
        return _with_hints(value, inferred)

    def _probe(self, node: Node) -> Node:
        """The node, or if it reads folded values, a stand-in that reads them as constants."""
        if node.op.bodies or not any(value in self.folded for value in node.inputs):
            return node
        scratch = Graph()

        def twin(value: Value) -> Value:
            copy = Value(scratch, value.name, value.type)
            copy.constant, copy.numbers = self.data(value), value.numbers
            return copy

        inputs, outputs = ([value and twin(value) for value in values] for values in (node.inputs, node.outputs))
        return Node(scratch, node.op, inputs, outputs, node.name)

    def _through_body(self, node: Node, depth: int) -> list[Type | None] | None:
        affordable = depth < _FUNCTION_DEPTH and self.function_nodes < _FUNCTION_NODES
        if not affordable or node.op.bodies or not all(value.type for value in node.reads()):
            return None
        constants = tuple(comparable(self.small(value)) for value in node.inputs)
        key = node.op, tuple(value and value.type for value in node.inputs), constants, *map(bool, node.outputs), depth
        if key not in self._calls:
            self._calls[key] = self._body_types(node, depth)
        return self._calls[key]

    def _body_types(self, node: Node, depth: int) -> list[Type | None] | None:
        if (body := function_body(node)) is None:
            return None
        self.function_nodes += len(body.nodes)
        for formal, actual in zip(body.inputs, node.reads(), strict=True):
            formal.type = actual.type
            if (data := self.data(actual)) is not None:
                self.folded[formal] = data
        self.graph(body, depth + 1)
        results = iter(body.outputs)
        return [next(results).type if value else None for value in node.outputs]


def _with_hints(value: Value, inferred: Type | None) -> Type | None:
    """Declared types are often stale, so they only fill gaps, and shapes are taken for the graph's outputs alone."""
    declared = value.declared
    if not isinstance(declared, TensorType) or not isinstance(inferred, TensorType | None):
        return inferred or declared
    inferred = inferred or TensorType(declared.dtype)
    if not value.is_output or declared.shape is None:
        return inferred
    if inferred.shape is None:
        return TensorType(inferred.dtype, tuple(dim if isinstance(dim, str) else None for dim in declared.shape))
    if len(inferred.shape) != len(declared.shape):
        return inferred
    pairs = zip(inferred.shape, declared.shape, strict=True)
    return TensorType(inferred.dtype, tuple(b if a is None and isinstance(b, str) else a for a, b in pairs))
