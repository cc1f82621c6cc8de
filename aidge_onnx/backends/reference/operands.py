"""Checks on what a kernel is given. An input that is left out passes."""

from collections.abc import Sequence

from aidge_onnx.core.dtypes import Array


def expect_shape(name: str, x: Array | None, shape: Sequence[int]) -> None:
    if x is not None and x.shape != tuple(shape):
        raise ValueError(f"its {name} must have the shape {list(shape)}, not {list(x.shape)}")


def expect_broadcast(name: str, x: Array | None, shape: Sequence[int]) -> None:
    if x is None:
        return
    if x.ndim > len(shape) or any(n not in (1, m) for n, m in zip(x.shape[::-1], shape[::-1], strict=False)):
        raise ValueError(f"its {name} of shape {list(x.shape)} does not broadcast to {list(shape)}")


def expect_indices(name: str, indices: Array, count: int) -> None:
    if (wrong := indices[~((indices >= 0) & (indices < count))]).size:
        raise ValueError(f"a {name} must be from 0 to {count - 1}, not {wrong[0]}")
