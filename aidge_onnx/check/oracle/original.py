"""The nodes of a model as its file spells them, each run by onnxruntime in a session of its own.

Nothing here goes through our import or export, so a mistake in either cannot cancel out. A session for each node
keeps float16 rounded after every node, and makes a kernel that onnxruntime lacks cost one node, not the model.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, helper

from aidge_onnx.check.oracle.session import CPU, Oracle, OrtCannotLoad, OrtOptions
from aidge_onnx.core.dtypes import decoded
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import Data, OptionalType, Type, type_of
from aidge_onnx.ops.normalization import BatchNormalization
from aidge_onnx.protos.functions import called_function, function_body
from aidge_onnx.protos.parts import part_of
from aidge_onnx.protos.tensors import write_tensor

_CACHED_SESSIONS = 256
_CACHED_BYTES = 1 << 18
_MOST_IN_A_MESSAGE = 1 << 30
_SAME_FOR_CONSTANTS = "exact", "elementwise"


class Original:
    """A ModelProto, paired node for node with the Graph that stands for it."""

    def __init__(self, model: ModelProto, graph: Graph, base_dir: Path | None, options: OrtOptions) -> None:
        self.model, self.graph, self.base_dir = model, graph, base_dir
        self.options, self.formals = replace(options, optimize=False), graph.inputs
        self.protos: dict[Node, NodeProto] = {}
        self.reads: dict[Node, list[str]] = {}
        """The names that each node reads, those that its subgraphs capture included."""
        self.weights: dict[Graph, dict[str, TensorProto | SparseTensorProto]] = {}
        self.providers: dict[Node, str] = {}
        """The one that ran each node."""
        self._session = lru_cache(_CACHED_SESSIONS)(self._open_serialized)
        self.calls: dict[Hashable, Original | None] = {}
        """The bodies of the functions that were looked into."""
        self._pair(graph, model.graph)

    def _pair(self, graph: Graph, proto: GraphProto) -> None:
        self.weights[graph] = {tensor.name: tensor for tensor in proto.initializer}
        self.weights[graph] |= {sparse.values.name: sparse for sparse in proto.sparse_initializer}
        producers = {name: node for node in proto.node for name in node.output}
        for node in graph.nodes:
            stored = self.protos[node] = producers[node.results[0].name] if node.results else NodeProto()
            captured = [value.name for value in node.captures if not value.implicit]
            self.reads[node] = list(dict.fromkeys(filter(None, [*stored.input, *captured])))
            for attribute in stored.attribute:
                if attribute.name in node.op.bodies:
                    self._pair(node.op.bodies[attribute.name], attribute.g)

    @cached_property
    def readers(self) -> Mapping[str, Sequence[Node]]:
        """The nodes of the main graph that read each name, if any do."""
        readers = defaultdict(list)
        for node in self.graph.nodes:
            for name in self.reads[node]:
                readers[name].append(node)
        return readers

    def weight(self, graph: Graph, name: str) -> Data:
        """An initializer, as onnxruntime reads it."""
        model = part_of(self.model, [], {}, {name: None}, [self.weights[graph][name]])
        try:
            return next(iter(self._open(model).run({}).values()))
        except OrtCannotLoad:  # of an element type that it does not know
            return graph.value(name).constant

    def constants(self, node: Node) -> list[str]:
        """What a session for this node gets as weights, since onnxruntime picks other kernels for those."""
        if node.op.bodies or node.op.accuracy.kind in _SAME_FOR_CONSTANTS:
            return []
        if isinstance(node.op, BatchNormalization) and node.op.training_mode:  # each run would change its weights
            return []
        fixed = {value.name: value.fixed.nbytes for value in node.reads() if value.fixed is not None}
        return [name for name in self.reads[node] if name in fixed and sum(fixed.values()) < _MOST_IN_A_MESSAGE]

    def run(self, node: Node, inputs: Mapping[str, Data]) -> dict[str, Data]:
        """The node's results by name, as in a session on the whole file."""
        oracle, results = self._run(node, self.protos[node], inputs, self.constants(node))
        self.providers[node] = oracle.provider
        return results

    def probe(self, node: Node, inputs: Mapping[str, Data], proto: NodeProto | None = None) -> dict[str, Data]:
        """The same with its weights fed, so that they can vary. `proto` is a variant of the node to run instead."""
        return self._run(node, proto or self.protos[node], inputs, ())[1]

    def _run(
        self, node: Node, stored: NodeProto, inputs: Mapping[str, Data], constants: Sequence[str]
    ) -> tuple[Oracle, dict[str, Data]]:
        names = {name: name for name in (*inputs, *stored.output, "")}
        if inputs and not node.op.bodies:  # bodies read by name
            names |= {name: f"v{i}" for i, name in enumerate(filter(None, names))}
            stored = _renamed(stored, names)  # so all nodes of a kind and shape share one session
        declared = {value.name: value.type for value in node.reads()}
        feeds = {names[name]: data for name, data in inputs.items() if name not in constants}
        types = tuple((names[name], _type(inputs[name], declared.get(name))) for name in inputs if names[name] in feeds)
        weights = [write_tensor(TensorProto(name=names[name]), inputs[name]) for name in constants]
        if inputs and not node.op.bodies and sum(inputs[name].nbytes for name in constants) <= _CACHED_BYTES:
            oracle = self._session(stored.SerializeToString(), types, *(w.SerializeToString() for w in weights))
        else:
            oracle = self._open_node(stored, dict(types), weights)
        results = oracle.run(feeds)
        return oracle, {name: results[plain] for name, plain in names.items() if plain in results}

    def _open_serialized(self, node: bytes, types: tuple[tuple[str, Type | None], ...], *weights: bytes) -> Oracle:
        return self._open_node(NodeProto.FromString(node), dict(types), list(map(TensorProto.FromString, weights)))

    def _open_node(self, node: NodeProto, types: Mapping[str, Type | None], weights: Sequence[TensorProto]) -> Oracle:
        model = part_of(self.model, [node], types, dict.fromkeys(filter(None, node.output)), weights)
        try:
            return self._open(model)
        except OrtCannotLoad:  # a branch that is not taken, say, may not suit these shapes
            for info in model.graph.input:
                if info.type.HasField("tensor_type"):
                    info.type.tensor_type.ClearField("shape")
            return self._open(model)

    def _open(self, model: ModelProto) -> Oracle:
        if self.options.provider != CPU and self.options.providers() != [CPU]:
            with suppress(OrtCannotLoad):
                return Oracle(model, replace(self.options, provider_only=True), base_dir=self.base_dir)
        return Oracle(model, self.options, base_dir=self.base_dir)


