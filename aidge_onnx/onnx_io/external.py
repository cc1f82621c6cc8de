"""Tensors that are stored beside the model."""

import math
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

import numpy as np
from google.protobuf.message import Message
from onnx import StringStringEntryProto, TensorProto

from aidge_onnx.core.dtypes import STRING, Array, as_dtype
from aidge_onnx.errors import ModelError
from aidge_onnx.protos.tensors import read_tensor, stored_bits, tensors_in, to_bytes
from aidge_onnx.system.memory import release_pages

_MAPPED_FILES = 128
"""Each map holds a file descriptor, and some models have a file for every tensor. Further files are read."""
_SMALLEST = 1024
"""Smaller tensors stay in the model, where shape inference can see them."""
_CHUNK = 32 << 20
_PAGE, _LINE = 64 << 10, 64


class DataReader:
    """Maps the tensors that lie under `folder`. A link may also lead under the folder of the resolved `model` file."""

    def __init__(self, folder: Path | None, model: Path | None = None) -> None:
        self.folder = folder
        self.roots = [root.resolve() for root in (folder, model and model.resolve().parent) if root]
        self.files: dict[Path, Array | None] = {}

    def __call__(self, tensor: TensorProto) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path = self._locate(tensor.name, entries.get("location", ""))
        dtype, offset = as_dtype(tensor.data_type), int(entries.get("offset") or 0)
        size = (math.prod(tensor.dims) * stored_bits(dtype) + 7) // 8
        length = int(entries.get("length") or 0) or size
        if dtype == STRING or offset < 0 or length != size:
            raise ValueError(f"it is given {length:,} bytes at offset {offset:,} of {str(path)!r}, and needs {size:,}")
        data = self._bytes(tensor.name, path, offset, size)
        if stored_bits(dtype) < 8:
            return read_tensor(TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data.tobytes()))
        return data.view(dtype).reshape(tensor.dims)

    def _locate(self, name: str, location: str) -> Path:
        subject = f"The data of the tensor {name!r} is in {location!r}"
        if self.folder is None:
            raise ModelError(f"{subject}. Load the model by its path, or give that file's folder as base_dir=.")
        spelled = PureWindowsPath(location)  # which knows both separators
        if not location or "\0" in location or spelled.anchor or ".." in spelled.parts:
            raise ModelError(
                f"{subject}, which is outside the model's folder: a location must be a relative path with no '..'. "
                "Save the model again with its data beside it."
            )
        path = self.folder / location
        try:
            resolved = path.resolve()
            inside, found = any(resolved.is_relative_to(root) for root in self.roots), resolved.is_file()
        except (OSError, RuntimeError) as error:
            raise ModelError(f"{subject}, which cannot be reached: {error}.") from error
        if not inside:
            raise ModelError(f"{subject}, a link that leads outside the model's folder. Put the file itself there.")
        if not found:
            raise ModelError(f"{subject}, but {str(path)!r} is missing. Copy or download it together with the model.")
        return path

    def _bytes(self, name: str, path: Path, offset: int, size: int) -> Array:
        try:
            if (available := path.stat().st_size) < offset + size:
                raise ModelError(
                    f"{str(path)!r} is too short: it has {available:,} bytes, and the tensor {name!r} ends at byte "
                    f"{offset + size:,}. Download or copy it again; if it is a Git LFS pointer, run `git lfs pull`."
                )
            if path not in self.files:
                mapped = available and len(self.files) < _MAPPED_FILES
                self.files[path] = np.asarray(np.memmap(path, np.uint8, "r")) if mapped else None
            pages = self.files[path]
            return np.fromfile(path, np.uint8, size, offset=offset) if pages is None else pages[offset : offset + size]
        except OSError as error:
            raise ModelError(f"Cannot read {str(path)!r}, the data of {name!r}: {error.strerror}.") from error


class DataWriter:
    """Appends tensors to one file, which the model knows as `location`."""

    def __init__(self, file: BinaryIO, location: str) -> None:
        self.file, self.location = file, location

    def __call__(self, tensor: TensorProto, array: Array) -> bool:
        if array.nbytes < _SMALLEST:
            return False
        # Runtimes map a large tensor only if it starts on a page.
        self.file.write(bytes(-self.file.tell() % (_PAGE if array.nbytes >= 16 * _PAGE else _LINE)))
        offset, flat, step = self.file.tell(), array.reshape(-1), _CHUNK // array.itemsize
        for start in range(0, flat.size, step):
            self.file.write(to_bytes(flat[start : start + step]))
            release_pages(array)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in ("location", self.location), ("offset", offset), ("length", self.file.tell() - offset):
            tensor.external_data.add(key=key, value=str(value))
        return True


def locations(message: Message) -> Iterator[StringStringEntryProto]:
    """For every tensor in a message that has external data, the entry that names its file."""
    return (entry for tensor in tensors_in(message) for entry in tensor.external_data if entry.key == "location")
