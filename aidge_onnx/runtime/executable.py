"""A stretch of a graph, lowered and planned, and the frames in which it runs."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np

from aidge_onnx.backends.layout import Layout, is_plannable
from aidge_onnx.backends.lowering import Lowering
from aidge_onnx.backends.steps import Abandoned, Memory, Step, ViewStep, Watch
from aidge_onnx.backends.transfers import move
from aidge_onnx.compile.arena import ALIGNMENT, allocate
from aidge_onnx.compile.specialise import State, Stretch
from aidge_onnx.core.dtypes import Array, read_only
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.errors import LimitError
from aidge_onnx.inference.node import SMALL
from aidge_onnx.runtime.ledger import Traffic
from aidge_onnx.runtime.observer import Observer

_WORTH_ADDRESSING = 1 << 14
"""Below this many bytes, copying an input or an output is quicker than handing its address to generated code."""
_WORTH_REUSING = 32 << 20


class Stage:
    def __init__(self, stretch: Stretch, lowering: Lowering) -> None:
        self.stretch, self.steps, self.layouts = stretch, lowering.steps, lowering.layouts
        self.provisional = lowering.provisional
        self.returns = 0
        """How often its shapes came back after others."""
        self.inputs, self.outputs = stretch.graph.inputs, stretch.graph.outputs
        self.allocation = allocate(self.steps, self.layouts, self.outputs, lowering.options.inplace)
        written = {value for step in self.steps if step.native for value in step.outputs}
        self.direct = [
            value
            for value in dict.fromkeys(self.outputs)
            if value in written
            and lowering.layout(value) == Layout.dense(value)
            and value.tensor.nbytes >= _WORTH_ADDRESSING
        ]
        """Large outputs, which are written straight into the caller's arrays instead of being copied there."""
        direct, copied_out = set(self.direct), self.allocation.buffers.keys() - self.direct
        self.is_native = all(step.native or isinstance(step, ViewStep) for step in self.steps) and all(
            value in direct or (is_plannable(value) and lowering.layout(value).base in copied_out)
            for value in self.outputs
        )
        """It is one call of generated code, and each of its results is a new array."""
        self.traffic = Traffic(stretch.operands)
        self._idle: list[_Frame] = []
        self._options = lowering.options

    @cached_property
    def _plain(self) -> Stage:
        return Stage(self.stretch, Lowering(self.stretch.graph, self._options).run_plainly())

    def fits(self, state: State) -> bool:
        data, fixed = state.data, state.fixed
        for value, type in self.stretch.types.items():
            if type_of(data[value]) != type:
                return False
        return all(value in fixed and _same(data[value], x) for value, x in self.stretch.constants.items())

    def run(self, state: State, watch: Watch | None) -> None:
        stretch = self.stretch
        results = self.call([state.data[value] for value in stretch.inputs], watch)
        state.data.update(zip(stretch.outputs, results, strict=True))
        state.data.update(stretch.folded)
        state.fixed.update(stretch.folded)

    def call(self, inputs: Sequence[Data], watch: Watch | None = None) -> list[Data]:
        try:
            frame = self._idle.pop()  # each call in flight has its own
        except IndexError:
            frame = _Frame(self)
        try:
            results = frame.run(inputs, watch)
        except Abandoned:
            results = [np.array(x, order="C") if self.is_native else x for x in self._plain.call(inputs, watch)]
        self._idle.append(frame)
        return results

    def release(self) -> None:
        """Give back the arenas that no call is using."""
        self._idle.clear()


def _same(a: Array, b: Array) -> bool:
    return a is b or (a.size <= SMALL and type_of(a) == type_of(b) and a.tobytes() == b.tobytes())


