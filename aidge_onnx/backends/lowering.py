"""From a graph whose shapes are known to steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from aidge_onnx.backends.kernel import Kernel
from aidge_onnx.backends.layout import Layout, Layouts, is_plannable
from aidge_onnx.backends.registry import FORWARD, key_of, load_backend
from aidge_onnx.backends.steps import KernelStep, Step, ViewStep
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.sizes import Computed, Symbols


@dataclass(frozen=True)
class Options:
    backend: str
    threads: int = 1
    inplace: bool = True
    training: bool = False
    """Each node is a step of its own, on a registered kernel."""
    provider: str | None = None
    device: int = 0
    generates_code: bool = True

    def backend_of(self, node: Node) -> str:
        return node.backend or self.backend

    def compiler_for(self, node: Node) -> Compiler | None:
        package = load_backend(self.backend_of(node))
        return getattr(package, "COMPILER", None) if self.generates_code and not self.training else None

    def is_claimed(self, node: Node) -> bool:
        """Whether its backend's compiler has code for this node. A kernel that is registered there outranks that."""
        compiler = self.compiler_for(node)
        return bool(
            compiler and compiler.claims(node) and not FORWARD.own(node.op, self.backend_of(node), key_of(node))
        )


class Compiler(Protocol):
    """A backend that sees whole graphs, and so can fuse nodes and choose layouts."""

    def claims(self, node: Node) -> bool:
        """Whether it has code for this node, as far as the node's known types tell."""

    def lower(self, lowering: Lowering, backend: str) -> None:
        """Add the steps of the whole graph, with `add_kernel` for each node that it leaves alone."""

    def archive(self) -> Archive | None:
        """Where it keeps whole programs from one process to the next, if it does."""


class Archive(Protocol):
    identity: str
    """All that its code depends on, beyond the graph and this package."""

    def read(self, key: str) -> tuple[Any, memoryview] | None:
        """What was written, unless it is gone or damaged."""

    def write(self, key: str, description: Any, data: bytes) -> None:
        """`description` is what JSON holds."""

    def describe(self, steps: Sequence[Step], value: Callable[[Value], int], array: Callable[[Array], int]) -> Any:
        """Its own steps as what JSON holds. The two functions give numbers to what those read and write."""

    def restore(self, description: Any, values: Sequence[Value], arrays: Sequence[Array], threads: int) -> Step | None:
        """One step that does the work of them all."""


@dataclass
class Sizing:
    """What follows from the sizes of each call."""

    symbols: Symbols = field(default_factory=Symbols)
    computed: dict[Value, Computed] = field(default_factory=dict)
    """The values that are made anew for each set of sizes, before any step runs."""
    numbers: dict[Value, Array] = field(default_factory=dict)
    """For those that are arithmetic on shapes, the elements: ints and sizes, or floats and terms."""


class Lowering:
    """`ready` has the steps of the nodes that neither a compiler nor a plain kernel runs."""

    def __init__(self, graph: Graph, options: Options, ready: Mapping[Node, Step], sizing: Sizing) -> None:
        self.graph, self.options, self._ready, self.sizing = graph, options, ready, sizing
        self.steps: list[Step] = []
        self.layouts = Layouts()
        self.declined: list[Node] = []
        """The nodes that the compiler claimed and then left, though they have no kernel. They have no step."""

    def run(self) -> Lowering:
        for node in self.graph.nodes:
            if compiler := self.options.compiler_for(node):
                compiler.lower(self, self.options.backend_of(node))
                return self
        for node in self.graph.nodes:
            self.add_kernel(node)
        return self

    def add_kernel(self, node: Node) -> None:
        """Add the step that runs a node on its registered kernel."""
        backend = self.options.backend_of(node)
        if node in self._ready:
            self.steps.append(self._ready[node])
        elif FORWARD.serves(node.op, backend):
            self._add_registered(node, FORWARD.find(node, backend))
        else:
            self.declined.append(node)

    def _add_registered(self, node: Node, kernel: Kernel) -> None:
        common = [node], node.inputs, node.outputs, kernel.backend, kernel.name
        if kernel.view and (views := self._views(node, kernel)):
            self.layouts.update(views)
            self.steps.append(ViewStep(*common))
        else:
            self.steps.append(KernelStep(*common, overwrites=(0,) if kernel.inplace else (), kernel=kernel))

    def _views(self, node: Node, kernel: Kernel) -> dict[Value, Layout] | None:
        source, *settings = node.inputs
        if source is None or not all(map(is_plannable, (source, *node.results))):
            return None
        if any(value and value.constant is None for value in settings):
            return None
        if self.layouts.of(source).varies or self.layouts.base(source).tensor.varies:
            return None
        constants = [value and value.constant for value in settings]
        layouts = self.layouts.of(source).through(lambda dummy: kernel.run(node, [dummy, *constants]))
        return {v: layout for v, layout in zip(node.outputs, layouts or (), strict=False) if v and layout} or None
