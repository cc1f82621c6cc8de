"""Graphs to files."""

from __future__ import annotations

import os

import onnx
from onnx import ModelProto

from aidge_onnx.core.graph import Graph
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.onnx_io.files import replacing
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.protos.operators import spell
from aidge_onnx.protos.schemas import NEWEST_OPSET, newest_schema
from aidge_onnx.protos.writer import write_model

DEFAULT_OPSET = 21


def export_onnx(
    graph: Graph, path: str | os.PathLike[str] | None = None, *, opset: int | None = None, ir_version: int | None = None
) -> ModelProto:
    """The graph as a model, which is also written to `path` if that is given."""
    graph = graph.clone()
    infer_types(graph)
    opsets = dict(graph.model.opsets)
    if opset is not None or not opsets:
        opsets[""] = opset or next((n for n in range(DEFAULT_OPSET, NEWEST_OPSET) if _fits(graph, n)), NEWEST_OPSET)
    for node in graph.all_nodes():
        schema = newest_schema(node.op.domain, node.op_type)
        opsets.setdefault(node.op.domain, schema.version if schema else 1)
    imports = [onnx.helper.make_opsetid(*entry) for entry in opsets.items()]
    kept = graph.model.ir_version if opset is None else None
    ir_version = ir_version or kept or max(4, onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True))
    model = write_model(graph, opsets, ir_version)
    if path is not None:
        with replacing(path) as file:
            file.write(model.SerializeToString())
    return model


def _fits(graph: Graph, opset: int) -> bool:
    try:
        for node in graph.all_nodes():
            if not node.op.domain:
                spell(node, opset)
    except Inexpressible:
        return False
    return True
