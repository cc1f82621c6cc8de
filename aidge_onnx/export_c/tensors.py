"""Tensors as strided windows on storage, so that most rearrangements cost no code."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aidge_onnx.core.dtypes import Array, DType
from aidge_onnx.export_c.syntax import Refused, c_type

Order = tuple[int, ...]
"""Axes, from the outermost in memory to the innermost."""
_MOST_BYTES = 2**31 - 1


@dataclass(eq=False)
class Storage:
    """A flat array: a constant, an input or an output, or else a part of the arena."""

    dtype: DType
    size: int
    data: Array | None = None
    role: str = "constant"
    """Ends the identifier of a constant."""
    port: str = ""
    """The identifier of an input or an output."""

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_in_arena(self) -> bool:
        return self.data is None and not self.port


@dataclass(frozen=True)
class Tensor:
    """All numbers count elements. An axis of size 1 has the stride 0."""

    storage: Storage
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def new(cls, dtype: DType, shape: Sequence[int], order: Order | None = None) -> Tensor:
        require_addressable(dtype, shape)
        return cls(Storage(dtype, math.prod(shape)), tuple(shape), packed_strides(shape, order))

    @classmethod
    def constant(cls, data: Array, role: str = "constant") -> Tensor:
        return cls(Storage(data.dtype, data.size, data.ravel(), role), data.shape, packed_strides(data.shape))

    @property
    def dtype(self) -> DType:
        return self.storage.dtype

    @property
    def word(self) -> str:
        return c_type(self.dtype).word

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.storage.data is not None

    @property
    def array(self) -> Array:
        if (data := self.storage.data) is None:
            raise Refused("a setting or a weight of it comes from data, and must be a constant")
        if not self.size:
            return np.empty(self.shape, self.dtype)
        strides = [stride * data.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(data[self.offset :], self.shape, strides, writeable=False)

    @property
    def order(self) -> Order:
        """Axes without a stride keep their place."""
        moving = iter(sorted(np.flatnonzero(self.strides).tolist(), key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(moving) if stride else axis for axis, stride in enumerate(self.strides))

    def named(self, role: str) -> Tensor:
        return Tensor.constant(self.array, role) if self.is_constant else self

    def is_packed(self, order: Order | None = None) -> bool:
        return self.strides == packed_strides(self.shape, order)

    def window(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Tensor:
        """From the element at `offset` on."""
        strides = [stride if size != 1 else 0 for size, stride in zip(shape, strides, strict=True)]
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=self.offset + offset)

    def permuted(self, axes: Sequence[int]) -> Tensor:
        return self.window([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def sliced(self, slices: Sequence[slice]) -> Tensor:
        ranges = [range(size)[part] for size, part in zip(self.shape, slices, strict=True)]
        pairs = list(zip(ranges, self.strides, strict=True))
        offset = sum(each.start * stride for each, stride in pairs) if all(ranges) else 0
        return self.window(list(map(len, ranges)), [each.step * stride for each, stride in pairs], offset)

    def part(self, axis: int, start: int, length: int = 1) -> Tensor:
        return self.sliced([slice(start, start + length) if i == axis else slice(None) for i in range(self.rank)])

    def broadcast(self, shape: Sequence[int]) -> Tensor:
        if np.broadcast_shapes(self.shape, tuple(shape)) != tuple(shape):
            raise ValueError(f"the shape {list(self.shape)} does not broadcast to {list(shape)}")
        return self.window(shape, (0,) * (len(shape) - self.rank) + self.strides)

    def reshaped(self, shape: Sequence[int]) -> Tensor | None:
        """None if no strides give that."""
        if math.prod(shape) != self.size:
            raise ValueError(f"{self.size} elements do not fill the shape {list(shape)}")
        if not self.size:
            return self.window(shape, [0] * len(shape))
        runs = iter(merged([(size, (stride,)) for size, stride in zip(self.shape, self.strides, strict=True)][::-1]))
        strides, left, step = [], 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, (step,) = next(runs)
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return self.window(shape, strides[::-1])

    def viewed(self, *shape: int) -> Tensor:
        """For a shape that only splits axes, or adds or drops those of size 1."""
        view = self.reshaped(shape)
        assert view is not None
        return view


def require_addressable(dtype: DType, shape: Sequence[int]) -> None:
    """The kernels count elements and offsets in 32 bits."""
    if math.prod(shape) * dtype.itemsize > _MOST_BYTES:
        raise Refused(f"a tensor of the shape {list(shape)} has 2 GiB or more")


Run = tuple[int, tuple[int, ...]]
"""The size of an axis, and the strides of some tensors along it."""


def merged(axes: Sequence[Run]) -> list[Run]:
    """As few axes as reach the same elements in the same order. The innermost comes first."""
    runs: list[Run] = []
    for size, strides in axes:
        if runs and strides == tuple(runs[-1][0] * stride for stride in runs[-1][1]):
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        elif size != 1:
            runs.append((size, strides))
    return runs


def packed_strides(shape: Sequence[int], order: Order | None = None) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step if shape[axis] != 1 else 0
        step *= shape[axis]
    return tuple(strides)


def array_of(setting: Tensor | None) -> Array | None:
    return None if setting is None else setting.array


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)
