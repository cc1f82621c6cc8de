"""A program that is ready to be called, from any number of threads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from aidge_onnx.backends.layout import Layout, is_plannable
from aidge_onnx.backends.steps import Abandoned, BodyRunner, ViewStep, Watch
from aidge_onnx.compile.program import Program
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.inference.node import SMALL
from aidge_onnx.runtime.frame import Frame
from aidge_onnx.runtime.ledger import Traffic

_WORTH_ADDRESSING = 1 << 14
"""Below this many bytes, copying an input or an output is quicker than handing its address to generated code."""


@dataclass
class State:
    """The values that are alive between two programs of one call."""

    data: dict[Value, Data]
    fixed: set[Value] = field(default_factory=set)
    """Those that were folded: they follow from weights and shapes, so code may be specialised to them."""


class Executable:
    def __init__(self, program: Program, bodies: Mapping[Graph, BodyRunner]) -> None:
        self.program, self.stretch, self._bodies = program, program.stretch, bodies
        inputs, outputs = program.stretch.graph.inputs, dict.fromkeys(program.stretch.graph.outputs)
        layouts = program.layouts
        written = {value for step in program.steps if step.native for value in step.outputs}
        self._direct = {v for v in outputs if v in written and _is_large(v) and layouts.of(v) == Layout.dense(v)}
        in_arena = program.allocation.buffers.keys() - self._direct
        self.is_native = all(step.native or isinstance(step, ViewStep) for step in program.steps) and all(
            value in self._direct or layouts.base(value) in in_arena for value in outputs
        )
        """It is one call of generated code, and each of its results is a new array."""
        self._copied = [value for value in inputs if self.is_native and is_plannable(value) and not _is_large(value)]
        self.traffic = Traffic(program.stretch.operands)
        self._idle: list[Frame] = []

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
            frame = Frame(self.program, self._bodies, self._copied, self._direct)
        try:
            results = frame.run(inputs, watch)
        except Abandoned:
            self._idle.append(frame)
            raise
        self._idle.append(frame)  # not after an interrupt, when other threads may still work in it
        return results

    def release(self) -> None:
        """Give back the arenas that no call is using."""
        self._idle.clear()


def _is_large(value: Value) -> bool:
    return value.tensor.nbytes >= _WORTH_ADDRESSING


def _same(a: Array, b: Array) -> bool:
    return a is b or (a.size <= SMALL and type_of(a) == type_of(b) and a.tobytes() == b.tobytes())
