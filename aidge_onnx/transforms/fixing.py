"""A whole graph at fixed shapes, for targets that cannot wait for data to tell a shape."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.registry import REFERENCE
from aidge_onnx.compile.outline import live_nodes
from aidge_onnx.compile.specialise import Stretch
from aidge_onnx.compile.support import Unsupported, find_unsupported
from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Dim, TensorType
from aidge_onnx.errors import InputError
from aidge_onnx.ops.cast import Cast, Convert
from aidge_onnx.transforms.shapes.setting import set_shapes
from aidge_onnx.transforms.surgery import freeze_weights

Shapes = Mapping[str, Sequence[Dim] | Dim]


def with_fixed_inputs(graph: Graph, shapes: Shapes | None) -> Graph:
    """A copy with these shapes, whose weights are constants and whose nodes know no backend."""
    if not isinstance(graph, Graph):
        raise InputError(f"Expected a Graph, such as load_onnx gives, but got {type(graph).__name__}.")
    shapes = dict(shapes or {})
    empty: dict[str, Any] = {name: shape for name, shape in shapes.items() if _is_empty_form(graph, name, shape)}
    shapes = {name: shape for name, shape in shapes.items() if name not in empty}
    graph = set_shapes(graph, shapes) if shapes else graph.clone()
    for name, shape in empty.items():
        graph.value(name).type = TensorType(graph.value(name).tensor.dtype, tuple(map(int, shape)))
    freeze_weights(graph)
    for node in graph.all_nodes():
        node.backend = None
        if isinstance(node.op, Convert):
            node.op = Cast(node.op.to) if node.op.to else Identity()
    return graph


def _is_empty_form(graph: Graph, name: str, shape: Any) -> bool:
    """Whether this shape fits an input and has a size of 0, which `set_shapes` does not take."""
    own = next((value.shape for value in graph.required_inputs if value.name == name), None)
    if not (own and isinstance(shape, tuple | list) and len(shape) == len(own) and 0 in shape):
        return False
    return all(new == old or (not isinstance(old, int) and new >= 0) for old, new in zip(own, shape, strict=True))


@dataclass(frozen=True)
class Whole:
    stretch: Stretch
    unsupported: list[Unsupported]
    cut_off: list[Node]
    """The nodes that have no types before the data is there, so that only their operators can be looked at."""


def specialise_whole(graph: Graph, specialise: Callable[[Graph], Stretch]) -> Whole:
    """As much as has types in advance. If that is not all, the graph's outputs are moved to where it ends."""
    unsupported = find_unsupported(graph, Options(REFERENCE))
    untyped = {node for value in graph.inputs if not value.is_static for node, _ in value.uses}
    cut_off = _cut_off(graph, untyped | {item.node for item in unsupported})
    while True:
        nodes = live_nodes(graph)
        stretch = specialise(graph)
        if stretch.end == len(nodes):
            return Whole(stretch, unsupported, cut_off)
        cut_off += _cut_off(graph, {nodes[stretch.end]})


def _cut_off(graph: Graph, nodes: set[Node]) -> list[Node]:
    """Leave out these nodes and all behind them."""
    outputs, gone = list(graph.outputs), []
    for node in live_nodes(graph):
        if node in nodes or any(value.producer in nodes for value in node.reads()):
            nodes.add(node)
            gone.append(node)
            outputs += node.reads()
    if nodes:
        graph.outputs = [value for value in outputs if value.graph is graph and value.producer not in nodes]
    return gone
