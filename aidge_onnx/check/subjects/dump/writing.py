"""Every tensor of a run, saved as a dump."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import TensorProto

from aidge_onnx.check.subjects.dump.names import file_names, tensor_names
from aidge_onnx.core.dtypes import STRING, UINT8, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.types import Data
from aidge_onnx.errors import InputError
from aidge_onnx.inputs.files import storable, write_npz
from aidge_onnx.protos.tensors import write_tensor
from aidge_onnx.runtime.scheduler import Scheduler
from aidge_onnx.system.scratch import scratch_folder


def run_and_dump(graph: Graph, backend: str, feeds: Mapping[str, Data], path: str, form: str | None) -> dict[str, Data]:
    """The graph's outputs. Its inputs and the tensors of all its nodes are written."""
    _require_room(path, form)
    opened, names = graph.clone(), tensor_names(graph)
    opened.outputs = [opened.value(name) for name in dict.fromkeys([*(v.name for v in graph.outputs), *names])]
    results = Scheduler(opened, backend).forward(feeds)
    _write_dump(path, graph, {name: x for name in names if isinstance(x := results[name], np.ndarray)}, form)
    return {value.name: results[value.name] for value in graph.outputs}


def _require_room(path: str | os.PathLike[str], form: str | None) -> None:
    """A folder is never added to, since tensors of two runs would mix in it."""
    if (path := Path(path)).suffix.lower() == ".npz":
        if form:
            raise InputError(f"--format is for the files of a folder, but {str(path)!r} is an .npz.")
    elif os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"Cannot write {str(path)!r}: it exists. Give a new or empty folder, or an .npz.")


def _write_dump(path: str | os.PathLike[str], graph: Graph, tensors: Mapping[str, Data], form: str | None) -> None:
    """An .npz, or a folder with a file of this form for each tensor. It appears whole or not at all."""
    if Path(path).suffix.lower() == ".npz":
        write_npz(path, tensors)
        return
    target, stems = Path(path).resolve(), file_names(graph)
    try:
        with scratch_folder(target.parent) as private:
            (folder := private / "new").mkdir()
            for name, data in tensors.items():
                _write(folder / f"{stems[name]}.{form or 'npy'}", name, data)
            if target.exists():
                target.rmdir()
            folder.rename(target)
    except OSError as error:
        raise InputError(f"Cannot write {os.fspath(path)!r}: {error.strerror or error}.") from error


def _write(file: Path, name: str, data: Array) -> None:
    if file.suffix == ".npy":
        np.save(file, storable(data), allow_pickle=False)
    elif file.suffix == ".pb":
        file.write_bytes(write_tensor(TensorProto(name=name), data).SerializeToString())
    elif data.dtype == STRING or (data.dtype.kind == "c" and file.suffix == ".txt"):
        raise InputError(f"A {file.suffix} file cannot hold the elements of {name!r}. Choose --format npy.")
    elif file.suffix == ".bin":
        file.write_bytes(data.tobytes())
    else:
        numbers = data.astype(UINT8) if data.dtype.kind == "b" else data
        file.write_text("".join(f"{number!r}\n" for number in numbers.ravel().tolist()), encoding="ascii")
