"""Results of which onnxruntime leaves some rows as it finds them, so that two runs need not agree."""

from collections.abc import Container

import numpy as np

from aidge_onnx.check.oracle.factors import FACTORS
from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.oracle.session import RELEASE
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.decoder import GroupQueryAttention

PADDING_IS_UNSET = RELEASE < (1, 28)
"""The results for a prompt's padding are made from scores that were never written."""


def is_padding(attention: Evaluation) -> Array:
    """For each sequence and query of a GroupQueryAttention."""
    last: Array = attention.input(5)
    return np.arange(attention.input(0).shape[1]) > last.reshape(-1, 1)


def leaves_unset(evaluation: Evaluation) -> bool:
    """Whether that happens for these inputs, where it need not for others."""
    if isinstance(evaluation.op, GroupQueryAttention):
        return PADDING_IS_UNSET and bool(is_padding(evaluation).any())
    if type(evaluation.op) in FACTORS and not evaluation.input(0).size:
        return any(y.size for y in evaluation.outputs.values())
    return False


def following_unset_rows(graph: Graph, seen: Container[Node] = ()) -> set[str]:
    """The names of those results, and of all that is made from them. `seen` have shown it on their inputs."""
    names: set[str] = set()
    for node in graph.nodes:
        follows = node in seen or not names.isdisjoint(value.name for value in node.reads())
        names.update(value.name for value in (node.results if follows else _partly_unset(node)) if value)
    return names


def _partly_unset(node: Node) -> list[Value | None]:
    """The results for padded queries, and a cache that slides."""
    if not isinstance(node.op, GroupQueryAttention):
        return []
    has_counts, slides = any(node.inputs[16:]), node.op.sliding_window_cache
    return [value for position, value in enumerate(node.outputs) if (slides if position in (1, 2) else has_counts)]
