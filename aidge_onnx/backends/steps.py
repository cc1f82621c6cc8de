"""Steps: the units of work of a program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np

from aidge_onnx.backends.binding import FIXED, Binder, Binding
from aidge_onnx.backends.kernel import Kernel
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Data


class Abandoned(Exception):
    """Generated code met data that it leaves to the registered kernels, such as an index out of range."""


class BodyRunner(Protocol):
    def __call__(
        self, captured: Mapping[Value, Data], fixed: Set[Value], watch: Watch | None, /, *inputs: Data
    ) -> list[Data]:
        """The outputs of a subgraph. `fixed` are the captured values that are the same on every call."""


@dataclass
class Memory:
    """The memory of one call in flight."""

    arena: Array
    data: dict[Value, Data]
    """The resident values stay; the rest is set anew for each call."""
    planned: frozenset[Value]
    """The resident values whose arrays are windows on the arena."""
    addresses: Mapping[Value, int]
    """Of the buffers that are in the same place on every call."""
    bodies: Mapping[Graph, BodyRunner]
    binder: Binder | None
    binding: Binding = FIXED
    watch: Watch | None = None

    def detached(self, data: Data) -> Data:
        """`data`, with copies of whatever the arena's next use would overwrite."""
        if isinstance(data, list):
            return [self.detached(item) for item in data]
        return data.copy() if isinstance(data, np.ndarray) and np.may_share_memory(data, self.arena) else data


@dataclass(eq=False)
class Step:
    """The work of one node, or of several that are fused. Values and nodes are those of the program's own graph."""

    native: ClassVar[bool] = False
    """It reaches its tensors by address, and so can write straight into an array that the caller will own."""

    nodes: Sequence[Node]
    inputs: Sequence[Value | None]
    outputs: Sequence[Value | None]
    backend: str
    name: str
    overwrites: Sequence[int] = ()
    """The inputs whose memory the first output may take."""

    @property
    def origins(self) -> list[Node]:
        """The nodes of the user's graph that this step works for."""
        return list(dict.fromkeys(origin for node in self.nodes for origin in node.origins))

    def sizes(self) -> list[int]:
        """Those that it reads from the table of a call."""
        return []

    def listing(self) -> str:
        """Its generated code, if it has any."""
        return ""

    @classmethod
    def prepare(cls, steps: Sequence[Self]) -> None:
        """Do together what all of a program's steps of this class need before they are bound."""

    @classmethod
    def bind(cls, steps: Sequence[Self], memory: Memory) -> Callable[[], None]:
        """A function that runs consecutive steps of this class in `memory`."""
        data = memory.data

        def run() -> None:
            for step in steps:
                results = step.run([value and data[value] for value in step.inputs], memory)
                for value, result in zip(step.outputs, results, strict=True):
                    if value in memory.planned:
                        if result is not data[value]:
                            data[value][...] = result
                    elif value is not None:
                        data[value] = memory.detached(result)

        return run

    def run(self, inputs: list[Data], memory: Memory) -> Sequence[Data]:
        """One result for each output. A planned output may be written in place and returned."""
        raise NotImplementedError


Watch = Callable[[Step, dict[Value, Data]], Mapping[Value, Data] | None]
"""Called after each step with its results, keyed by values of the user's graph and valid only during the call.

What it returns replaces those results for the steps that follow.
"""


class ViewStep(Step):
    """Its outputs are windows on its input, so there is nothing to run."""

    @classmethod
    def bind(cls, steps: Sequence[Self], memory: Memory) -> Callable[[], None]:
        return lambda: None


@dataclass(eq=False, kw_only=True)
class KernelStep(Step):
    kernel: Kernel

    def run(self, inputs: list[Data], memory: Memory) -> Sequence[Data]:
        first = self.outputs[0] if self.outputs else None
        out = memory.data[first] if first in memory.planned else None
        # A kernel may reshape `out`, which for a strided array would write to a copy.
        out = out if out is not None and out.flags.c_contiguous else None
        if memory.binding is FIXED:
            return self.kernel.run(self.nodes[0], inputs, out)
        types = [memory.binding.type(value.type) if value else None for value in self.outputs]
        return self.kernel.run(self.nodes[0], inputs, out, types=types)
