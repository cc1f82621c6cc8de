"""Results of which onnxruntime leaves some rows as it finds them, so that two runs need not agree."""

from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.decoder import GroupQueryAttention


def following_unset_rows(graph: Graph) -> set[str]:
    """The names of those results, and of all that is made from them."""
    names: set[str] = set()
    for node in graph.nodes:
        follows = not names.isdisjoint(value.name for value in node.reads())
        names.update(value.name for value in (node.results if follows else _partly_unset(node)) if value)
    return names


def _partly_unset(node: Node) -> list[Value | None]:
    """The results for padded queries, and a cache that slides."""
    if not isinstance(node.op, GroupQueryAttention):
        return []
    is_padded, slides = any(node.inputs[16:]), node.op.sliding_window_cache
    return [value for position, value in enumerate(node.outputs) if (slides if position in (1, 2) else is_padded)]
