"""onnxruntime makes a sparse constant dense only for a node that reads it, and not for a graph that returns it."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import FunctionProto, GraphProto, ModelProto, helper

from aidge_onnx.core.builtin import Constant


def with_dense_outputs(model: ModelProto) -> ModelProto:
    """The model itself, or a copy in which an Identity stands before each such output."""
    if not any(_sparse_outputs(body) for body in _bodies(model)):
        return model
    copy = ModelProto()
    copy.CopyFrom(model)
    for body in list(_bodies(copy)):
        for name in _sparse_outputs(body):
            stored = f"{name}/sparse"
            for sparse in getattr(body, "sparse_initializer", ()):
                if sparse.values.name == name:
                    sparse.values.name = stored
            position = next((i + 1 for i, node in enumerate(body.node) if name in node.output), 0)
            if position:
                body.node[position - 1].output[0] = stored
            body.node.insert(position, helper.make_node("Identity", [stored], [name]))
    return copy


def _bodies(model: ModelProto) -> Iterator[GraphProto | FunctionProto]:
    bodies: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    for body in bodies:
        yield body
        bodies += [attribute.g for node in body.node for attribute in node.attribute if attribute.HasField("g")]


def _sparse_outputs(body: GraphProto | FunctionProto) -> set[str]:
    constants = (node for node in body.node if node.op_type == Constant.onnx_name)
    sparse = {node.output[0] for node in constants if any(a.name == "sparse_value" for a in node.attribute)}
    if isinstance(body, FunctionProto):
        return sparse & set(body.output)
    sparse |= {weight.values.name for weight in body.sparse_initializer} - {info.name for info in body.input}
    return sparse & {info.name for info in body.output}
