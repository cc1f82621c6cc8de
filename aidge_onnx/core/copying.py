"""Copies of a graph, whole or in part."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.order import needed_for
from aidge_onnx.core.types import Type
from aidge_onnx.errors import InputError

if TYPE_CHECKING:
    from aidge_onnx.core.graph import Graph


def clone(graph: Graph) -> Graph:
    return _fill(_empty_like(graph), graph, graph.values, graph.nodes, graph.inputs, graph.outputs, {})


def extract(graph: Graph, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> Graph:
    given = dict.fromkeys(graph.value(name) for name in inputs or ())
    wanted = graph.outputs if outputs is None else [graph.value(name) for name in outputs]
    needed = needed_for(wanted, given)
    nodes = [node for node in graph.nodes if node in needed]
    used = {*given, *wanted, *(value for node in nodes for value in (*node.reads(), *node.results))}
    for value in given:
        if value.producer and value.producer in needed:
            raise InputError(f"{value.name!r} cannot be an input: {value.producer.describe()} must still run.")
    others = [value for value in graph.inputs if value in used and value not in given]
    if inputs is not None and (missing := [value.name for value in others if value.constant is None]):
        raise InputError(f"The outputs also depend on {', '.join(map(repr, missing))}; add them to the inputs.")
    values = [value for value in graph.values if value in used]
    part = _fill(_empty_like(graph), graph, values, nodes, [*given, *others], wanted, {})
    for value in given:
        if not value.is_input:
            part.value(value.name).constant = None
    return part


def isolate(nodes: Sequence[Node], types: Mapping[Value, Type | None], constants: Mapping[Value, Array]) -> Graph:
    """A graph of these nodes alone, with inputs of these types, in their order, and the last one's results."""
    source = nodes[0].graph
    graph = type(source)()
    graph.model.opsets, graph.model.functions = dict(source.model.opsets), source.model.functions
    copies = {value: graph.new_value(graph.fresh_name(value.name), type) for value, type in types.items()}
    graph.inputs = list(copies.values())
    copies |= {value: graph.add_weight(graph.fresh_name(value.name), data) for value, data in constants.items()}
    for node in nodes:
        copies |= {value: graph.new_value(graph.fresh_name(value.name)) for value in node.results}
        copy_node(node, graph, copies).origin = node
    graph.outputs = [copies[value] for value in nodes[-1].results]
    return graph


def copy_node(node: Node, into: Graph, copies: dict[Value, Value]) -> Node:
    """Copy a node and its subgraphs. `copies` maps its results and whatever it reads to values of `into`."""
    bodies = {
        name: _fill(into.subgraph(), body, body.values, body.nodes, body.inputs, body.outputs, copies)
        for name, body in node.op.bodies.items()
    }
    copy = into.add_node(
        node.op.replace(**bodies) if bodies else node.op,
        [value and copies.get(value, value) for value in node.inputs],
        [value and copies[value] for value in node.outputs],
        name=node.name,
    )
    copy.backend, copy.spelling = node.backend, node.spelling
    return copy


def _empty_like(graph: Graph) -> Graph:
    model = graph.model
    copy = dataclasses.replace(
        model, opsets=dict(model.opsets), functions=dict(model.functions), names=model.names.copy()
    )
    return type(graph)(model=copy)


def _fill(
    copy: Graph,
    graph: Graph,
    values: Iterable[Value],
    nodes: Iterable[Node],
    inputs: Iterable[Value],
    outputs: Iterable[Value],
    copies: dict[Value, Value],
) -> Graph:
    copy.name, copy.spelling = graph.name, graph.spelling
    for value in values:
        twin = copies[value] = copy.new_value(value.name, value.type)
        twin.declared, twin.constant, twin.numbers = value.declared, value.constant, value.numbers
        twin.implicit, twin.spelling, twin.exponent = value.implicit, value.spelling, value.exponent
        twin.gain = value.gain
    for node in nodes:
        copy_node(node, copy, copies)
    copy.inputs = [copies[value] for value in inputs]
    copy.outputs = [copies.get(value, value) for value in outputs]
    return copy
