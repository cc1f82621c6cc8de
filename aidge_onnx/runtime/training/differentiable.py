"""Which values get gradients, and whether the nodes between them and the outputs can pass them on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from aidge_onnx.backends.backward import BACKWARD
from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.registry import FORWARD, key_of
from aidge_onnx.backends.transfers import has_own_memory
from aidge_onnx.core.dtypes import FLOATS, NARROW_FLOATS
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.errors import InputError, UnsupportedError, did_you_mean, first_few, printable
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.protos.functions import function_body


class Training:
    """What is trained in a graph: the named float inputs and weights, or all of them."""

    def __init__(self, graph: Graph, names: Collection[str] | None, options: Options) -> None:
        candidates = {v.name: v for v in (*graph.inputs, *map(graph.value, graph.weights)) if v.dtype in FLOATS}
        for name in names or ():
            if name not in candidates:
                raise InputError(f"{name!r} is not a float input or weight.{did_you_mean(name, candidates)}")
        self.sources = [value for name, value in candidates.items() if names is None or name in names]
        _require_backward(graph, self.sources, options)
        fed = {value for value in self.sources if all(node.graph is graph for node, _ in value.uses)}
        self._model, self._edits = graph.model, graph.model.revision - graph.model.weight_revisions
        self._built_in = {v: v.constant for part in graph.graphs() for v in part.values if v not in fed}

    def programs_still_fit(self) -> bool:
        """Whether the only edits since were to the trained weights, which programs get anew with each call."""
        same_nodes = self._model.revision - self._model.weight_revisions == self._edits
        return same_nodes and all(value.constant is data for value, data in self._built_in.items())


def _require_backward(graph: Graph, sources: Iterable[Value], options: Options) -> None:
    for node in graph.all_nodes():
        if has_own_memory(backend := options.backend_of(node)):
            raise UnsupportedError(
                f"Training needs NumPy arrays, but {node.describe()} runs on the backend {backend!r}. Train on 'cpu'."
            )
    if any(value.type is None for value in graph.values):
        graph = graph.clone()
        infer_types(graph)
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for op_type, node in _lacking(graph, [graph.value(value.name) for value in sources], options):
        groups[op_type].append(node.describe())
    if groups:
        lines = [f"  {printable(op_type)}, in {first_few(nodes, 1)}" for op_type, nodes in groups.items()]
        raise UnsupportedError(
            "\n".join(["The model cannot be trained, since there is no backward kernel for:", *lines])
            + "\nAdd them with register_backward, or train only the weights after them, with training=[names]."
        )


def gradient_path(
    nodes: Sequence[Node], sources: Iterable[Value], ends: Iterable[Value], aliases: Mapping[Value, Value]
) -> tuple[list[Node], set[Value]]:
    """The nodes between `sources` and `ends`, last first, and the values that vary with the sources."""

    def operands(node: Node) -> list[Value]:
        read = [value for position, value in enumerate(node.inputs) if value and position not in node.op.type_inputs]
        return [aliases.get(value, value) for value in (*read, *node.captures)]

    varying, needed, path = set(sources), set(ends), []
    for node in nodes:
        if not varying.isdisjoint(operands(node)):
            varying.update(filter(_may_hold_floats, node.results))
    for node in reversed(nodes):
        if any(value in varying and value in needed and value.constant is None for value in node.results):
            path.append(node)
            needed.update(operands(node))
    return path, varying


def _may_hold_floats(value: Value) -> bool:
    return value.dtype is None or value.dtype in FLOATS or value.dtype in NARROW_FLOATS


def _lacking(graph: Graph, sources: Iterable[Value], options: Options) -> Iterator[tuple[str, Node]]:
    path, varying = gradient_path(graph.nodes, sources, graph.outputs, {})
    for node in reversed(path):
        backend, key = options.backend_of(node), key_of(node)
        if not FORWARD.serves(node.op, backend) and (body := function_body(node)):
            pairs = list(zip(body.inputs, filter(None, node.inputs), strict=True))
            for formal, actual in pairs:
                formal.type = actual.type
            infer_types(body)
            inner = _lacking(body, [formal for formal, actual in pairs if actual in varying], options)
            yield from ((op_type, node) for op_type, _ in inner)
        elif not (BACKWARD.serves(node.op, backend) if key[0] is None else BACKWARD.lookup(node.op, backend, key)):
            yield node.op_type, node
