"""What a value holds. A value whose element type is unknown has the type None."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np

from aidge_onnx.core.dtypes import Array, DType, dtype_name, frozen, sealed
from aidge_onnx.core.limits import check_size
from aidge_onnx.core.sizes import is_fixed
from aidge_onnx.errors import ModelError, printable

Dim: TypeAlias = int | str | None
"""A size, a symbol, or unknown."""
Shape: TypeAlias = tuple[Dim, ...]
Data: TypeAlias = Any
"""Run-time data: an array, a list (sequence), a dict (map) or None (empty optional)."""


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: Shape | None = None

    @property
    def is_static(self) -> bool:
        return self.shape is not None and not any(dim is None or isinstance(dim, str) for dim in self.shape)

    @property
    def varies(self) -> bool:
        """Whether it has a `Size`. Only the types within a program do, and they count as static."""
        return self.shape is not None and not is_fixed(*self.shape)

    @property
    def dims(self) -> tuple[int, ...]:
        """The shape of a static type."""
        return cast("tuple[int, ...]", self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        dims = "..." if self.shape is None else ",".join("?" if dim is None else str(dim) for dim in self.shape)
        return f"{dtype_name(self.dtype)}[{printable(dims)}]"


@dataclass(frozen=True, slots=True)
class SequenceType:
    element: Type | None

    def __str__(self) -> str:
        return f"sequence({self.element or '?'})"


@dataclass(frozen=True, slots=True)
class OptionalType:
    element: Type | None

    def __str__(self) -> str:
        return f"optional({self.element or '?'})"


@dataclass(frozen=True, slots=True)
class MapType:
    key: DType
    element: Type | None

    def __str__(self) -> str:
        return f"map({dtype_name(self.key)}, {self.element or '?'})"


Type: TypeAlias = TensorType | SequenceType | OptionalType | MapType


def type_of(data: Data) -> Type | None:
    """The type of run-time data. The tensors of a sequence may differ in shape, so theirs is left open."""
    if isinstance(data, np.ndarray):
        return TensorType(data.dtype, data.shape)
    if isinstance(data, list) and data and isinstance(data[0], np.ndarray):
        return SequenceType(TensorType(data[0].dtype))
    return None


def fits(dims: tuple[int, ...], expected: TensorType) -> bool:
    """A symbol is not held to one size, since exporters reuse them."""
    if expected.shape is None:
        return True
    return len(dims) == len(expected.shape) and all(
        size == dim or not isinstance(dim, int) for size, dim in zip(dims, expected.shape, strict=True)
    )


def placeholder(type: TensorType) -> Array:
    """An array of a static type that takes no memory."""
    return np.broadcast_to(np.zeros((), type.dtype), type.dims)


@dataclass(frozen=True, eq=False)
class SparseTensor:
    """`values` at `indices`, which are linear or one row of coordinates each, and zero elsewhere."""

    values: Array
    indices: Array
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        vars(self).update(values=frozen(self.values), indices=frozen(self.indices))

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseTensor, (self.values, self.indices, self.shape)

    def dense(self) -> Array:
        check_size(self.shape, self.values.itemsize)
        try:
            dense = np.full(self.shape, "" if self.values.dtype.kind == "O" else 0, self.values.dtype)
            coordinates = np.unravel_index(self.indices, self.shape) if self.indices.ndim == 1 else self.indices.T
            dense.flat[np.ravel_multi_index(tuple(coordinates), self.shape)] = self.values.reshape(len(self.indices))
        except (ValueError, TypeError) as error:
            raise ModelError(f"A sparse tensor's indices do not fit its shape {list(self.shape)}: {error}") from error
        return sealed(dense)
