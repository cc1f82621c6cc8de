"""Where the elements of a tensor lie."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from aidge_onnx.backends.binding import FIXED, Binding
from aidge_onnx.core.dtypes import Array, read_only
from aidge_onnx.core.node import Value
from aidge_onnx.core.sizes import is_fixed


@dataclass(frozen=True, slots=True)
class Layout:
    """A strided window on the dense buffer of `base`. All numbers count elements."""

    base: Value
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(cls, value: Value, order: Sequence[int] | None = None) -> Layout:
        """A buffer of the value's own, with its axes from outermost to innermost in `order`."""
        shape = value.tensor.dims
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step if shape[axis] != 1 else 0
            step *= shape[axis]
        return cls(value, shape, tuple(strides))

    @property
    def varies(self) -> bool:
        return not is_fixed(*self.shape, *self.strides, self.offset)

    def at(self, binding: Binding) -> Layout:
        """In one call."""
        if binding is FIXED:
            return self
        return Layout(self.base, binding.shape(self.shape), binding.shape(self.strides), binding.of(self.offset))

    def over(self, buffer: Array) -> Array:
        """This window on a contiguous array that holds the base's bytes."""
        dtype = self.base.tensor.dtype
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        raw = buffer.reshape(-1).view(np.uint8)  # NumPy checks the bounds of a window on a buffer
        return np.ndarray(
            self.shape, dtype, raw, self.offset * dtype.itemsize, [s * dtype.itemsize for s in self.strides]
        )

    def through(self, rearrange: Callable[[Array], Sequence[Array | None]]) -> list[Layout | None] | None:
        """Where the results of a NumPy rearrangement of this tensor lie, or None if it has to copy."""
        # The dummy is never read unless NumPy copies, and memory that is never touched costs nothing.
        buffer = np.empty(self.base.tensor.size, self.base.tensor.dtype)
        layouts: list[Layout | None] = []
        for view in rearrange(read_only(self.over(buffer))):
            if view is not None and (view.dtype != buffer.dtype or not np.may_share_memory(view, buffer)):
                return None
            layouts.append(None if view is None else self._of(view, buffer))
        return layouts

    def _of(self, view: Array, buffer: Array) -> Layout:
        size = buffer.itemsize
        strides = tuple(0 if dim == 1 else stride // size for dim, stride in zip(view.shape, view.strides, strict=True))
        return Layout(self.base, view.shape, strides, (view.ctypes.data - buffer.ctypes.data) // size)


class Layouts(dict[Value, Layout]):
    """Of the values that are not plain C-ordered buffers of their own."""

    def of(self, value: Value) -> Layout:
        return self.get(value) or Layout.dense(value)

    def base(self, value: Value) -> Value:
        """The value in whose buffer this one lies."""
        return self[value].base if value in self else value


def is_plannable(value: Value | None) -> bool:
    """Whether a value can lie in a buffer whose size is known in advance."""
    return value is not None and value.is_static and value.tensor.dtype.kind != "O"
