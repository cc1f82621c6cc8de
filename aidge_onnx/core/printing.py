"""A graph as text, and labels that tell its nodes apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from aidge_onnx.core.node import Node
from aidge_onnx.errors import printable

if TYPE_CHECKING:
    from aidge_onnx.core.graph import Graph


def lines(graph: Graph, indent: str = "") -> Iterator[str]:
    yield f"{indent}graph {printable(graph.name)}({', '.join(map(repr, graph.required_inputs))}):"
    for value in graph.values:
        if value.constant is not None and value.producer is None and (value.is_used or not value.implicit):
            content = f" = {value.constant.tolist()!r}" if value.constant.size <= 8 else ""
            yield f"{indent}    weight {value!r}{content}"
    for node in graph.nodes:
        yield f"{indent}    {node!r}"
        for body in node.op.bodies.values():
            yield from lines(body, indent + " " * 8)
    yield f"{indent}    return {', '.join(printable(value.name) for value in graph.outputs)}"


def labels(graph: Graph) -> dict[Node, str]:
    """For each node, in subgraphs too: its name, or where that is empty or shared, something like `Relu#12`."""
    nodes = list(graph.all_nodes())
    names = Counter(node.name for node in nodes)
    result = {}
    for position, node in enumerate(nodes):
        label = node.name
        if not label or names[label] > 1:
            label = f"{node.name or node.op_type}#{position}"
            while label in names:
                label += "'"
        result[node] = label
    return result
