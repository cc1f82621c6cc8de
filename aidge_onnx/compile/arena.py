"""An offset in one arena for every buffer whose size is known in advance."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np

from aidge_onnx.backends.layout import Layouts, is_plannable
from aidge_onnx.backends.steps import Step
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.node import Value
from aidge_onnx.core.sizes import alike, is_fixed
from aidge_onnx.system.memory import ALIGNMENT

_MOST_TO_PACK = 3000
_CLOSE_ENOUGH = 1.03
_MOST_ATTEMPTS, _MOST_ASSIGNMENTS = 10, 2000
"""For each priority, so that packing stays a small part of the first call."""


@dataclass(eq=False)
class Buffer:
    """Memory that is alive from step `first` to step `last`. In-place steps hand it from one value to the next."""

    size: int
    first: int
    last: int
    offset: int = 0
    need: int = 0
    """The bytes that a call needs. If that is a size that changes, `size` is 0 until the arena is `resized`."""
    alignment: int = ALIGNMENT

    @property
    def padded(self) -> int:
        return -(-self.size // self.alignment) * self.alignment


@dataclass
class Allocation:
    buffers: dict[Value, Buffer]
    """By the values that are the base of a layout."""
    peak_bytes: int


def allocate(
    steps: Sequence[Step], layouts: Layouts, outputs: Sequence[Value], elsewhere: Set[Value], reuse: bool
) -> Allocation:
    last = {layouts.base(v): i for i, step in enumerate(steps) for v in (*step.inputs, *step.outputs) if v}
    last |= {layouts.base(value): len(steps) for value in outputs}
    buffers: dict[Value, Buffer] = {}
    for position, step in enumerate(steps):
        for value in step.outputs:
            if value and is_plannable(value) and (owner := layouts.base(value)) not in buffers:
                if owner.is_input or owner.constant is not None or owner in elsewhere:
                    continue
                donor = _donor(step, value, position, layouts, buffers) if reuse else None
                need = owner.tensor.nbytes
                buffer = buffers[owner] = donor or Buffer(need if is_fixed(need) else 0, position, position, need=need)
                buffer.last = last[owner] if reuse else len(steps)
    return _placed(buffers, _pack)


def resized(allocation: Allocation, sizes: Mapping[Buffer, int]) -> Allocation:
    """The same buffers with other sizes. A call is waiting, so they are placed in one attempt."""
    copies = {buffer: replace(buffer, size=size) for buffer, size in sizes.items()}
    buffers = {value: copies[buffer] for value, buffer in allocation.buffers.items()}
    return _placed(buffers, lambda distinct: _assign_offsets(sorted(distinct, key=lambda buffer: -buffer.size)))


def _placed(buffers: dict[Value, Buffer], pack: Callable[[list[Buffer]], object]) -> Allocation:
    return Allocation(buffers, place(list(dict.fromkeys(buffers.values())), pack))


def place(buffers: list[Buffer], pack: Callable[[list[Buffer]], object] | None = None) -> int:
    """Give offsets to buffers that are listed in order of birth. Returns the peak."""
    ((pack or _pack) if len(buffers) <= _MOST_TO_PACK else _recycle)(buffers)
    return max((buffer.offset + buffer.size for buffer in buffers), default=0)


def bytes_alive(buffers: Sequence[Buffer], steps: int) -> Array:
    """At each step."""
    change = np.zeros(steps + 2, np.int64)
    for buffer in buffers:
        change[buffer.first] += buffer.size
        change[buffer.last + 1] -= buffer.size
    return np.cumsum(change)[:steps]


def _donor(
    step: Step, output: Value, position: int, layouts: Layouts, buffers: Mapping[Value, Buffer]
) -> Buffer | None:
    """The buffer of an input that dies at this step, and that the output would cover element for element."""

    def window(value: Value) -> tuple[Value, tuple[object, ...]]:
        layout = layouts.of(value)
        return layout.base, (layout.shape, layout.strides, layout.offset, layout.base.tensor.nbytes)

    if not step.overwrites or output is not step.outputs[0] or window(output)[0] is not output:
        return None
    windows = {i: window(value) for i, value in enumerate(step.inputs) if value and is_plannable(value)}
    for base, _ in (windows[i] for i in step.overwrites if i in windows):
        buffer = buffers.get(base)
        sharing = [shape for other, shape in windows.values() if buffers.get(other) is buffer]
        if buffer and buffer.last == position and all(alike(shape, window(output)[1]) for shape in sharing):
            return buffer
    return None


def _pack(buffers: list[Buffer]) -> None:
    """Try orders of the buffers until one comes close to the lower bound, as largest first mostly does."""
    padded = [Buffer(buffer.padded, buffer.first, buffer.last) for buffer in buffers]
    alive = bytes_alive(padded, max((buffer.last for buffer in buffers), default=0) + 1)
    tolerated, tried = int(alive.max()) * _CLOSE_ENOUGH, []
    priorities: list[Callable[[Buffer], tuple[int, int]]] = [
        lambda buffer: (-buffer.size, buffer.first),
        lambda buffer: (buffer.first, -buffer.size),
        lambda buffer: (-alive[buffer.first : buffer.last + 1].max(), -buffer.size),  # the fullest steps first
    ]
    for priority in priorities:
        order = sorted(buffers, key=priority)
        for _ in range(min(_MOST_ATTEMPTS, 1 + _MOST_ASSIGNMENTS // (len(buffers) + 1))):
            if (peak := _assign_offsets(order)) <= tolerated:
                return
            tried.append((peak, order))
            order = sorted(order, key=lambda buffer: buffer.offset + buffer.size <= tolerated)  # what stuck out first
    _assign_offsets(min(tried, key=lambda attempt: attempt[0])[1])


def _assign_offsets(order: list[Buffer]) -> int:
    """Each into the lowest gap among those before it that live at the same time. Returns the peak."""
    first, last = np.array([b.first for b in order]), np.array([b.last for b in order])
    low, high = np.zeros((2, len(order)), np.int64)
    for i, buffer in enumerate(order):
        rivals = np.flatnonzero((first[:i] <= buffer.last) & (last[:i] >= buffer.first))
        rivals = rivals[np.argsort(low[rivals])]
        floors = np.concatenate([[0], np.maximum.accumulate(high[rivals])])
        fits = np.append(low[rivals] - floors[:-1] >= buffer.size, True)
        buffer.offset = low[i] = int(floors[fits.argmax()])
        high[i] = buffer.offset + buffer.padded
    return max((buffer.offset + buffer.size for buffer in order), default=0)


def _recycle(buffers: list[Buffer]) -> None:
    """In linear time, for very large graphs: in order of birth, each takes a dead buffer of its size if it can."""
    free: defaultdict[int, list[int]] = defaultdict(list)
    by_death, dead, top = sorted(buffers, key=lambda buffer: buffer.last), 0, 0
    for buffer in buffers:
        while by_death[dead].last < buffer.first:
            free[by_death[dead].padded].append(by_death[dead].offset)
            dead += 1
        if free[buffer.padded]:
            buffer.offset = free[buffer.padded].pop()
        else:
            buffer.offset, top = top, top + buffer.padded
