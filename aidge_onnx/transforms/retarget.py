"""A graph at another opset or IR version."""

from __future__ import annotations

import onnx

from aidge_onnx.core.graph import Graph
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.protos.operators import spell
from aidge_onnx.protos.schemas import NEWEST_OPSET, newest_schema

DEFAULT_OPSET = 21


def retarget(graph: Graph, opset: int | None = None, ir_version: int | None = None) -> Graph:
    """A copy that can be written as it stands, with these versions in its `model`."""
    graph = graph.clone()
    infer_types(graph)
    opsets = graph.model.opsets
    if opset is not None or not opsets:
        opsets[""] = opset or next((n for n in range(DEFAULT_OPSET, NEWEST_OPSET) if _fits(graph, n)), NEWEST_OPSET)
    for node in graph.all_nodes():
        schema = newest_schema(node.op.domain, node.op_type)
        opsets.setdefault(node.op.domain, schema.version if schema else 1)
    imports = [onnx.helper.make_opsetid(*entry) for entry in opsets.items()]
    kept = graph.model.ir_version if opset is None else None
    needed = max(4, onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True))
    graph.model.ir_version = ir_version or kept or needed
    return graph


def _fits(graph: Graph, opset: int) -> bool:
    try:
        for node in graph.all_nodes():
            if not node.op.domain:
                spell(node, opset)
    except Inexpressible:
        return False
    return True