@dataclass(frozen=True)
class Evaluation:
    """One node, with what onnxruntime gave it and got from it."""

    original: Original
    node: Node
    inputs: Mapping[str, Data]
    outputs: Mapping[str, Data]

    @property
    def proto(self) -> NodeProto:
        return self.original.protos[self.node]

    @property
    def op(self) -> Operator:
        return self.node.op

    def input(self, position: int) -> Data:
        """By its position in the file; None if it is left out."""
        return self.inputs.get(self.proto.input[position]) if position < len(self.proto.input) else None

    def attribute(self, name: str, default: Any = None) -> Any:
        found = next((helper.get_attribute_value(a) for a in self.proto.attribute if a.name == name), default)
        return decoded(found) if isinstance(found, bytes) else found

    def rerun(self, changed: Mapping[str, Data], proto: NodeProto | None = None) -> dict[str, Data]:
        return self.original.probe(self.node, {**self.inputs, **changed}, proto)

    @cached_property
    def baseline(self) -> Mapping[str, Data]:
        """What `rerun` gives for unchanged inputs."""
        return self.rerun({}) if self.original.constants(self.node) else self.outputs


def is_random(node: Node) -> bool:
    return any(inner.op.is_random(inner.inputs) for inner in nodes_within(node))


def nodes_within(node: Node) -> list[Node]:
    """The node, and all that its subgraphs and its function hold."""
    nodes = [node]
    for outer in nodes:
        function = function_body(outer) if called_function(outer) else None
        nodes += [inner for body in (*outer.op.bodies.values(), function) if body for inner in body.nodes]
    return nodes


def _renamed(node: NodeProto, names: Mapping[str, str]) -> NodeProto:
    plain = NodeProto(op_type=node.op_type, domain=node.domain, attribute=node.attribute)
    plain.input[:], plain.output[:] = ([names[name] for name in side] for side in (node.input, node.output))
    if node.overload:
        plain.overload = node.overload
    return plain


def _type(data: Data, declared: Type | None) -> Type | None:
    is_tensor = isinstance(data, np.ndarray) and not isinstance(declared, OptionalType)
    return type_of(data) if is_tensor else declared or type_of(data)
