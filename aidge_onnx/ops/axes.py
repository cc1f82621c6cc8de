"""Reading the small inputs and attributes that name axes and sizes. What cannot be one raises ValueError."""

from collections.abc import Iterable, Sequence
from typing import Any

from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.node import Value
from aidge_onnx.core.sizes import is_fixed
from aidge_onnx.core.types import Dim


def axis_of(axis: int, rank: int) -> int:
    """The axis, counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Distinct axes, counted from the front."""
    found = tuple(axis_of(axis, rank) for axis in axes)
    if len(set(found)) < len(found):
        raise ValueError(f"an axis is given twice in {list(found)}")
    return found


def integers(data: Array, what: str) -> list[int]:
    has_sizes = data.dtype.kind == "O" and not is_fixed(*data.flat)
    if data.ndim > 1 or not (data.dtype.kind in "iu" or has_sizes):
        raise ValueError(f"its {what} must be a vector of integers")
    return list(data.ravel().tolist())


def sizes(data: Array, what: str) -> list[int]:
    found = integers(data, what)
    if any(size < 0 for size in found):
        raise ValueError(f"its {what} cannot be negative, but it is given {found}")
    return found


def scalar(data: Array, what: str) -> Any:
    """The one element of an input that ONNX wants as a scalar, and that exporters often wrap in a vector."""
    if data.size != 1:
        raise ValueError(f"its {what} must be one element, not {data.size}")
    return data.flat[0]


def with_dim(shape: Sequence[Dim], axis: int, size: Dim) -> tuple[Dim, ...]:
    return tuple(size if position == axis else dim for position, dim in enumerate(shape))


def operands(inputs: Sequence[Value | None], count: int) -> list[Value | None]:
    """The first `count` inputs of a node, with None for those that are left out."""
    return [*inputs, *[None] * count][:count]
