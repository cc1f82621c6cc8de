"""A graph as it stood at one moment, in running order."""

from collections.abc import Mapping

from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.order import needed_for
from aidge_onnx.errors import ModelError


class Outline:
    def __init__(self, graph: Graph, caller: Node | None = None, weights: Mapping[Value, Array] | None = None) -> None:
        self.graph, self.weights = graph, weights or {}
        self.caller = caller
        """Within a function, the node of the user's graph that calls it."""
        self.inputs, self.outputs, self.nodes = graph.inputs, graph.outputs, live_nodes(graph)
        self.last_use = {value: position for position, node in enumerate(self.nodes) for value in node.reads()}
        self.last_use |= dict.fromkeys(graph.outputs, len(self.nodes))

    def weight(self, value: Value) -> Array:
        """From `weights` if it is there, so that a call never mixes old data with what another thread has set."""
        if (data := self.weights.get(value, value.constant)) is None:
            raise ModelError(f"{value.name!r} is an output, but nothing produces it.")
        return data


def live_nodes(graph: Graph) -> list[Node]:
    """The nodes that have to run, in order."""
    needed = needed_for(graph.outputs, set(graph.captures))
    return [node for node in graph.nodes if node in needed and all(v.constant is None for v in node.results)]
