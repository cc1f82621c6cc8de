"""Files to graphs."""

import os
from pathlib import Path
from typing import TypeAlias

from onnx import ModelProto

from aidge_onnx.core.graph import Graph
from aidge_onnx.errors import InputError, ModelError
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.onnx_io.external import DataReader
from aidge_onnx.onnx_io.formats import parse, read_file
from aidge_onnx.protos.reader import read_model

Source: TypeAlias = str | os.PathLike[str] | bytes | ModelProto


def read_proto(source: Source) -> ModelProto:
    """The model as it is stored, in any of ONNX's formats, without its external data."""
    if isinstance(source, str | os.PathLike):
        return read_file(Path(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return parse(bytes(source), "The data")
    if not isinstance(source, ModelProto):
        raise InputError(f"A model is given as a path, as bytes or as a ModelProto, not as {type(source).__name__}.")
    if not source.HasField("graph"):
        raise ModelError("The ModelProto has no graph.")
    return source


def load_onnx(source: Source, *, base_dir: str | os.PathLike[str] | None = None) -> Graph:
    """Load a file, its bytes or a ModelProto, which is left unchanged. `base_dir` holds its external data."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    data = DataReader(path and path.parent if base_dir is None else Path(base_dir), path)
    graph = read_model(read_proto(source), data)
    graph.model.path, graph.model.data_paths = path and path.absolute(), tuple(map(Path.resolve, data.files))
    infer_types(graph)
    for part in graph.graphs():
        for value in part.values:
            if value.spelling:
                value.spelling.type = value.type
    return graph
