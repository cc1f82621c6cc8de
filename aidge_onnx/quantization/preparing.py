"""The float graph that is quantized: typed, folded, and with a name of its own for each node."""

from collections.abc import Container, Iterable

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node
from aidge_onnx.core.printing import labels
from aidge_onnx.errors import InputError, did_you_mean
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.quantization.selection import fragile
from aidge_onnx.transforms.opsets.retarget import retarget
from aidge_onnx.transforms.simplify import simplify
from aidge_onnx.transforms.surgery import freeze_weights, substitute


def prepared(graph: Graph, opset: int, keep: Iterable[str]) -> tuple[Graph, set[str]]:
    """A copy at this opset or later, and the names of its nodes that `keep` stands for."""
    graph = graph.clone()
    name_nodes(graph)
    kept = named_nodes(graph, keep)
    names, results = {node.name for node in kept}, {value.name for node in kept for value in node.results}
    freeze_weights(graph)
    graph = simplify(retarget(graph, opset) if graph.model.opsets.get("", opset) < opset else graph)
    name_nodes(graph)
    names |= {node.name for node in graph.nodes if any(value.name in results for value in node.results)}
    apart = names | {node.name for node in fragile(graph)}
    for node in graph.nodes:
        _take_in_bias(node, apart)
    graph.prune()
    infer_types(graph)
    return graph, names


def named_nodes(graph: Graph, names: Iterable[str]) -> list[Node]:
    """Each name is the label of a node, or else that of a result, or else an operator's."""
    meanings: dict[str, list[Node]] = {}
    for node in graph.nodes:
        meanings.setdefault(node.op_type, []).append(node)
    meanings |= {value.name: [node] for node in graph.nodes for value in node.results}
    meanings |= {label: [node] for node, label in labels(graph).items() if node.graph is graph}
    nodes = []
    for name in [names] if isinstance(names, str) else names:
        if isinstance(name, str) and name not in meanings and "..." in name:  # as the report shortens it
            start, _, end = name.partition("...")
            fitting = [label for label in labels(graph).values() if label.startswith(start) and label.endswith(end)]
            name = fitting[0] if len(fitting) == 1 else name
        if not isinstance(name, str) or name not in meanings:
            raise InputError(f"There is no node named {name!r} to keep.{did_you_mean(str(name), meanings)}")
        nodes += meanings[name]
    return nodes


def name_nodes(graph: Graph) -> None:
    """A label that counts positions would change as nodes come and go."""
    for node, label in labels(graph).items():
        if node.graph is graph:
            node.name = label


def _take_in_bias(add: Node, kept: Container[str]) -> None:
    """An Add of one constant for each channel becomes the bias of the product before it, which saves a rounding."""
    if not isinstance(add.op, ops.Add) or add.op.axis is not None or add.name in kept:
        return
    for sums, bias in (add.inputs, add.inputs[::-1]):
        layer = sums.producer if sums else None
        if not (layer and sums and sums.shape and bias and bias.fixed is not None) or any(layer.inputs[2:]):
            continue
        rank, data = len(sums.shape), bias.fixed
        is_gemm = isinstance(layer.op, ops.MatMul) and all(len(value.shape or ()) == 2 for value in layer.reads())
        if not (is_gemm or isinstance(layer.op, ops.Conv)) or len(sums.uses) > 1 or sums.is_output:
            continue
        by_channel = (1, sums.shape[1]) + (1,) * (rank - 2)
        if np.isfinite(data).all() and (1,) * (rank - data.ndim) + data.shape == by_channel:
            flat = bias if data.ndim == 1 else add.graph.literal(np.ravel(data), bias.name)
            add.graph.replace(layer, ops.Gemm() if is_gemm else layer.op, [*layer.inputs[:2], flat])
            substitute(add, [sums], {sums})
            return
