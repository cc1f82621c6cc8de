"""The bodies of functions: a model's own, and those by which ONNX or a Composite defines an operator."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto
from onnx.shape_inference import InferenceError

from aidge_onnx.core.builtin import GenericOperator
from aidge_onnx.core.graph import Graph, Model
from aidge_onnx.core.node import Node, NodeError
from aidge_onnx.core.operator import Operator
from aidge_onnx.errors import MALFORMED, InputError, ModelError
from aidge_onnx.ops.composite import Composite
from aidge_onnx.protos.attributes import write_plain
from aidge_onnx.protos.operators import attributes_of
from aidge_onnx.protos.reader import read_graph, read_opsets, subgraphs
from aidge_onnx.protos.schemas import newest_schema
from aidge_onnx.protos.types import write_type
from aidge_onnx.protos.writer import Writer


def called_function(node: Node) -> FunctionProto | None:
    """The model's own function that this node calls."""
    op = node.op
    return (
        node.graph.model.functions.get((op.domain, op.name, op.overload)) if isinstance(op, GenericOperator) else None
    )


def has_standard_body(op: Operator) -> bool:
    if isinstance(op, Composite):
        return True
    schema = None if isinstance(op, GenericOperator) else newest_schema(op.domain, op.op_type)
    definition: Any = schema and schema.onnx
    return bool(definition and (definition.has_function or definition.has_context_dependent_function))


def function_body(node: Node, *, prune: bool = True) -> Graph | None:
    """What a node stands for, as a graph of its own, or None if it has no body.

    The graph's inputs and outputs are those of the node that are not left out. A standard body may depend on the
    types of the node's inputs, which must then be known.
    """
    if isinstance(node.op, Composite):
        return _expansion(node, node.op)
    found = instance(node)
    graph = found and read_graph(*found)
    if graph and prune:
        graph.prune()
    return graph


def instance(node: Node) -> tuple[GraphProto, Model] | None:
    """The body of the model's or the standard's function, as it is spelled, with this call's attributes in it."""
    call = NodeProto(op_type=node.op_type, domain=node.op.domain)
    call.input.extend(f"x{i}" if value else "" for i, value in enumerate(node.inputs))
    call.output.extend(f"y{i}" if value else "" for i, value in enumerate(node.outputs))
    function = called_function(node)
    if function is None and not has_standard_body(node.op):
        return None
    schema = None if function else newest_schema(node.op.domain, node.op_type)
    for name, value in attributes_of(node.op).items():
        if isinstance(value, Graph):
            if value.captures:
                raise ModelError(f"The subgraph that {node.describe()} hands to its function reads outer values.")
            attribute = call.attribute.add(name=name, type=AttributeProto.GRAPH)
            Writer(node.graph, node.graph.model.opsets, 10).graph(attribute.g, value)
        elif schema is None or name in schema.attribute_types:
            write_plain(call.attribute.add(), name, value, schema.attribute_types[name] if schema else None)
    opsets = node.graph.model.opsets
    if schema:
        definition: Any = schema.onnx  # its stubs are incomplete
        if definition.has_context_dependent_function:
            version = max(definition.context_dependent_function_opset_versions)
            types = [write_type(value and value.type).SerializeToString() for value in node.inputs]
            try:
                body = definition.get_context_dependent_function_with_opset_version(
                    version, call.SerializeToString(), types
                )
            except (InferenceError, RuntimeError, *MALFORMED) as error:
                raise NodeError.at(node, error) from error
        else:
            version = max(definition.function_opset_versions)
            body = definition.get_function_with_opset_version(version)
        function, opsets = FunctionProto.FromString(body) if body else None, {"": version}
    return _instantiate(function, call, opsets, node) if function else None


def _expansion(node: Node, op: Composite) -> Graph:
    body = Graph(node.op_type)
    inputs = [value and body.new_value(f"x{i}", value.type) for i, value in enumerate(node.inputs)]
    body.inputs = list(filter(None, inputs))
    while inputs and inputs[-1] is None:
        inputs.pop()
    try:
        results = op.expand(body, *inputs)
        results = results if isinstance(results, tuple) else (results,)
        if any(node.outputs[len(results) :]):
            raise ValueError(f"only {len(results)} of its outputs are supported")
    except (TypeError, AttributeError, IndexError) as error:
        raise NodeError.at(node, "it has too few or too many inputs") from error
    except (ValueError, ArithmeticError, InputError) as error:
        raise NodeError.at(node, error) from error
    body.outputs = [result for result, wanted in zip(results, node.outputs, strict=False) if wanted]
    body.prune()
    return body


def _instantiate(
    function: FunctionProto, call: NodeProto, opsets: Mapping[str, int], node: Node
) -> tuple[GraphProto, Model]:
    if any(call.input[len(function.input) :]) or any(call.output[len(function.output) :]):
        raise ModelError(f"{node.describe()} has more inputs or outputs than the function that it calls.")
    proto = GraphProto(name=function.name, node=function.node)
    given = _present(function.input, call.input)
    for name in given:
        proto.input.add(name=name)
    for name in _present(function.output, call.output):
        proto.output.add(name=name)
    attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    absent = set(function.input) - set(given)
    for graph in [proto, *subgraphs(proto.node)]:
        _bind(graph.node, attributes, absent)
    model = Model({**opsets, **read_opsets(function.opset_import)}, functions=node.graph.model.functions)
    return proto, model


def _present(formal: Sequence[str], actual: Sequence[str]) -> list[str]:
    return [name for name, given in zip(formal, actual, strict=False) if given]


def _bind(nodes: Iterable[NodeProto], attributes: Mapping[str, AttributeProto], absent: set[str]) -> None:
    for node in nodes:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for position in reversed(range(len(node.attribute))):
            attribute = node.attribute[position]
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[position]
