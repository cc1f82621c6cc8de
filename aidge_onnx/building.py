"""The shortest way to a graph."""

from collections.abc import Iterable, Sequence
from typing import Any

from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.literals import settle
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import Dim
from aidge_onnx.inference.graph import infer_types


def sequential(ops: Iterable[Operator], dtype: Any = "float32", shape: Sequence[Dim] | None = None) -> Graph:
    """A chain from one input, called "input", to one output, called "output"."""
    graph = Graph("sequential")
    value = graph.add_input("input", dtype, shape)
    for position, op in enumerate(list(ops) or [Identity()]):
        value = graph.add(op, value, name=f"{type(op).__name__}_{position}")
    graph.add_output(value, "output")
    infer_types(graph)
    for node in graph.nodes:  # inference passes over a number that cannot be held
        settle(node.op, node.inputs)
    return graph
