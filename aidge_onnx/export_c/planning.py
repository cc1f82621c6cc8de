"""Where each tensor lies: which results take the place of an input, and the offsets in the arena."""

from __future__ import annotations

from collections.abc import Sequence

from aidge_onnx.compile.arena import Buffer, bytes_alive, place
from aidge_onnx.export_c.calls import Block, Call
from aidge_onnx.export_c.tensors import Storage, Tensor

ALIGNMENT = 16


class Plan:
    """Each call is a moment, and so is the trace at the end of a block: the plan is the same with and without that."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        moments: list[tuple[Call | None, list[Tensor]]] = []
        spans = {}
        for block in blocks:
            spans[block] = slice(len(moments), len(moments) + len(block.calls) + 1)
            moments += [(call, call.reads + call.writes) for call in block.calls]
            moments.append((None, [tensor for _, tensor in block.traced]))
        uses = [(tensor.storage, moment) for moment, (_, tensors) in enumerate(moments) for tensor in tensors]
        first, last = dict(reversed(uses)), dict(uses)
        self._homes: dict[Storage, Storage] = {}
        for moment, (call, _) in reversed(list(enumerate(moments))):
            if call and call.overwrites and first[(y := call.writes[0]).storage] == moment:
                dying = (x for x in call.reads if x.storage.is_in_arena and last[x.storage] == moment)
                if donor := next((x for x in dying if _can_give(x, y, call)), None):
                    self._homes[donor.storage] = self.home(y.storage)
        self._buffers: dict[Storage, Buffer] = {}
        for storage, moment in uses:
            if (home := self.home(storage)).is_in_arena and home.size:
                self._buffers.setdefault(home, Buffer(home.nbytes, moment, moment, alignment=ALIGNMENT)).last = moment
        buffers = list(self._buffers.values())
        self.arena_bytes = max(-(-place(buffers) // ALIGNMENT), 1) * ALIGNMENT  # C has no empty arrays
        alive = bytes_alive(buffers, len(moments))
        self.bytes_in_use = {block: int(alive[span].max()) for block, span in spans.items()}

    def home(self, storage: Storage) -> Storage:
        """The storage whose memory it has: its own, or that of the last result that overwrites it."""
        return self._homes.get(storage, storage)

    def offset(self, storage: Storage) -> int:
        """In bytes."""
        return self._buffers[self.home(storage)].offset

    def is_idle(self, call: Call) -> bool:
        """Whether it would copy a tensor onto itself."""
        if not call.kernel.startswith("copy_"):
            return False
        (x,), (y,) = call.reads, call.writes
        return self.home(x.storage) is self.home(y.storage) and _lie_alike(x, y)


def _can_give(x: Tensor, y: Tensor, call: Call) -> bool:
    """Each element must be read only where it is written."""
    is_same_size = x.dtype == y.dtype and x.storage.size == y.storage.size == y.size
    return is_same_size and all(_lie_alike(other, y) for other in call.reads if other.storage is x.storage)


def _lie_alike(x: Tensor, y: Tensor) -> bool:
    return (x.shape, x.strides, x.offset) == (y.shape, y.strides, y.offset)
