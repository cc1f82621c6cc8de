"""Files of tensors: .npz, .npy, .pb and JSON. Nothing is ever unpickled."""

from __future__ import annotations

import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from tokenize import TokenError
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError
from onnx import OptionalProto, SequenceProto, TensorProto, numpy_helper

from aidge_onnx.core.dtypes import STRING, Array
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data, OptionalType, SequenceType
from aidge_onnx.errors import AidgeError, InputError
from aidge_onnx.onnx_io.files import replacing
from aidge_onnx.protos.tensors import read_tensor

SUFFIXES = ".npz", ".npy", ".pb", ".json"
Sample: TypeAlias = dict[str | int | None, Any]
"""Data as it was saved: by name, by position among the inputs, or under None if it was saved alone."""

_DAMAGE = ValueError, EOFError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error, DecodeError


class Rounded(float):
    """A number from a text that looks whole as a float, but is not the one that was written."""

    exact: Decimal


def read_number(text: str) -> float:
    """The number that a text spells, which is not lost if an integer is wanted."""
    with suppress(ValueError):
        return int(text)
    return _read_float(text)


def as_written(number: float) -> float | Decimal:
    return number.exact if isinstance(number, Rounded) else number


def _read_float(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text:.40} is too large for any type")
    if number.is_integer() and (exact := Decimal(text)) != Decimal(number):
        number = Rounded(number)
        number.exact = exact
    return number


def read_one_input(path: Path, value: Value) -> Any:
    """The data for one input, from a file that holds nothing else or that has it by name."""
    sample = read_file(path, value)
    if len(sample) != 1 and value.name not in sample:
        raise InputError(f"{str(path)!r} holds {len(sample)} arrays, and none of them is named {value.name!r}.")
    return sample.get(value.name, next(iter(sample.values())))


def write_npz(path: str | os.PathLike[str], tensors: Mapping[str, Data]) -> None:
    """The items of a sequence or a map become arrays of their own, such as `name[0]`."""
    # Not np.savez, which mistakes some names for its own parameters.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in tensors.items():
            for key, array in flattened(name, data):
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, storable(array), allow_pickle=False)


def flattened(name: str, data: Data) -> Iterator[tuple[str, Array]]:
    if isinstance(data, list | dict):
        for key, item in enumerate(data) if isinstance(data, list) else data.items():
            yield from flattened(f"{name}[{key}]", item)
    elif data is not None:
        yield name, np.asarray(data)


def storable(array: Array) -> Array:
    if array.dtype == STRING:
        return array.astype(str)
    return array.view(f"V{array.itemsize}") if array.dtype.isbuiltin == 2 else array  # bfloat16 and the like


def read_file(path: Path, value: Value | None, what: str = "the inputs") -> Sample:
    """`value` is the input that it is for, if that is known."""
    try:
        with path.open("rb") as file:
            start = file.read(6)
        if path.suffix.lower() == ".json":
            content = json.loads(path.read_bytes(), parse_float=_read_float, object_pairs_hook=_without_repeats)
            return dict(content) if isinstance(content, dict) else {None: content}
        if path.suffix.lower() == ".pb":
            return _read_proto(path.read_bytes(), value)
        if start == b"\x93NUMPY":
            return {None: np.load(path, allow_pickle=False)}
        if start.startswith(b"PK"):
            return _read_npz(path)
        raise ValueError("it is a pickle" if start.startswith(b"\x80") else f"it is none of {', '.join(SUFFIXES)}")
    except OSError as error:
        raise InputError(f"Cannot read {what} in {str(path)!r}: {error.strerror or error}.") from error
    except (*_DAMAGE, InvalidOperation, AidgeError) as error:
        cause = str(error).rstrip(".")
        if "pickle" in cause:
            cause = "it holds pickled objects, which could run code. Save plain arrays with np.savez(file, name=array)"
        raise InputError(f"Cannot read {what} in {str(path)!r}: {cause}.") from error


def _read_npz(path: Path) -> Sample:
    with np.load(path, allow_pickle=False) as archive:
        if any(name.endswith(".pkl") for name in archive.files):  # as torch.save writes them
            raise ValueError("it is a pickle")
        return _without_repeats(list(archive.items()))


def _read_proto(content: bytes, value: Value | None) -> Sample:
    if value and isinstance(value.type, SequenceType):
        return {None: numpy_helper.to_list(SequenceProto.FromString(content))}
    if value and isinstance(value.type, OptionalType):
        return {None: numpy_helper.to_optional(OptionalProto.FromString(content))}
    tensor = TensorProto.FromString(content)
    return {tensor.name or None: read_tensor(tensor)}


def _without_repeats(pairs: list[tuple[str, Any]]) -> Sample:
    content: Sample = dict(pairs)
    if len(content) != len(pairs):
        raise ValueError("it gives a name twice")
    return content
