"""What can run each node, and everything that nothing can."""

from collections import defaultdict
from dataclasses import dataclass

from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.registry import FORWARD, REFERENCE, key_of, load_backend
from aidge_onnx.core.builtin import GenericOperator
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.limits import EXPANDED_NODES, check_nesting
from aidge_onnx.core.node import Node, NodeError
from aidge_onnx.errors import ModelError, UnsupportedError, first_few, printable
from aidge_onnx.protos.functions import called_function, function_body, has_standard_body
from aidge_onnx.protos.schemas import newest_schema

_NESTING = "The nesting of subgraphs and functions"


@dataclass(frozen=True)
class Unsupported:
    operator: str
    reason: str
    node: Node
    """Of the user's graph: the node itself, or the one that calls the function that holds it."""


def backend_for(node: Node, options: Options) -> str | None:
    """The backend that runs a node, "function" if it runs as the nodes of a body, or None if nothing does."""
    backend = options.backend_of(node)
    compiler = options.compiler_for(node)
    if called_function(node):
        return "function"
    if (
        FORWARD.own(node.op, backend, key_of(node))
        or (compiler and compiler.claims(node))
        or backend in FORWARD.open_ended
    ):
        return backend
    if FORWARD.serves(node.op, REFERENCE):
        return REFERENCE
    if FORWARD.serves(node.op, backend):
        return backend
    return "function" if has_standard_body(node.op) else None


def find_unsupported(graph: Graph, options: Options) -> list[Unsupported]:
    """Looks into subgraphs and functions too, and refuses functions that recurse or expand beyond the limit."""
    search = _Search(options)
    search.graph(graph, None, (), 0)
    return search.found


def require_support(graph: Graph, options: Options) -> None:
    groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for item in find_unsupported(graph, options):
        groups[item.operator, item.reason].append(item.node.describe())
    if groups:
        lines = [
            f"  {printable(operator)}: {printable(reason)}, in {first_few(nodes, 1)}"
            for (operator, reason), nodes in groups.items()
        ]
        raise UnsupportedError(
            "\n".join(["The model has unsupported operators:", *lines])
            + "\nIt can still be inspected and exported. To run it, add the operators and their kernels "
            "with `operator` and `register_forward` (on the command line, through --plugin)."
        )


def _missing_input(node: Node) -> str | None:
    """The name of an input that a node must have and lacks. Without a schema, only the first is known to be needed."""
    if isinstance(node.op, GenericOperator):
        return None
    if schema := newest_schema(node.op.domain, node.op_type):
        return schema.missing(node.inputs)
    kernels = [kernel for table in FORWARD.kernels.get(type(node.op), {}).values() for kernel in table.values()]
    return next(iter(kernels[0].required), None) if kernels and not any(node.inputs[:1]) else None


class _Search:
    """Its methods take how deep they are, in subgraphs and functions together, and return how much deeper it goes."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.found: list[Unsupported] = []
        self.expanded = 0
        self.extents: dict[object, tuple[int, int]] = {}
        """Of the functions that were looked into: their nodes and their levels."""

    def graph(self, graph: Graph, caller: Node | None, calls: tuple[str, ...], depth: int) -> int:
        check_nesting(depth, _NESTING)
        height = 0
        for node in graph.nodes:
            self.expanded += caller is not None
            height = max(height, self.node(node, caller or node, calls, depth))
            for body in node.op.bodies.values():
                height = max(height, 1 + self.graph(body, caller, calls, depth + 1))
        return height

    def node(self, node: Node, origin: Node, calls: tuple[str, ...], depth: int) -> int:
        op, backend = node.op, self.options.backend_of(origin)
        name = f"{op.domain}.{op.op_type}" if op.domain else op.op_type
        load_backend(backend)
        if isinstance(op, GenericOperator) and called_function(node):
            return self.call(node, origin, calls, f"{name}:{op.overload}" if op.overload else name, depth)
        if isinstance(op, GenericOperator) and (op.problem or not FORWARD.serves(op, backend)):
            self.found.append(Unsupported(name, op.problem or "it is not a known operator", origin))
        elif not FORWARD.serves(op, backend) and not has_standard_body(op):
            others = ", ".join(FORWARD.kernels.get(type(op), ()))
            reason = f"it has no kernel on the backend {backend!r}" + (f" (only on {others})" if others else "")
            self.found.append(Unsupported(name, reason, origin))
        elif missing := _missing_input(node):
            raise NodeError.at(origin, f"the input {missing!r} of {name} is missing")
        return 0

    def call(self, node: Node, origin: Node, calls: tuple[str, ...], name: str, depth: int) -> int:
        if name in calls:
            raise ModelError(f"The function {name!r} calls itself, which ONNX forbids. Spell the repetition as a Loop.")
        given = tuple(value is None for value in (*node.inputs, *node.outputs))
        key = name, tuple(node.op.settings()), tuple(node.op.bodies.values()), given
        if key in self.extents:
            self.expanded += self.extents[key][0]
        else:
            before, body = self.expanded, function_body(node)
            height = 1 + self.graph(body, origin, (*calls, name), depth + 1) if body else 0
            self.extents[key] = self.expanded - before, height
        EXPANDED_NODES.check(self.expanded, f"Expanding the model's functions as far as {origin.describe()}")
        check_nesting(depth + self.extents[key][1], _NESTING)
        return self.extents[key][1]
