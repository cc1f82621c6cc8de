"""How large the buffers of an arena are made, where their sizes change from call to call."""

from __future__ import annotations

import numpy as np

from aidge_onnx.backends.binding import Binder, Binding
from aidge_onnx.compile.arena import Allocation, resized
from aidge_onnx.core.sizes import is_fixed

_MOST_SPARE_BYTES = 32 << 20


def capacity(need: int, before: int) -> int:
    """With room to grow, so that the arena is planned again only a few times."""
    return max(before, need + min(need, max(need // 4, _MOST_SPARE_BYTES)))


class Room:
    """An allocation, and the calls that fit in it."""

    def __init__(self, allocation: Allocation, binder: Binder | None) -> None:
        self.allocation, self._binder = allocation, binder
        varying = [buffer for buffer in allocation.buffers.values() if not is_fixed(buffer.need)]
        sizes = {binder.slot(buffer.need): buffer.size for buffer in varying} if binder else {}
        self._slots, self._sizes = np.array([list(sizes), list(sizes.values())], np.int64)

    def holds(self, binding: Binding) -> bool:
        return bool((binding.table[self._slots] <= self._sizes).all())

    def grown(self, binding: Binding) -> Room:
        """One that holds this call too."""
        if self.holds(binding):
            return self
        sizes = {
            buffer: buffer.size if is_fixed(buffer.need) else capacity(binding.of(buffer.need), buffer.size)
            for buffer in self.allocation.buffers.values()
        }
        return Room(resized(self.allocation, sizes), self._binder)
