"""Steps that run graphs of their own: control flow, and functions whose shapes depend on data."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from aidge_onnx.backends.kernel import Kernel
from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.registry import FORWARD
from aidge_onnx.backends.steps import Memory, Step
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import Data


@operator(onnx="")
class Nested(Operator):
    """A node with subgraphs, in a private graph: the outer values that they read follow its own inputs."""

    inner: Operator | None
    """None for a call to a function."""
    graphs: dict[str, Any]
    arity: int
    captures: tuple[Any, ...]
    caller: Any
    """The node of the user's graph that calls the function that these graphs lie in, if they do."""


def nested_steps(graph: Graph, options: Options, computed: Container[Value]) -> dict[Node, Step]:
    return {node: _step(node, node.op, options, computed) for node in graph.nodes if isinstance(node.op, Nested)}


def _step(node: Node, op: Nested, options: Options, computed: Container[Value]) -> Step:
    kernel = FORWARD.find(node, options.backend_of(node), op.inner) if op.inner else None
    backend, name = (kernel.backend, kernel.name) if kernel else (options.backend_of(node), "call")
    return NestedStep([node], node.inputs, node.outputs, backend, name, op=op, kernel=kernel, computed=computed)


@dataclass(eq=False, kw_only=True)
class NestedStep(Step):
    op: Nested
    kernel: Kernel | None
    computed: Container[Value]

    def run(self, inputs: list[Data], memory: Memory) -> Sequence[Data]:
        op = self.op
        captured = dict(zip(op.captures, inputs[op.arity :], strict=True))
        copies = zip(op.captures, self.inputs[op.arity :], strict=True)
        fixed = {value for value, copy in copies if copy and (copy.constant is not None or copy in self.computed)}
        bodies = {name: partial(memory.bodies[body], captured, fixed, memory.watch) for name, body in op.graphs.items()}
        if self.kernel:
            return self.kernel.run(self.nodes[0], inputs[: op.arity], op=op.inner, bodies=bodies)
        results = iter(bodies["body"](*inputs))
        return [value and next(results) for value in self.outputs]
