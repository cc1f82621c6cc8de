"""The graphs inside a node: those of its control flow, or the body of the function or Composite that it stands for."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

from onnx import ModelProto, helper

from aidge_onnx.backends.registry import FORWARD, REFERENCE, key_of
from aidge_onnx.check.oracle.original import Original
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.errors import AidgeError
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.ops.composite import Composite
from aidge_onnx.protos.functions import called_function, function_body, has_standard_body, instance
from aidge_onnx.protos.reader import read_graph
from aidge_onnx.protos.writer import write_model
from aidge_onnx.transforms.opsets.retarget import retarget

RunGraph: TypeAlias = Callable[[Original, Graph, dict[str, Data]], Mapping[str, Data]]
"""From what a graph is given to its outputs, both by name."""


def is_call(node: Node) -> bool:
    return bool(called_function(node)) or (has_standard_body(node.op) and not FORWARD.serves(node.op, REFERENCE))


def holds_graphs(node: Node) -> bool:
    return bool(node.op.bodies) or is_call(node)


def run_inside(
    original: Original, node: Node, inputs: Mapping[str, Data], run: RunGraph, backend: str = REFERENCE
) -> dict[str, Data] | None:
    """The node's results, with its graphs left to `run`; None if there is no way in. Our kernel steers control flow."""
    operands = [value and inputs.get(value.name, value.constant) for value in node.inputs]
    if is_call(node):
        if (inner := _body(original, node, operands)) is None:
            return None
        present = [x for value, x in zip(node.inputs, operands, strict=True) if value]
        outputs = run(inner, inner.graph, {v.name: x for v, x in zip(inner.formals, present, strict=True)})
        return {v.name: outputs[result.name] for v, result in zip(node.results, inner.graph.outputs, strict=True)}

    def call(body: Graph, *arguments: Data) -> list[Data]:
        given = {value.name: inputs.get(value.name, value.constant) for value in body.captures}
        outputs = run(original, body, given | {v.name: x for v, x in zip(body.inputs, arguments, strict=False)})
        return [outputs[value.name] for value in body.outputs]

    if (kernel := FORWARD.lookup(node.op, backend, key_of(node))) is None:
        return None
    bodies = {name: partial(call, body) for name, body in node.op.bodies.items()}
    results = kernel.run(_retyped(node, [None] * len(operands)), operands, bodies=bodies, op=node.op)
    return {value.name: x for value, x in zip(node.outputs, results, strict=True) if value}


def _retyped(node: Node, operands: list[Data]) -> Node:
    """A stand-in whose types are those of the data. The node's own may rest on what the file declares."""
    twin = copy.copy(node)
    twin._inputs = tuple(
        value and Value(node.graph, value.name, type_of(x) or value.type)
        for value, x in zip(node.inputs, operands, strict=True)
    )
    twin.outputs = tuple(value and Value(node.graph, value.name) for value in node.outputs)
    return twin


def _body(original: Original, node: Node, operands: list[Data]) -> Original | None:
    """A model's own function has one body for a call. Other bodies depend on the types."""
    key = node if called_function(node) else (node, *map(type_of, operands))
    if key not in original.calls:
        try:
            inner = original.calls[key] = _open(original, _retyped(node, operands))
        except AidgeError:
            inner = original.calls[key] = None
        if inner:
            _pass_constants(node, inner.graph)
    return original.calls[key]


def _open(original: Original, call: Node) -> Original | None:
    if isinstance(call.op, Composite):
        graph = retarget(function_body(call) or Graph())
        model = write_model(graph)
    elif found := instance(call):
        graph = read_graph(*found)
        opsets = [helper.make_opsetid(*opset) for opset in graph.model.opsets.items()]
        model = ModelProto(ir_version=original.model.ir_version, graph=found[0], opset_import=opsets)
        model.functions.extend(original.model.functions)
        for formal, actual in zip(graph.inputs, call.reads(), strict=False):
            formal.type = actual.type
        graph.prune()
        infer_types(graph)
    else:
        return None
    return Original(model, graph, original.base_dir, original.options)


def _pass_constants(call: Node, body: Graph) -> None:
    """Both sides inline a call, and so see a weight that it hands over as a weight."""
    for formal, actual in zip(body.inputs, filter(None, call.inputs), strict=True):
        formal.constant = actual.fixed
    body.inputs = [formal for formal in body.inputs if formal.constant is None]
