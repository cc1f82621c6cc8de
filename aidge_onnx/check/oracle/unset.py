"""Results of which onnxruntime leaves some rows as it finds them, so that two runs need not agree."""

from collections.abc import Iterable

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


def unset_results(evaluation: Evaluation) -> list[Value]:
    """Those for these inputs, where there need be none for others."""
    results = evaluation.node.results
    if isinstance(evaluation.op, GroupQueryAttention):
        return results[:1] if PADDING_IS_UNSET and is_padding(evaluation).any() else []
    if type(evaluation.op) in FACTORS and not evaluation.input(0).size:
        return [value for value in results if evaluation.outputs[value.name].size]
    return []


def following_unset_rows(graph: Graph, seen: Iterable[Value] = ()) -> set[str]:
    """The names of those results, of the ones that were `seen` to be such, and of all that is made from them."""
    names = {value.name for value in seen if value.graph is graph}
    for node in graph.nodes:
        follows = not names.isdisjoint(value.name for value in node.reads())
        names.update(value.name for value in (node.results if follows else _partly_unset(node)) if value)
    return names


def _partly_unset(node: Node) -> list[Value | None]:
    """The results for padded queries, and a cache that slides."""
    if not isinstance(node.op, GroupQueryAttention):
        return []
    has_counts, slides = any(node.inputs[16:]), node.op.sliding_window_cache
    return [value for position, value in enumerate(node.outputs) if (slides if position in (1, 2) else has_counts)]
