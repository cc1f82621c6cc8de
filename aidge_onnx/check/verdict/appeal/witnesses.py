"""Other ways to get a node's results, in none of which a kernel of a user's takes part."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from onnx import NodeProto, helper

from aidge_onnx.backends.reference import BUILT_IN
from aidge_onnx.backends.registry import REFERENCE, key_of
from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.core.copying import isolate
from aidge_onnx.core.dtypes import sealed
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.errors import UnsupportedError
from aidge_onnx.inference.node import infer_node
from aidge_onnx.protos.functions import function_body

_Runner: TypeAlias = Callable[[Mapping[str, Data], NodeProto], dict[str, Data]]


@dataclass(frozen=True, kw_only=True)
class Witness(Evaluation):
    """A node, with the results that `runner` gives it. A tolerance follows from it as from any evaluation."""

    spelling: NodeProto
    runner: _Runner

    @property
    def proto(self) -> NodeProto:
        return self.spelling

    def rerun(self, changed: Mapping[str, Data], proto: NodeProto | None = None) -> dict[str, Data]:
        return self.runner({**self.inputs, **changed}, proto or self.spelling)

    @property
    def baseline(self) -> Mapping[str, Data]:
        return self.outputs


def with_attributes(node: NodeProto, **attributes: Any) -> NodeProto:
    """A copy. An attribute that is None is left out."""
    proto = NodeProto()
    proto.CopyFrom(node)
    del proto.attribute[:]
    proto.attribute.extend(item for item in node.attribute if item.name not in attributes)
    proto.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items() if value is not None)
    return proto


def respelled(evaluation: Evaluation, inputs: Mapping[int, Data] | None = None, **attributes: Any) -> Witness:
    """onnxruntime, with other inputs by position and other attributes."""
    proto = with_attributes(evaluation.proto, **attributes)
    added = {}
    for position, data in (inputs or {}).items():  # under a new name, as two positions may share the old one
        proto.input.extend([""] * (position + 1 - len(proto.input)))
        proto.input[position] = name = f"{next(iter(evaluation.outputs))}/input {position}"
        added[name] = data
    return spelled(evaluation, proto, added)


def spelled(evaluation: Evaluation, proto: NodeProto, added: Mapping[str, Data]) -> Witness:
    """onnxruntime, on another node, which may read the `added` inputs too."""
    return _witness(evaluation, proto, added, evaluation.rerun)


def built_in(evaluation: Evaluation) -> Witness:
    return _witness(evaluation, evaluation.proto, {}, lambda inputs, _: on_built_in_kernels(evaluation, inputs))


def _witness(evaluation: Evaluation, proto: NodeProto, added: Mapping[str, Data], runner: _Runner) -> Witness:
    same = {field.name: getattr(evaluation, field.name) for field in fields(Evaluation)}
    replaced = set(evaluation.proto.input) - set(proto.input)
    inputs = {name: x for name, x in {**evaluation.inputs, **added}.items() if name not in replaced}
    same |= {"inputs": inputs, "outputs": runner(inputs, proto)}
    return Witness(**same, spelling=proto, runner=runner)


def on_built_in_kernels(evaluation: Evaluation, inputs: Mapping[str, Data]) -> dict[str, Data]:
    """On the package's own `reference` kernels. A scheduler would take those that a user has put in their place."""
    node = evaluation.node
    results = _run(node, {value: inputs.get(value.name, value.constant) for value in node.reads()})
    return {value.name: data for value, data in zip(node.results, results, strict=True)}


def _run(node: Node, data: Mapping[Value, Data]) -> list[Data]:
    given = {value: data.get(value, value.constant) for value in node.reads()}
    tensors = {value: sealed(x.view()) for value, x in given.items() if isinstance(x, np.ndarray)}
    others = {value: value.type or type_of(x) for value, x in given.items() if value not in tensors}
    graph = isolate([node], others, tensors)
    (copy,), fed = graph.nodes, dict(zip(graph.inputs, map(given.get, others), strict=True))
    if not copy.op.bodies:
        for value, type in zip(copy.outputs, infer_node(copy), strict=True):
            if value:
                value.type = type
    if not BUILT_IN.serves(copy.op, REFERENCE) and (body := function_body(copy)):
        return _run_graph(body, {}, *(given[value] for value in node.inputs if value))
    bodies = {name: partial(_run_graph, body, fed) for name, body in copy.op.bodies.items()}
    if not (kernel := BUILT_IN.own(copy.op, REFERENCE, key_of(copy))):
        raise UnsupportedError(f"There is no built-in kernel for {node.describe()}.")
    results = kernel.run(copy, [value and fed.get(value, value.constant) for value in copy.inputs], bodies=bodies)
    return [x for value, x in zip(copy.outputs, results, strict=True) if value]


def _run_graph(graph: Graph, outer: Mapping[Value, Data], *arguments: Data) -> list[Data]:
    data = {**outer, **dict(zip(graph.inputs, arguments, strict=False))}
    for node in graph.nodes:
        data |= zip(node.results, _run(node, data), strict=True)
    return [data.get(value, value.constant) for value in graph.outputs]
