"""The memory in which one call of a program runs."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import cast

import numpy as np

from aidge_onnx.backends.binding import FIXED, Binder, Binding
from aidge_onnx.backends.layout import Layouts
from aidge_onnx.backends.steps import BodyRunner, Memory, Step, ViewStep, Watch
from aidge_onnx.backends.transfers import HOST, move
from aidge_onnx.compile.program import Program
from aidge_onnx.core.dtypes import Array, read_only
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.sizes import Computed
from aidge_onnx.core.types import Data, TensorType
from aidge_onnx.errors import LimitError
from aidge_onnx.runtime.observer import Observer
from aidge_onnx.runtime.room import Room
from aidge_onnx.system.memory import aligned_bytes

_WORTH_REUSING = 32 << 20


class Frame:
    """A value is resident, with the same array on every call, or passing, and then set by each call and forgotten.

    Resident are the weights, what lies in the arena, and the `copied` inputs. The `direct` outputs pass: each call
    writes the bases that they fill into new arrays, which the caller then owns.
    """

    def __init__(
        self,
        program: Program,
        room: Room,
        binder: Binder | None,
        bodies: Mapping[Graph, BodyRunner],
        copied: Collection[Value],
        direct: Mapping[Value, Value],
    ) -> None:
        self._program, self.room, graph = program, room, program.stretch.graph
        self._inputs, self._outputs = graph.inputs, graph.outputs
        self._direct = {base: _new_arrays(base.tensor) for base in direct.values()}
        self._reshaped = {base: value for value, base in direct.items() if base is not value}
        arena, planned, addresses = _arena(room.allocation.peak_bytes), set(), {}
        data = self._data = _Arrays(program.layouts, program.stretch.sizing.computed)
        start = arena.ctypes.data
        used = dict.fromkeys(value for step in program.steps for value in (*step.inputs, *step.outputs) if value)
        for value in used:
            base = program.layouts.base(value)
            if base.constant is not None:
                data.blocks[base] = _ready(base.constant)
            elif base not in self._direct and (buffer := room.allocation.buffers.get(base)):
                data.blocks[base], addresses[base] = arena[buffer.offset :][: buffer.size], start + buffer.offset
                planned.add(value)
        for value in copied:
            data[value] = np.empty(value.tensor.dims, value.tensor.dtype)
            addresses[value] = data[value].ctypes.data
        self._copied = frozenset(copied)
        self._memory = Memory(arena, data, frozenset(planned), addresses, bodies, binder)
        own = (value for value in {*used, *self._inputs} if program.layouts.base(value) is value)
        self._passing = [value for value in own if value not in data.blocks and value not in self._copied]
        self._passing += self._reshaped.values()
        work = [step for step in program.steps if not isinstance(step, ViewStep)]
        for kind in dict.fromkeys(type(step) for step in work):
            kind.prepare([step for step in work if type(step) is kind])
        self._calls = [type(run[0]).bind(run, self._memory) for run in (list(same) for _, same in groupby(work, type))]

    def run(self, inputs: Sequence[Data], binding: Binding, watch: Watch | None) -> list[Data]:
        memory, data = self._memory, self._data
        if binding is not memory.binding:
            memory.binding = data.binding = binding
            while data.for_these_sizes:
                data.pop(data.for_these_sizes.pop(), None)
        try:
            for value, x in zip(self._inputs, inputs, strict=True):
                if value in self._copied:
                    data[value][...] = x
                else:
                    data[value] = _ready(x) if isinstance(x, np.ndarray) else x
            for value, new_array in self._direct.items():
                data[value] = new_array(binding)
                if output := self._reshaped.get(value):
                    data[output] = data[value].reshape(binding.shape(output.tensor.dims))
            if watch:
                self._run_watched(watch)
            else:
                for call in self._calls:
                    call()
            return [data[value].copy() if value in memory.planned else data[value] for value in self._outputs]
        finally:
            memory.watch = None
            for value in self._passing:
                data.pop(value, None)

    @cached_property
    def _single_calls(self) -> list[Callable[[], None]]:
        return [type(step).bind([step], self._memory) for step in self._program.steps]

    def _run_watched(self, watch: Watch) -> None:
        self._memory.watch = watch
        for step, call in zip(self._program.steps, self._single_calls, strict=True):
            if isinstance(watch, Observer):
                watch.observe(step, call, self._memory)
            else:
                call()
                self._show(step, watch)

    def _show(self, step: Step, watch: Watch) -> None:
        data, origins, devices = self._memory.data, self._program.stretch.origins, self._program.devices
        copies = {origins[value]: value for value in step.outputs if value and value in origins}
        shown = {origin: move(data[value], devices.get(value, HOST), HOST) for origin, value in copies.items()}
        replacements = watch(step, shown)
        # A view has no memory of its own: writing to it would change its base for other readers.
        if replacements and not isinstance(step, ViewStep):
            for origin, x in replacements.items():
                self._replace(copies[origin], x)

    def _replace(self, value: Value, x: Data) -> None:
        data, base = self._memory.data, self._program.layouts.base(value)
        if value in self._memory.planned:
            data[value][...] = x
        elif base in self._direct:
            self._program.layouts.of(value).at(self._memory.binding).over(data[base])[...] = x
        else:
            data[value] = move(x, HOST, self._program.devices.get(value, HOST))


class _Arrays(dict[Value, Data]):
    """A window is made only when someone asks for it."""

    def __init__(self, layouts: Layouts, computed: Mapping[Value, Computed]) -> None:
        self._layouts, self._computed, self.binding = layouts, computed, FIXED
        self.blocks: dict[Value, Array] = {}
        """The memory of the resident bases."""
        self.for_these_sizes: list[Value] = []

    def __missing__(self, value: Value) -> Array:
        base = self._layouts.base(value)
        if value in self._computed:
            array = self[value] = _ready(self.binding.array(self._computed[value]))
            # Generated code relies on it.
            assert (array.dtype, array.shape) == (value.dtype, self.binding.shape(value.tensor.dims))
            return array
        if base not in self.blocks:
            return read_only(self._layouts[value].at(self.binding).over(self[base]))
        if base.constant is not None and value not in self._layouts:
            self[value] = self.blocks[base]
        else:
            layout = self._layouts.of(value)
            self[value] = layout.at(self.binding).over(self.blocks[base])
            if layout.varies:
                self.for_these_sizes.append(value)
        return cast("Array", self[value])


def _new_arrays(type: TensorType) -> Callable[[Binding], Array]:
    """The system would clear a huge array's pages anew on every call, so those that the caller dropped are reused."""
    dims, dtype = type.dims, type.dtype
    dropped: deque[Array] = deque(maxlen=2)

    def lend(binding: Binding) -> Array:
        memory = dropped.pop() if dropped else np.empty(type.nbytes, np.uint8)
        loan = np.frombuffer(memory.data, np.uint8)  # every view of it keeps it alive, and nothing else does
        weakref.finalize(loan, dropped.append, memory)
        return loan.view(dtype).reshape(dims)

    if type.varies:
        return lambda binding: np.empty(binding.shape(dims), dtype)
    return lend if type.nbytes >= _WORTH_REUSING else lambda binding: np.empty(dims, dtype)


def _ready(array: Array) -> Array:
    """Read-only, C-ordered and aligned, as layouts and generated code assume."""
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned):
        array = array.copy()
    return read_only(array) if array.flags.writeable else array


def _arena(size: int) -> Array:
    try:
        return aligned_bytes(size)
    except (MemoryError, ValueError) as error:
        raise LimitError(f"The model needs {size:,} bytes for these shapes, more than this machine gives.") from error
