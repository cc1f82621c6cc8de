"""Runs one graph, program after program."""

from collections.abc import Mapping, Set
from functools import partial

from aidge_onnx.backends.binding import Binding
from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.steps import Abandoned, Watch
from aidge_onnx.compile.nested import NestedStep
from aidge_onnx.compile.outline import Outline
from aidge_onnx.compile.program import Program
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data
from aidge_onnx.errors import ModelError
from aidge_onnx.runtime.cache import ProgramCache
from aidge_onnx.runtime.executable import Executable
from aidge_onnx.runtime.ledger import Ledger
from aidge_onnx.runtime.signature import State


class Executor:
    def __init__(self, outline: Outline, options: Options, ledger: Ledger) -> None:
        self.outline, self.options, self.ledger = outline, options, ledger
        # The cache must not lead back here: such a circle would keep the arenas until the garbage collector comes.
        self.programs = ProgramCache(outline, options, partial(_load, outline, options, ledger, {}))

    def run(self, state: State, watch: Watch | None = None) -> list[Data]:
        """The graph's outputs. Those that are read-only may be weights or inputs."""
        outline, data = self.outline, state.data
        position, end = 0, len(outline.nodes)
        while position < end:
            stretch = self.advance(position, state, watch).stretch
            position = stretch.end
            if position < end:
                for value in stretch.types:
                    if outline.last_use.get(value, end) < position:
                        del data[value]
        return [data[value] if value in data else outline.weight(value) for value in outline.outputs]

    def advance(self, position: int, state: State, watch: Watch | None) -> Executable:
        """Run the program that starts at this node, and return it."""
        executable, binding = self.programs.get(position, state, in_steps=watch is not None)
        while not _completes(executable, state, binding, watch):
            # A restored program lacks its detours, so the whole one is tried before the registered kernels.
            generates_code = executable.program.is_restored
            executable, binding = self.programs.get(position, state, generates_code=generates_code, in_steps=True)
        self.ledger.record(executable.traffic, binding, state.data)
        return executable

    def call(self, captured: Mapping[Value, Data], fixed: Set[Value], watch: Watch | None, *inputs: Data) -> list[Data]:
        """Run a subgraph on inputs given by position."""
        formals, name = self.outline.inputs, self.outline.graph.name
        if len(inputs) > len(formals) or any(value.constant is None for value in formals[len(inputs) :]):
            raise ModelError(f"The subgraph {name!r} has {len(formals)} inputs, but gets {len(inputs)}.")
        state = State({**captured, **dict(zip(formals, inputs, strict=False))}, set(fixed))
        return self.run(state, None if self.outline.caller else watch)


def _completes(executable: Executable, state: State, binding: Binding, watch: Watch | None) -> bool:
    try:
        executable.run(state, binding, watch)
    except Abandoned:
        return False
    return True


def _load(
    outline: Outline, options: Options, ledger: Ledger, kept: dict[Graph, Executor], program: Program
) -> Executable:
    """With an executor for each subgraph, which is `kept` for other programs unless it is a function's own copy."""
    children = {
        body: kept.get(body) or Executor(Outline(body, step.op.caller, outline.weights), options, ledger)
        for step in program.steps
        if isinstance(step, NestedStep)
        for body in step.op.graphs.values()
    }
    kept.update((body, child) for body, child in children.items() if body.model is outline.graph.model)
    return Executable(program, {body: child.call for body, child in children.items()})
