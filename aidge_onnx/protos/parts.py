"""A few nodes, spelled as they are, as a model of their own."""

from collections.abc import Iterable, Mapping

from onnx import ModelProto, NodeProto, SparseTensorProto, TensorProto, helper

from aidge_onnx.core.types import Type
from aidge_onnx.protos.types import write_type


def part_of(
    source: ModelProto,
    nodes: Iterable[NodeProto],
    inputs: Mapping[str, Type | None],
    outputs: Mapping[str, Type | None],
    weights: Iterable[TensorProto | SparseTensorProto] = (),
) -> ModelProto:
    """It has the versions of `source`, and its functions if the nodes may call one."""
    model = ModelProto(ir_version=max(source.ir_version, 4), opset_import=source.opset_import)
    graph = model.graph
    graph.name = "part"
    graph.node.extend(nodes)
    for infos, types in ((graph.input, inputs), (graph.output, outputs)):
        for name, type in types.items():
            infos.add(name=name, type=write_type(type) if type else None)
    for weight in weights:
        if isinstance(weight, TensorProto):
            graph.initializer.append(weight)
        else:
            graph.sparse_initializer.append(weight)
    functions = {(function.domain, function.name) for function in source.functions}
    if any((n.domain, n.op_type) in functions or any(a.HasField("g") for a in n.attribute) for n in graph.node):
        model.functions.extend(source.functions)
    return model


def empty_model(domain: str, opset: int, ir_version: int = 10) -> ModelProto:
    return ModelProto(ir_version=ir_version, opset_import=[helper.make_opsetid(domain, opset)])
