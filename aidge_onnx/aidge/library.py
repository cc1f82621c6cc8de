"""Aidge's own packages, and its tensors. The packages are imported on first use, since they are an extra."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from aidge_onnx.core.dtypes import Array, DType
from aidge_onnx.core.types import TensorType
from aidge_onnx.errors import UnsupportedError

# Aidge's classes, which have no types here.
AidgeNode: TypeAlias = Any
GraphView: TypeAlias = Any
Tensor: TypeAlias = Any

_NUMBERS = "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
_NAMES: dict[DType, str] = {np.dtype(name): name for name in _NUMBERS.split()} | {np.dtype(bool): "boolean"}
DTYPES = frozenset(_NAMES)
"""What Aidge's tensors can hold on the processor."""


@cache
def aidge() -> Any:
    """The module `aidge_core`, with the kernels of its backend "cpu" registered."""
    try:
        core = importlib.import_module("aidge_core")
        importlib.import_module("aidge_backend_cpu")
    except ImportError as error:
        raise UnsupportedError(
            f"Eclipse Aidge cannot be imported ({error}). Install it with: pip install 'aidge-onnx-bridge[aidge]'"
        ) from error
    return core


@contextmanager
def quietly() -> Iterator[None]:
    """Aidge logs to the standard output, where a report may be going. What fails is raised all the same."""
    log = aidge().Log
    level = log.get_console_level()
    log.set_console_level(aidge().Level.Fatal)
    try:
        yield
    finally:
        log.set_console_level(level)


def to_dtype(dtype: DType) -> Any:
    return getattr(aidge().dtype, _NAMES[dtype])


def from_dtype(dtype: Any) -> DType | None:
    return next((ours for ours, name in _NAMES.items() if name == dtype.name), None)


def to_tensor(array: Array) -> Tensor:
    return aidge().Tensor(np.array(array, order="C"))


def from_tensor(tensor: Tensor) -> Array:
    return np.array(tensor)


def blank_tensor(type: TensorType) -> Tensor:
    """It tells Aidge a dtype and a shape, and has no data."""
    tensor = aidge().Tensor(dims=list(type.dims))
    tensor.to_dtype(to_dtype(type.dtype))
    return tensor
