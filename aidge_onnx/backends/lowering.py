"""From a graph whose shapes are known to steps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from aidge_onnx.backends.kernel import Kernel
from aidge_onnx.backends.layout import Layout, is_plannable
from aidge_onnx.backends.registry import FORWARD, key_of, load_backend
from aidge_onnx.backends.steps import KernelStep, Step, ViewStep
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value


@dataclass(frozen=True)
class Options:
    backend: str
    threads: int = 1
    inplace: bool = True
    training: bool = False
    """Each node is a step of its own, on a registered kernel."""
    provider: str | None = None
    device: int = 0

    def backend_of(self, node: Node) -> str:
        return node.backend or self.backend

    def leaves_to(self, compiled: str, node: Node) -> bool:
        """Whether a backend's compiler may take this node: a kernel that is registered there outranks it."""
        return self.backend_of(node) == compiled and not FORWARD.own(node.op, compiled, key_of(node))


class Compiler(Protocol):
    """A backend that sees whole graphs, and so can fuse nodes and choose layouts."""

    def claims(self, node: Node) -> bool:
        """Whether it has code for this node, as far as the node's known types tell."""

    def lower(self, lowering: Lowering, backend: str) -> None:
        """Add the steps of the whole graph, with `add_kernel` for each node that it leaves alone."""


@runtime_checkable
class SelfLowering(Protocol):
    """An operator of the runtime's own, which knows its step."""

    def step(self, node: Node, options: Options) -> Step: ...


class Lowering:
    def __init__(self, graph: Graph, options: Options, *, recurring: bool = True) -> None:
        self.graph, self.options = graph, options
        self.recurring = recurring
        """False where shapes keep changing, so that compiling for these ones is unlikely to pay."""
        self.steps: list[Step] = []
        self.layouts: dict[Value, Layout] = {}
        """Of the values that are not plain C-ordered buffers of their own."""
        self.provisional = False
        """Set by a compiler that would do better if these shapes came again."""

    def run(self) -> Lowering:
        for backend in dict.fromkeys(map(self.options.backend_of, self.graph.nodes)):
            if not self.options.training and (compiler := load_backend(backend)):
                compiler.lower(self, backend)
                return self
        return self.run_plainly()

    def run_plainly(self) -> Lowering:
        """With registered kernels alone."""
        for node in self.graph.nodes:
            self.add_kernel(node)
        return self

    def layout(self, value: Value) -> Layout:
        return self.layouts.get(value) or Layout.dense(value)

    def add_kernel(self, node: Node) -> None:
        """Add the step that runs a node on its registered kernel."""
        if hasattr(node.op, "step") and isinstance(node.op, SelfLowering):
            self.steps.append(node.op.step(node, self.options))
            return
        kernel = FORWARD.find(node, self.options.backend_of(node))
        common = [node], node.inputs, node.outputs, kernel.backend, kernel.name
        if kernel.view and (views := self._views(node, kernel)):
            self.layouts |= views
            self.steps.append(ViewStep(*common))
        else:
            self.steps.append(KernelStep(*common, overwrites=(0,) if kernel.inplace else (), kernel=kernel))

    def _views(self, node: Node, kernel: Kernel) -> dict[Value, Layout] | None:
        source, *settings = node.inputs
        if source is None or not all(map(is_plannable, (source, *node.results))):
            return None
        if any(value and value.constant is None for value in settings):
            return None
        constants = [value and value.constant for value in settings]
        layouts = self.layout(source).through(lambda dummy: kernel.run(node, [dummy, *constants]))
        return {v: layout for v, layout in zip(node.outputs, layouts or (), strict=False) if v and layout} or None
