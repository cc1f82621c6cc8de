"""The memory in which one call of a program runs."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np

from aidge_onnx.backends.layout import Layout
from aidge_onnx.backends.steps import BodyRunner, Memory, Step, ViewStep, Watch
from aidge_onnx.backends.transfers import HOST, move
from aidge_onnx.compile.program import Program
from aidge_onnx.core.dtypes import Array, read_only
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data, TensorType
from aidge_onnx.errors import LimitError
from aidge_onnx.runtime.observer import Observer
from aidge_onnx.system.memory import aligned_bytes

_WORTH_REUSING = 32 << 20


class Frame:
    """A value is resident, with the same array on every call, or passing, and then set by each call and forgotten.

    Resident are the weights, what lies in the arena, and the `copied` inputs. The `direct` outputs pass: each call
    writes them into new arrays, which the caller then owns.
    """

    def __init__(
        self, program: Program, bodies: Mapping[Graph, BodyRunner], copied: Collection[Value], direct: Collection[Value]
    ) -> None:
        self._program, graph = program, program.stretch.graph
        self._inputs, self._outputs = graph.inputs, graph.outputs
        self._direct = {value: _new_arrays(value.tensor) for value in direct}
        arena, data, planned = _arena(program.allocation.peak_bytes), _Arrays(program.layouts), set()
        used = dict.fromkeys(value for step in program.steps for value in (*step.inputs, *step.outputs) if value)
        for value in used:
            base = program.layouts.base(value)
            if base.constant is not None:
                weight = _ready(base.constant)
                data[value] = program.layouts[value].over(weight) if value in program.layouts else weight
            elif base not in self._direct and (buffer := program.allocation.buffers.get(base)):
                block = arena[buffer.offset : buffer.offset + base.tensor.nbytes].view(base.tensor.dtype)
                data[value] = program.layouts.of(value).over(block)
                planned.add(value)
        data.update((value, np.empty(value.tensor.dims, value.tensor.dtype)) for value in copied)
        self._memory = Memory(arena, data, frozenset(planned), bodies)
        self._passing = [v for v in {*used, *self._inputs} if v not in data and program.layouts.base(v) is v]
        work = [step for step in program.steps if not isinstance(step, ViewStep)]
        self._calls = [type(run[0]).bind(run, self._memory) for run in (list(same) for _, same in groupby(work, type))]

    def run(self, inputs: Sequence[Data], watch: Watch | None) -> list[Data]:
        memory = self._memory
        data = memory.data
        try:
            for value, x in zip(self._inputs, inputs, strict=True):
                if value in memory.resident:
                    data[value][...] = x
                else:
                    data[value] = _ready(x) if isinstance(x, np.ndarray) else x
            for value, new_array in self._direct.items():
                data[value] = new_array()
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
            self._program.layouts.of(value).over(data[base])[...] = x
        else:
            data[value] = move(x, HOST, self._program.devices.get(value, HOST))


class _Arrays(dict[Value, Data]):
    """A window on a passing value is made only when someone asks for it."""

    def __init__(self, layouts: Mapping[Value, Layout]) -> None:
        self._layouts = layouts

    def __missing__(self, value: Value) -> Array:
        layout = self._layouts[value]
        return read_only(layout.over(self[layout.base]))


def _new_arrays(type: TensorType) -> Callable[[], Array]:
    """The system would clear a huge array's pages anew on every call, so those that the caller dropped are reused."""
    dims, dtype = type.dims, type.dtype
    dropped: deque[Array] = deque(maxlen=2)

    def lend() -> Array:
        memory = dropped.pop() if dropped else np.empty(type.nbytes, np.uint8)
        loan = np.frombuffer(memory.data, np.uint8)  # every view of it keeps it alive, and nothing else does
        weakref.finalize(loan, dropped.append, memory)
        return loan.view(dtype).reshape(dims)

    return lend if type.nbytes >= _WORTH_REUSING else lambda: np.empty(dims, dtype)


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
