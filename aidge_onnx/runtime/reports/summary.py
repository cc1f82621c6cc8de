"""What a model takes, gives and is made of, and what would run it. The data of its weights is never read."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.registry import FORWARD, REFERENCE, key_of, load_backend
from aidge_onnx.compile.support import backend_for, find_unsupported
from aidge_onnx.core.dtypes import dtype_name
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.printing import labels
from aidge_onnx.inference.graph import infer_types

JSON_VERSION = 1


@dataclass(frozen=True)
class Summary:
    graph: Graph
    overridable: tuple[Value, ...]
    """The weights that are also inputs."""
    backend: str
    parameters: int
    """The elements of all initializers and Constant nodes, in subgraphs too."""
    parameter_bytes: int
    operators: dict[tuple[str, str | None], int]
    """How many nodes have each operator and run on each backend, the commonest first. None is no backend."""
    unsupported: dict[tuple[str, str], list[str]]
    """The labels of the nodes that cannot run, by operator and reason."""

    @property
    def opsets(self) -> dict[str, int]:
        return {domain or "ai.onnx": version for domain, version in self.graph.model.opsets.items()}

    def to_json(self) -> dict[str, Any]:
        graph = self.graph
        return {
            "version": JSON_VERSION,
            "name": graph.name,
            "ir_version": graph.model.ir_version,
            "opsets": self.opsets,
            "inputs": [_describe(value) for value in graph.required_inputs],
            "overridable": [_describe(value) for value in self.overridable],
            "outputs": [_describe(value) for value in graph.outputs],
            "nodes": sum(self.operators.values()),
            "parameters": self.parameters,
            "parameter_bytes": self.parameter_bytes,
            "backend": self.backend,
            "operators": [
                {"operator": name, "backend": backend, "count": count}
                for (name, backend), count in self.operators.items()
            ],
            "unsupported": [
                {"operator": name, "reason": reason, "nodes": nodes}
                for (name, reason), nodes in self.unsupported.items()
            ],
        }


def summarise(graph: Graph, backend: str = "cpu") -> Summary:
    load_backend(backend)
    overridable = tuple(value for value in graph.inputs if value.constant is not None)
    if overridable:  # the shapes that people want to see are those with the default weights
        graph = graph.clone()
        graph.inputs = graph.required_inputs
        infer_types(graph)
    options, label = Options(backend), labels(graph)
    unsupported: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for item in find_unsupported(graph, options):
        unsupported[item.operator, item.reason].append(label[item.node])
    operators: Counter[tuple[str, str | None]] = Counter()
    for node in graph.all_nodes():
        name = f"{node.op.domain}.{node.op_type}" if node.op.domain else node.op_type
        runner = backend_for(node, options)
        if runner and (dtype := _dtype_without_kernel(node, runner)):
            unsupported[name, f"it has no kernel for {dtype}"].append(label[node])
            runner = None
        operators[name, runner] += 1
    weights = [weight for part in graph.graphs() for weight in part.weights.values()]
    sizes = sum(weight.size for weight in weights), sum(weight.nbytes for weight in weights)
    return Summary(graph, overridable, backend, *sizes, dict(operators.most_common()), dict(unsupported))


def _dtype_without_kernel(node: Node, backend: str) -> str | None:
    source, _ = key_of(node)
    tables = FORWARD.kernels.get(type(node.op), {})
    taken = {dtype for name in (backend, REFERENCE) for dtype, _ in tables.get(name, ())}
    return dtype_name(source) if source is not None and taken and taken.isdisjoint({source, None}) else None


def _describe(value: Value) -> dict[str, Any]:
    return {
        "name": value.name,
        "type": value.type and str(value.type),
        "dtype": None if value.dtype is None else dtype_name(value.dtype),
        "shape": None if value.shape is None else list(value.shape),
    }
