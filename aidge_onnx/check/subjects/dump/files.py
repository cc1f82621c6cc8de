"""The forms in which a dump is saved. Nothing is ever unpickled."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from aidge_onnx.check.subjects.dump.names import file_names, tensor_names
from aidge_onnx.check.subjects.dump.printed import Digits, read_numbers
from aidge_onnx.core.dtypes import STRING, UINT8, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.types import Data
from aidge_onnx.errors import InputError
from aidge_onnx.inputs.files import read_file, storable, write_npz
from aidge_onnx.protos.tensors import write_tensor
from aidge_onnx.runtime.scheduler import Scheduler
from aidge_onnx.system.scratch import scratch_folder

DumpSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]
_ARRAYS, _RAW, _TEXT = (".npz", ".npy", ".pb"), (".bin", ".raw", ".dat"), (".txt", ".csv")


@dataclass(frozen=True, eq=False)
class Entry:
    """One tensor as it was saved."""

    key: str
    data: Array
    is_raw: bool = False
    """Its data are bytes."""
    digits: Digits | None = None
    """Of a text."""
    damage: str = ""
    """Why a text could not be read, which matters only if it is named like a tensor."""

    @property
    def is_flat(self) -> bool:
        return self.is_raw or self.digits is not None or self.data.ndim == 1


def read_dump(source: DumpSource) -> tuple[list[Entry], list[str]]:
    """Its tensors, and the names of what else it holds."""
    if isinstance(source, Mapping):
        return [entry for key, data in source.items() for entry in _in_memory(str(key), data)], []
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A dump is a folder, an .npz or a dict of arrays, not {type(source).__name__}.")
    path, entries, others = Path(source), list[Entry](), []
    try:
        if not path.is_dir():
            return _read(path, path.stem), []
        for file in sorted(path.rglob("*")):
            relative = file.relative_to(path)
            if any(part.startswith(".") for part in relative.parts) or not file.is_file():
                continue
            if file.suffix.lower() in (*_ARRAYS, *_RAW, *_TEXT):
                entries += _read(file, relative.with_suffix("").as_posix())
            else:
                others.append(relative.as_posix())
    except OSError as error:
        raise InputError(f"Cannot read the dump {str(error.filename or path)!r}: {error.strerror}.") from error
    return entries, others


def _read(file: Path, stem: str) -> list[Entry]:
    if file.suffix.lower() in _RAW:
        return [Entry(stem, np.fromfile(file, UINT8), is_raw=True)]
    if file.suffix.lower() in _TEXT:
        try:
            numbers, digits = read_numbers(file.read_bytes())
        except (ValueError, ArithmeticError) as error:
            return [Entry(stem, np.zeros(0), damage=f"{str(file)!r} is not a text of numbers: {error!s:.100}.")]
        return [Entry(stem, numbers, digits=digits)]
    arrays = read_file(file, None, "the dump")
    return [entry for key, data in arrays.items() for entry in _in_memory(stem if key is None else str(key), data)]


def _in_memory(key: str, data: Any) -> Iterator[Entry]:
    if isinstance(data, tuple):  # as a module with several results hands them to a hook
        for position, item in enumerate(data):
            yield from _in_memory(f"{key}:{position}", item)
    elif data is not None:
        try:
            array = np.asarray(data.detach().cpu() if hasattr(data, "detach") else data)
        except (TypeError, ValueError) as error:
            raise InputError(f"{key!r} in the dump is not an array: {error}.") from error
        if array.dtype == STRING and not all(isinstance(item, str) for item in array.flat):
            raise InputError(f"{key!r} in the dump is not an array, but {type(data).__name__}.")
        native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
        yield Entry(key, array.astype(STRING if array.dtype.kind == "U" else native, copy=False))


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
