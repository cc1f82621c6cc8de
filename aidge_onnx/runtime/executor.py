"""Runs one graph, program after program."""

from __future__ import annotations

from collections.abc import Mapping, Set

from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.steps import Abandoned, Watch
from aidge_onnx.compile.nested import NestedStep
from aidge_onnx.compile.outline import Outline
from aidge_onnx.compile.program import Program
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Data
from aidge_onnx.errors import ModelError
from aidge_onnx.runtime.cache import ProgramCache
from aidge_onnx.runtime.executable import Executable, State
from aidge_onnx.runtime.ledger import Ledger


class Executor:
    def __init__(self, outline: Outline, options: Options, ledger: Ledger) -> None:
        self.outline, self.options, self.ledger = outline, options, ledger
        self.programs = ProgramCache(outline, options, self._load)
        self._children: dict[Graph, Executor] = {}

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
        try:
            executable = self.programs.get(position, state)
            executable.run(state, watch)
        except Abandoned:
            executable = None
        if executable is None:  # outside the handler, so that an error here does not have that one as its context
            executable = self.programs.get(position, state, generates_code=False)
            executable.run(state, watch)
        self.ledger.record(executable.traffic, state.data)
        return executable

    def call(self, captured: Mapping[Value, Data], fixed: Set[Value], watch: Watch | None, *inputs: Data) -> list[Data]:
        """Run a subgraph on inputs given by position."""
        formals, name = self.outline.inputs, self.outline.graph.name
        if len(inputs) > len(formals) or any(value.constant is None for value in formals[len(inputs) :]):
            raise ModelError(f"The subgraph {name!r} has {len(formals)} inputs, but gets {len(inputs)}.")
        state = State({**captured, **dict(zip(formals, inputs, strict=False))}, set(fixed))
        return self.run(state, None if self.outline.caller else watch)

    def _load(self, program: Program) -> Executable:
        nested = [step.op for step in program.steps if isinstance(step, NestedStep)]
        bodies = {body: self._child(body, op.caller).call for op in nested for body in op.graphs.values()}
        return Executable(program, bodies)

    def _child(self, body: Graph, caller: Node | None) -> Executor:
        """That of a function's own copy of a body lives only as long as its program."""
        child = self._children.get(body) or Executor(
            Outline(body, caller, self.outline.weights), self.options, self.ledger
        )
        if body.model is self.outline.graph.model:
            self._children[body] = child
        return child
