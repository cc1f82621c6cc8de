"""Types that hold on every call, for edits that rely on them.

`forward` enforces the dtype, the rank and the sizes of a tensor that it is given. It holds no dimension to its name,
and checks nothing that a file declares for outputs, for the inputs of subgraphs or for the tensors of a sequence.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import OptionalType, TensorType, Type
from aidge_onnx.inference.graph import Inference
from aidge_onnx.ops.control_flow import Loop, any_shape, either


class Proven(Inference):
    """Takes no declared shape as a hint. `states` is what is true of each Loop's states in every iteration."""

    def __init__(self, root: Graph, states: dict[Value, Type | None] | None = None) -> None:
        super().__init__()
        self.root, self.states = root, {} if states is None else states

    def formal_type(self, node: Node, position: int, formal: Value, given: Type | None) -> Type | None:
        if not isinstance(node.op, Loop):
            return given or any_shape(formal.type)
        if position < 2:  # the counter and the condition are scalars, or vectors of one where they are so declared
            return formal.type if position == 0 and formal.shape in ((), (1,)) else any_shape(given)
        initial = node.inputs[position] if position < len(node.inputs) else None
        if initial is None or node.graph.model is not self.root.model:  # a function's body is typed only once
            return given
        return _widened(initial.type, self.states.get(formal, initial.type))

    def result_type(self, value: Value, inferred: Type | None) -> Type | None:
        node = value.producer
        is_stacked = node and isinstance(node.op, Loop) and value in node.outputs[len(node.inputs) - 2 :]
        if is_stacked and isinstance(inferred, TensorType) and inferred.shape:  # without an iteration it is empty
            return TensorType(inferred.dtype, (None,) * len(inferred.shape))
        return inferred or any_shape(value.declared)


class Named(Proven):
    """Gives each open dimension of the outer graph a name of its own, so that equal names stand for equal sizes."""

    def result_type(self, value: Value, inferred: Type | None) -> Type | None:
        type = super().result_type(value, inferred)
        return _named(value, type) if value.graph is self.root else type


_Kind = TypeVar("_Kind", bound=Proven)


def prove(graph: Graph, kind: type[_Kind], known: Mapping[Value, Array] | None = None) -> _Kind:
    """Type the graph from its inputs, some of which may be `known`.

    What is assumed of a Loop's states is widened until its body keeps it.
    """
    states: dict[Value, Type | None] = {}
    while True:
        inference = kind(graph, states)
        inference.folded.update(known or {})
        inference.graph(graph)
        widened = {formal: _widened(formal.type, result.type) for formal, result in _states(graph)}
        states = {formal: _widened(type, states.get(formal, type)) for formal, type in widened.items()}
        if states == inference.states or all(type == formal.type for formal, type in widened.items()):
            inference.states = states
            return inference


@contextmanager
def proven_types(graph: Graph, kind: type[_Kind], known: Mapping[Value, Array] | None = None) -> Iterator[_Kind]:
    """Within the block the graph has only proven types. Then each value gets back the type that its name had."""
    usual = {(part, value.name): value.type for part in graph.graphs() for value in part.values}
    for value in graph.inputs:
        value.type = _enforced(value, value.type)
    yield prove(graph, kind, known)
    for part in graph.graphs():
        for value in part.values:
            if value.is_input or value.constant is None:
                value.type = usual.get((part, value.name)) or nameless(value.type)


def _states(graph: Graph) -> Iterator[tuple[Value, Value]]:
    for node in graph.all_nodes():
        if isinstance(node.op, Loop):
            yield from zip(node.op.body.inputs[2:], node.op.body.outputs[1:], strict=False)


def _widened(a: Type | None, b: Type | None) -> Type | None:
    try:
        return either(a, b)
    except ValueError:  # the dtypes differ, which the Loop itself reports
        return any_shape(a)


def _enforced(value: Value, type: Type | None) -> Type | None:
    if isinstance(type, OptionalType):
        return OptionalType(_enforced(value, type.element))
    return _named(value, nameless(type))


def nameless(type: Type | None) -> Type | None:
    if not isinstance(type, TensorType) or type.shape is None:
        return any_shape(type)
    return TensorType(type.dtype, tuple(dim if isinstance(dim, int) else None for dim in type.shape))


def _named(value: Value, type: Type | None) -> Type | None:
    if not isinstance(type, TensorType) or type.shape is None:
        return type
    return TensorType(
        type.dtype, tuple(f"{value.name}[{i}]" if dim is None else dim for i, dim in enumerate(type.shape))
    )
