"""Reading the forms in which a dump is saved. Nothing is ever unpickled."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from aidge_onnx.check.subjects.dump.log import is_log, read_log
from aidge_onnx.check.subjects.dump.printed import Digits, read_numbers
from aidge_onnx.core.dtypes import STRING, UINT8, Array
from aidge_onnx.errors import InputError
from aidge_onnx.inputs.files import read_file

DumpSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]
_ARRAYS, _RAW, _TEXT = (".npz", ".npy", ".pb"), (".bin", ".raw", ".dat"), (".txt", ".csv")
_LOG = ".log"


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
    is_exact: bool = False
    """A program that we wrote gave it, so it has the model's order of axes, and no module's name."""

    @property
    def is_flat(self) -> bool:
        return self.is_raw or self.digits is not None or self.data.ndim == 1


class Shown(dict[str, Array]):
    """The tensors that a program showed, under their names in the model, and with its order of axes."""

    def __init__(self, tensors: Mapping[str, Array], description: str) -> None:
        super().__init__(tensors)
        self.description = description


def read_dump(source: DumpSource) -> tuple[list[Entry], list[str]]:
    """Its tensors, and the names of what else it holds."""
    if isinstance(source, Shown):
        return _exact(source), []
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
            if file.suffix.lower() in (*_ARRAYS, *_RAW, *_TEXT) or (file.suffix.lower() == _LOG and _is_log(file)):
                entries += _read(file, relative.with_suffix("").as_posix())
            else:
                others.append(relative.as_posix())
    except OSError as error:
        raise InputError(f"Cannot read the dump {str(error.filename or path)!r}: {error.strerror}.") from error
    return entries, others


def _read(file: Path, stem: str) -> list[Entry]:
    if file.suffix.lower() in _RAW:
        return [Entry(stem, np.fromfile(file, UINT8), is_raw=True)]
    if file.suffix.lower() == _LOG or (file.suffix.lower() not in _ARRAYS and _is_log(file)):
        return _exact(read_log(file.read_bytes(), repr(str(file))))
    if file.suffix.lower() in _TEXT:
        try:
            numbers, digits = read_numbers(file.read_bytes())
        except (ValueError, ArithmeticError) as error:
            return [Entry(stem, np.zeros(0), damage=f"{str(file)!r} is not a text of numbers: {error!s:.100}.")]
        return [Entry(stem, numbers, digits=digits)]
    arrays = read_file(file, None, "the dump")
    return [entry for key, data in arrays.items() for entry in _in_memory(stem if key is None else str(key), data)]


def _is_log(file: Path) -> bool:
    return is_log(file.read_bytes())


def _exact(tensors: Mapping[str, Array]) -> list[Entry]:
    return [Entry(key, data, is_exact=True) for key, data in tensors.items()]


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
