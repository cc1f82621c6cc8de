"""The nodes of a model as its file spells them, each run by onnxruntime in a session of its own.

Nothing here goes through our import or export, so a mistake in either cannot cancel out. A session for each node
keeps float16 rounded after every node, and makes a kernel that onnxruntime lacks cost one node, not the model.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, helper

from aidge_onnx.check.oracle.session import Oracle, OrtCannotLoad, OrtOptions
from aidge_onnx.core.dtypes import decoded
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import Data, OptionalType, Type, type_of
from aidge_onnx.protos.functions import called_function, function_body
from aidge_onnx.protos.parts import part_of

_CACHED_SESSIONS = 256


class Original:
    """A ModelProto, paired node for node with the Graph that stands for it."""

    def __init__(self, model: ModelProto, graph: Graph, base_dir: Path | None, options: OrtOptions) -> None:
        self.model, self.graph, self.base_dir = model, graph, base_dir
        self.options = replace(options, optimize=False)
        self.protos: dict[Node, NodeProto] = {}
        self.reads: dict[Node, list[str]] = {}
        """The names that each node reads, those that its subgraphs capture included."""
        self.weights: dict[Graph, dict[str, TensorProto | SparseTensorProto]] = {}
        self._session = lru_cache(_CACHED_SESSIONS)(self._open_node)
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

    def weight(self, graph: Graph, name: str) -> Data:
        """An initializer, as onnxruntime reads it."""
        stored = self.weights[graph][name]
        if isinstance(stored, TensorProto):
            model = part_of(self.model, [], {}, {name: None}, [stored])
        else:
            densify = helper.make_node("Identity", [name], [f"{name}/dense"])
            model = part_of(self.model, [densify], {}, {f"{name}/dense": None}, [stored])
        try:
            return next(iter(self._open(model).run({}).values()))
        except OrtCannotLoad:  # of an element type that it does not know
            return graph.value(name).constant

    def run(self, node: Node, inputs: Mapping[str, Data], proto: NodeProto | None = None) -> dict[str, Data]:
        """The node's results by name. `proto` is a variant of it to run instead."""
        stored, declared = proto or self.protos[node], {value.name: value.type for value in node.reads()}
        types = tuple(_type(data, declared.get(name)) for name, data in inputs.items())
        if node.op.bodies or not inputs:  # bodies read by name, and a session for a Constant serves nobody else
            return self._open_node(stored.SerializeToString(), tuple(inputs), types).run(inputs)
        # Under plain names, all nodes of a kind and shape share one session.
        names = {name: f"v{i}" for i, name in enumerate([*inputs, *filter(None, stored.output)])} | {"": ""}
        plain = NodeProto()
        plain.CopyFrom(stored)
        plain.name, plain.doc_string = "", ""
        plain.input[:], plain.output[:] = ([names[name] for name in side] for side in (stored.input, stored.output))
        del plain.metadata_props[:]
        feeds = {names[name]: data for name, data in inputs.items()}
        results = self._session(plain.SerializeToString(), tuple(feeds), types).run(feeds)
        return {name: results[names[name]] for name in stored.output if name}

    def _open_node(self, stored: bytes, names: tuple[str, ...], types: tuple[Type | None, ...]) -> Oracle:
        node = NodeProto.FromString(stored)
        inputs, outputs = dict(zip(names, types, strict=True)), dict.fromkeys(filter(None, node.output))
        model = part_of(self.model, [node], inputs, outputs)
        try:
            return self._open(model)
        except OrtCannotLoad:  # a branch that is not taken, say, may not suit these shapes
            for info in model.graph.input:
                if info.type.HasField("tensor_type"):
                    info.type.tensor_type.ClearField("shape")
            return self._open(model)

    def _open(self, model: ModelProto) -> Oracle:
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
        return self.original.run(self.node, {**self.inputs, **changed}, proto)


def is_random(node: Node) -> bool:
    return any(inner.op.is_random(inner.inputs) for inner in nodes_within(node))


def nodes_within(node: Node) -> list[Node]:
    """The node, and all that its subgraphs and its function hold."""
    nodes = [node]
    for outer in nodes:
        function = function_body(outer) if called_function(outer) else None
        nodes += [inner for body in (*outer.op.bodies.values(), function) if body for inner in body.nodes]
    return nodes


def _type(data: Data, declared: Type | None) -> Type | None:
    is_tensor = isinstance(data, np.ndarray) and not isinstance(declared, OptionalType)
    return type_of(data) if is_tensor else declared or type_of(data)
