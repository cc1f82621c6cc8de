"""Tensors that are stored beside the model."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from onnx import TensorProto

from aidge_onnx.core.dtypes import Array, as_dtype
from aidge_onnx.core.errors import ModelError


def fetch(folder: Path, tensor: TensorProto) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    path = folder / entries.get("location", "")
    if not path.resolve().is_relative_to(folder.resolve()) or not path.is_file():
        raise ModelError(f"The data of {tensor.name!r} should be in {str(path)!r}, which is missing or outside.")
    return np.asarray(
        np.memmap(path, as_dtype(tensor.data_type), "r", int(entries.get("offset", 0)), math.prod(tensor.dims))
    ).reshape(tensor.dims)