class _Frame:
    def __init__(self, stage: Stage) -> None:
        self.steps, self.inputs, self.outputs, self.direct = stage.steps, stage.inputs, stage.outputs, stage.direct
        arena = _aligned(stage.allocation.peak_bytes)
        data: dict[Value, Data] = {}
        planned, self.borrowed = set(), {}
        direct = set(stage.direct)
        used = dict.fromkeys(value for step in stage.steps for value in (*step.inputs, *step.outputs) if value)
        for value in used:
            layout = stage.layouts.get(value)
            base = layout.base if layout else value
            buffer = None if base in direct else stage.allocation.buffers.get(base)
            if base.constant is not None:
                data[value] = layout.over(_ready(base.constant)) if layout else _ready(base.constant)
            elif buffer:
                block = arena[buffer.offset : buffer.offset + base.tensor.nbytes].view(base.tensor.dtype)
                data[value] = (layout or Layout.dense(value)).over(block)
                planned.add(value)
            elif layout and base is not value:
                self.borrowed[value] = layout
        small = (v for v in stage.inputs if stage.is_native and is_plannable(v) and v.tensor.nbytes < _WORTH_ADDRESSING)
        self.copied = {value: np.empty(value.tensor.dims, value.tensor.dtype) for value in small}
        data |= self.copied
        self.memory = Memory(arena, stage.layouts, data, frozenset(planned))
        self.transient = [value for value in dict.fromkeys((*used, *stage.inputs)) if value not in data]
        work = [step for step in stage.steps if not isinstance(step, ViewStep)]
        seen = {*stage.outputs, *(value for step in work if not step.native for value in step.inputs)}
        self.borrowed_and_seen = {value: layout for value, layout in self.borrowed.items() if value in seen}
        self.calls = [type(run[0]).bind(run, self.memory) for run in (list(same) for _, same in groupby(work, type))]
        self.single_calls: list[Callable[[], None]] = []
        self.handed_out: dict[Value, deque[Array]] = {}

    def run(self, inputs: Sequence[Data], watch: Watch | None) -> list[Data]:
        memory = self.memory
        data = memory.data
        if watch and not self.single_calls:  # before this call's tensors are in `data`, or their addresses would stick
            self.single_calls = [type(step).bind([step], memory) for step in self.steps]
        for value, x in zip(self.inputs, inputs, strict=True):
            if value in self.copied:
                data[value][...] = x
            else:
                data[value] = _ready(x) if isinstance(x, np.ndarray) else x
        for value in self.direct:
            data[value] = self._new_output(value)
        for value, layout in (self.borrowed if watch else self.borrowed_and_seen).items():
            data[value] = read_only(layout.over(data[layout.base]))
        if watch:
            self._run_watched(watch)
        else:
            for call in self.calls:
                call()
        results = [data[value].copy() if value in memory.planned else data[value] for value in self.outputs]
        for value in self.transient:
            data.pop(value, None)
        return results

    def _new_output(self, value: Value) -> Array:
        """The system would clear a huge array's pages anew on every call, so one that the caller dropped is reused."""
        type = value.tensor
        if type.nbytes < _WORTH_REUSING:
            return np.empty(type.dims, type.dtype)
        earlier = self.handed_out.setdefault(value, deque(maxlen=2))
        memory = next((earlier[i] for i in range(len(earlier)) if sys.getrefcount(earlier[i]) == 2), None)
        if memory is None:
            earlier.append(memory := np.empty(type.size, type.dtype))
        return memory.reshape(type.dims)

    def _run_watched(self, watch: Watch) -> None:
        memory = self.memory
        memory.watch = watch
        for step, call in zip(self.steps, self.single_calls, strict=True):
            if isinstance(watch, Observer):
                watch.observe(step, call, memory)
            else:
                call()
                self._show(step, watch)
        memory.watch = None

    def _show(self, step: Step, watch: Watch) -> None:
        memory = self.memory
        copies = {value.origin: value for value in step.outputs if value and value.origin}
        replacements = watch(step, {origin: move(memory.data[v], v.place, None) for origin, v in copies.items()})
        # A view has no memory of its own: writing to it would change its base for other readers.
        for origin, data in replacements.items() if replacements and not isinstance(step, ViewStep) else ():
            value = copies[origin]
            if value in memory.planned or value in self.direct:
                memory.data[value][...] = data
            else:
                memory.data[value] = move(data, None, value.place)


def _ready(array: Array) -> Array:
    """Read-only, C-ordered and aligned, as layouts and generated code assume."""
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned):
        array = array.copy()
    return read_only(array) if array.flags.writeable else array


def _aligned(size: int) -> Array:
    try:
        raw = np.empty(size + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError) as error:
        raise LimitError(f"The model needs {size:,} bytes for these shapes, more than this machine gives.") from error
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]
