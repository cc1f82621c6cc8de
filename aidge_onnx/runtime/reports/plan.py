"""The memory plan as a user reads it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from aidge_onnx.backends.steps import Step, ViewStep
from aidge_onnx.compile.arena import Buffer, bytes_alive
from aidge_onnx.compile.nested import Nested
from aidge_onnx.compile.program import Program, compile
from aidge_onnx.core.dtypes import STRING
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.printing import labels
from aidge_onnx.core.types import Data, Shape, TensorType, type_of
from aidge_onnx.errors import InputError, UnsupportedError, did_you_mean
from aidge_onnx.runtime.executor import Executor
from aidge_onnx.runtime.observer import StepReport, inputs_of, introduce, outputs_of
from aidge_onnx.runtime.signature import State
from aidge_onnx.system.memory import ALIGNMENT

Storage: TypeAlias = Literal["own", "in place", "view", "outside"]


@dataclass(frozen=True)
class PlannedStep(StepReport):
    required: tuple[int, ...]
    """The elements of each input that must be there before it starts."""
    protected: tuple[int, ...]
    """How many of those must stay untouched while it writes: 0 where it can work in place."""
    produces: tuple[int, ...]
    """The elements of each output."""
    shapes: tuple[Shape | None, ...]
    placement: Storage
    """Its first output has a block of its own, takes an input's, is a window on one, or is not in the arena."""
    live_bytes: int


@dataclass(frozen=True)
class Block:
    """A part of the arena that is in use from step `first` to step `last`, by these tensors in turn."""

    tensors: tuple[str, ...]
    offset: int
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class MemoryPlan:
    shapes: dict[str, tuple[int, ...]]
    """Of the inputs."""
    steps: tuple[PlannedStep, ...]
    blocks: tuple[Block, ...]
    peak_bytes: int
    """The size of the arena, which holds intermediates and outputs, but neither inputs nor weights."""
    alignment: int = ALIGNMENT

    @property
    def lower_bound_bytes(self) -> int:
        """The most bytes alive at one step. No arena for these steps can be smaller."""
        return max((step.live_bytes for step in self.steps), default=0)

    def to_json(self) -> dict[str, Any]:
        return {
            "shapes": self.shapes,
            "peak_bytes": self.peak_bytes,
            "lower_bound_bytes": self.lower_bound_bytes,
            "alignment": self.alignment,
            "steps": [{name: x for name, x in vars(step).items() if name != "nodes"} for step in self.steps],
            "blocks": [vars(block) for block in self.blocks],
        }


def stand_ins(graph: Graph, shapes: Mapping[str, Any]) -> dict[str, Data]:
    """Feeds of the given shapes that take no memory. An input whose shape is fixed need not be given."""
    if not isinstance(shapes, Mapping):
        raise InputError(f"Shapes are given as a dict by the name of the input, not as {type(shapes).__name__}.")
    inputs = {value.name: value for value in graph.inputs}
    feeds = {}
    for name in dict.fromkeys([*shapes, *(value.name for value in graph.required_inputs)]):
        if name not in inputs:
            raise InputError(f"The model has no input named {name!r}.{did_you_mean(name, inputs)}")
        value = inputs[name]
        if not isinstance(value.type, TensorType):
            raise UnsupportedError(f"There is no static memory plan, since the input {name!r} is not a tensor.")
        try:
            element = np.array("" if value.type.dtype == STRING else 0, value.type.dtype)
            feeds[name] = np.broadcast_to(element, tuple(shapes.get(name, value.shape)))
        except (TypeError, ValueError) as error:
            given = f"{shapes[name]!r:.60} is no shape" if name in shapes else "none is given"
            raise InputError(f"A memory plan needs the sizes of the input {value!r}, but {given}.") from error
    return feeds


def make_plan(executor: Executor, state: State) -> MemoryPlan:
    outline = executor.outline
    program = compile(outline, {value: type_of(data) for value, data in state.data.items()}, executor.options)
    _require_static(program, complete=program.stretch.end == len(outline.nodes))
    tensors: defaultdict[Buffer, list[str]] = defaultdict(list)
    for value, buffer in program.allocation.buffers.items():
        tensors[buffer].append(program.stretch.origins.get(value, value).name)
    end, names = len(program.steps) - 1, labels(outline.graph)
    alive = bytes_alive(list(tensors), len(program.steps))
    steps = [
        PlannedStep(
            *introduce(step, names),
            tuple(map(_size, inputs_of(step))),
            tuple(_protected(program, step, value, executor.options.inplace) for value in inputs_of(step)),
            tuple(map(_size, outputs_of(step))),
            tuple(value.shape for value in outputs_of(step) if value),
            _storage(program, step),
            int(alive[position]),
        )
        for position, step in enumerate(program.steps)
    ]
    blocks = [Block(tuple(held), b.offset, b.size, b.first, min(b.last, end)) for b, held in tensors.items()]
    shapes = {value.name: state.data[value].shape for value in outline.graph.required_inputs}
    return MemoryPlan(shapes, tuple(steps), tuple(blocks), program.allocation.peak_bytes)


def _require_static(program: Program, *, complete: bool) -> None:
    culprits = [
        node
        for node in program.stretch.graph.nodes
        for value in node.results
        if not value.is_static and (isinstance(node.op, Nested) or value.dtype is not None or not complete)
    ]
    if culprits or not complete:
        cause = f"what {culprits[0].describe()} produces" if culprits else "a tensor"
        raise UnsupportedError(
            f"There is no static memory plan, since the size of {cause} is only known at run time. "
            "Plan the part before it, which graph.extract(outputs=[...]) gives."
        )


def _size(value: Value | None) -> int:
    return value.tensor.size if value and value.is_static else 0


def _protected(program: Program, step: Step, value: Value | None, inplace: bool) -> int:
    output = step.outputs[0] if step.outputs else None
    if isinstance(step, ViewStep) or not (value and value.is_static):
        return 0
    covers = output and output.is_static and (output.shape, output.tensor.nbytes) == (value.shape, value.tensor.nbytes)
    read = program.layouts.base(value) if step.native else value
    return 0 if inplace and covers and any(step.inputs[i] is read for i in step.overwrites) else value.tensor.size


def _storage(program: Program, step: Step) -> Storage:
    def buffer(value: Value | None) -> Buffer | None:
        return program.allocation.buffers.get(program.layouts.base(value)) if value else None

    if isinstance(step, ViewStep):
        return "view"
    if (home := buffer(next(filter(None, step.outputs), None))) is None:
        return "outside"
    return "in place" if any(buffer(step.inputs[position]) is home for position in step.overwrites) else "own"
