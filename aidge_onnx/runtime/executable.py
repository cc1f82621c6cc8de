"""A program that is ready to be called, from any number of threads."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from aidge_onnx.backends.binding import Binder, Binding
from aidge_onnx.backends.layout import Layout, Layouts, is_plannable
from aidge_onnx.backends.steps import Abandoned, BodyRunner, ViewStep, Watch
from aidge_onnx.compile.program import Program
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.sizes import alike
from aidge_onnx.core.types import Data
from aidge_onnx.runtime.frame import Frame
from aidge_onnx.runtime.ledger import Traffic
from aidge_onnx.runtime.room import Room
from aidge_onnx.runtime.signature import Signature, State

_WORTH_ADDRESSING = 1 << 14
"""Below this many bytes, copying an input or an output is quicker than handing its address to generated code."""


class Executable:
    def __init__(self, program: Program, bodies: Mapping[Graph, BodyRunner]) -> None:
        self.program, self.stretch, self._bodies = program, program.stretch, bodies
        inputs, outputs = program.stretch.graph.inputs, dict.fromkeys(program.stretch.graph.outputs)
        layouts = program.layouts
        written = {value for step in program.steps if step.native for value in step.outputs}
        bases = Counter(map(layouts.base, outputs))
        self._direct = {
            value: base
            for value, base in zip(outputs, map(layouts.base, outputs), strict=True)
            if base in written and bases[base] == 1 and _is_large(value) and _fills_its_base(value, layouts)
        }
        in_arena = program.allocation.buffers.keys() - self._direct.values()
        self.is_native = all(step.native or isinstance(step, ViewStep) for step in program.steps) and all(
            value in self._direct or layouts.base(value) in in_arena for value in outputs
        )
        """It is one call of generated code, and each of its results is a new array."""
        self._copied = [value for value in inputs if self.is_native and is_plannable(value) and not _is_large(value)]
        self.traffic = Traffic(program.stretch.operands)
        self._binder = _binder(program, self.traffic)
        self.traffic.locate(self._binder)
        self.signature = Signature(program.stretch, self._binder)
        self.last_use = 0
        self._room = Room(program.allocation, self._binder)
        self._idle: list[Frame] = []

    @property
    def arena_bytes(self) -> int:
        """Of the arenas that no call is using."""
        return sum(frame.room.allocation.peak_bytes for frame in self._idle[:])

    def run(self, state: State, binding: Binding, watch: Watch | None) -> None:
        stretch = self.stretch
        results = self.call([state.data[value] for value in stretch.inputs], binding, watch)
        state.data.update(zip(stretch.outputs, results, strict=True))
        state.data.update(stretch.folded)
        state.fixed.update(stretch.folded)
        for value, computed in stretch.derived.items():
            state.data[value] = binding.array(computed)
            state.fixed.add(value)

    def call(self, inputs: Sequence[Data], binding: Binding, watch: Watch | None = None) -> list[Data]:
        try:
            frame: Frame | None = self._idle.pop()  # each call in flight has its own
        except IndexError:
            frame = None
        if frame is None or (self._binder and not frame.room.holds(binding)):
            frame = None  # first, so that its arena is not held beside the next
            self._room = room = self._room.grown(binding)
            frame = Frame(self.program, room, self._binder, self._bodies, self._copied, self._direct)
        try:
            results = frame.run(inputs, binding, watch)
        except Abandoned:
            self._idle.append(frame)
            raise
        self._idle.append(frame)  # not after an interrupt, when other threads may still work in it
        return results

    def release(self) -> None:
        """Give back the arenas that no call is using."""
        self._idle.clear()


def _binder(program: Program, traffic: Traffic) -> Binder | None:
    if not program.stretch.openings:
        return None
    of_steps = (size for step in program.steps for size in step.sizes())
    of_buffers = (buffer.need for buffer in program.allocation.buffers.values())
    of_outputs = (size for value in program.stretch.graph.outputs if value.is_static for size in value.tensor.dims)
    return Binder(program.stretch.sizing.symbols, [*of_steps, *of_buffers, *of_outputs, *traffic.varying.values()])


def _fills_its_base(value: Value, layouts: Layouts) -> bool:
    """Whether both are in C order, and have the same elements."""
    base = layouts.base(value)
    in_order = (alike(layouts.of(v), replace(Layout.dense(v), base=base)) for v in (value, base))
    return alike(value.tensor.size, base.tensor.size) and all(in_order)


def _is_large(value: Value) -> bool:
    return value.tensor.varies or value.tensor.nbytes >= _WORTH_ADDRESSING
