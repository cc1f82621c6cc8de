"""Files to graphs."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import TypeAlias

from google.protobuf.message import DecodeError
from onnx import ModelProto

from aidge_onnx.core.errors import InputError, ModelError
from aidge_onnx.core.graph import Graph
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.onnx_io.external import fetch
from aidge_onnx.protos.reader import read_model
from aidge_onnx.protos.spelling import ValueSpelling

Source: TypeAlias = str | os.PathLike[str] | bytes | ModelProto


def read_proto(source: Source) -> ModelProto:
    """The model as it is stored, without its external data."""
    if isinstance(source, ModelProto):
        return source
    try:
        proto = ModelProto.FromString(source if isinstance(source, bytes) else Path(source).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {str(source)!r}: {error.strerror}.") from error
    except DecodeError as error:
        raise ModelError("This is not an ONNX model.") from error
    if not proto.HasField("graph"):
        raise ModelError("This is not an ONNX model: it has no graph.")
    return proto


def load_onnx(source: Source, *, base_dir: str | os.PathLike[str] | None = None) -> Graph:
    """Load a file, its bytes or a ModelProto, which is left unchanged. `base_dir` holds its external data."""
    proto = read_proto(source)
    folder = base_dir if base_dir is not None or isinstance(source, bytes | ModelProto) else Path(source).parent
    graph = read_model(proto, None if folder is None else partial(fetch, Path(folder)))
    infer_types(graph)
    for part in graph.graphs():
        for value in part.values:
            if isinstance(value.spelling, ValueSpelling):
                value.spelling.type = value.type
    return graph
