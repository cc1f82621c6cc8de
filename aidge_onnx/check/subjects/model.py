"""A model in any form, made ready for both sides."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import onnx

from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.oracle.session import OrtOptions, require_known_versions
from aidge_onnx.core.graph import Graph
from aidge_onnx.onnx_io.export import write_files
from aidge_onnx.onnx_io.load import Source, load_onnx, read_proto
from aidge_onnx.system.scratch import scratch_folder
from aidge_onnx.transforms.opsets.retarget import retarget

Model: TypeAlias = Source | Graph


@contextmanager
def open_model(model: Model, options: OrtOptions, base_dir: str | os.PathLike[str] | None = None) -> Iterator[Original]:
    """A Graph has no file of its own, so onnxruntime gets its export."""
    if isinstance(model, Graph):
        with scratch_folder() as folder:
            graph, path = retarget(model), Path(folder, "model.onnx")
            proto = write_files(graph, path, path, external_data=False)
            require_known_versions(proto, None)
            yield Original(proto, graph, path.parent, options)
        return
    graph, proto = load_onnx(model, base_dir=base_dir), read_proto(model)
    file = model if isinstance(model, str | os.PathLike) else None
    require_known_versions(proto, file)
    yield Original(
        proto, graph, Path(base_dir) if base_dir is not None else Path(file).parent if file else None, options
    )


@contextmanager
def as_file(model: Model, original: Original) -> Iterator[Path]:
    """The user's own file where there is one that any runtime reads, and else a copy with its weights beside it."""
    if isinstance(model, str | os.PathLike) and Path(model).suffix == ".onnx":
        yield Path(model)
        return
    with scratch_folder() as folder:
        proto = onnx.ModelProto()
        proto.CopyFrom(original.model)
        if original.base_dir:
            onnx.load_external_data_for_model(proto, str(original.base_dir))
        large = sum(len(weight.raw_data) for weight in proto.graph.initializer) > 1 << 30
        onnx.save(proto, path := folder / "model.onnx", save_as_external_data=large)
        yield path


def name_of(model: Model) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    return model.name if isinstance(model, Graph) else "the model"
