"""Graphs to files."""

import os
from itertools import count
from pathlib import Path

import numpy as np
from onnx import ModelProto

from aidge_onnx.core.graph import Graph
from aidge_onnx.errors import InputError, UnsupportedError
from aidge_onnx.onnx_io.external import DataWriter
from aidge_onnx.onnx_io.files import publishing
from aidge_onnx.onnx_io.formats import LARGEST, serialize
from aidge_onnx.protos.tensors import stored_bits
from aidge_onnx.protos.writer import write_model
from aidge_onnx.transforms.opsets.retarget import retarget


def export_onnx(
    graph: Graph,
    path: str | os.PathLike[str] | None = None,
    *,
    opset: int | None = None,
    ir_version: int | None = None,
    external_data: bool = False,
    standard: bool = False,
) -> ModelProto:
    """The graph as a model, which is also written to `path` if that is given. The graph is left unchanged.

    The opset and the IR version are the source's unless they are given. With `external_data`, or above 2 GB, the
    weights go to a second file, `<path>.data`, to which the returned model refers. With `standard`, the nodes of
    `com.microsoft` are written as standard operators.
    """
    if not isinstance(graph, Graph):
        raise InputError(f"Expected a Graph, as load_onnx returns, but got {type(graph).__name__}.")
    graph = retarget(graph, opset, ir_version, standard=standard)
    if path is not None:
        with publishing(path) as pending:
            return write_files(graph, pending, Path(path), external_data=external_data)
    if external_data or _is_large(graph):
        reason = "External data is asked for" if external_data else "The model is over 2 GB"
        raise UnsupportedError(f"{reason}, so its weights need a file of their own. Give export_onnx a path.")
    return write_model(graph)


def write_files(graph: Graph, pending: Path, destination: Path, *, external_data: bool) -> ModelProto:
    """Write a retargeted graph to `pending`, from where it will move to `destination`."""
    if destination.resolve() in graph.model.data_paths:
        raise InputError(f"Cannot write {str(destination)!r}: it holds the source's weights. Give another name.")
    if external_data or _is_large(graph):
        data = pending.with_name(_data_name(graph, destination))
        with data.open("wb") as file:
            model = write_model(graph, DataWriter(file, data.name))
        if not data.stat().st_size:
            data.unlink()
    else:
        model = write_model(graph)
    pending.write_bytes(serialize(model, pending))
    return model


def _is_large(graph: Graph) -> bool:
    arrays = [value.constant for part in graph.graphs() for value in part.values if value.constant is not None]
    nodes = [node for node in graph.all_nodes() if not any(value.constant is not None for value in node.results)]
    arrays += [item for node in nodes for item in node.op.settings().values() if isinstance(item, np.ndarray)]
    structure = (32 << 20) + 1024 * len(nodes)
    return sum(array.size * stored_bits(array.dtype) for array in arrays) // 8 + structure > LARGEST


def _data_name(graph: Graph, destination: Path) -> str:
    """`<name>.data`, unless the source model stays and keeps its own data there."""
    source, folder = graph.model.path, destination.parent.resolve()
    in_place = source is not None and source.parent.resolve() / source.name == folder / destination.name
    names = (f"{destination.name}{f'.{n}' if n else ''}.data" for n in count())
    return next(name for name in names if in_place or (folder / name).resolve() not in graph.model.data_paths)
