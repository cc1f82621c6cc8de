"""Other names for values."""

import dataclasses
from collections.abc import Mapping

from onnx import GraphProto, ModelProto

from aidge_onnx.core.graph import Graph
from aidge_onnx.errors import InputError
from aidge_onnx.protos.reader import subgraphs


def rename(graph: Graph, names: Mapping[str, str]) -> Graph:
    """A copy in which each input, output or other value that `names` lists has its new name. Names may be swapped."""
    graph = graph.clone()
    values = {graph.value(old): new for old, new in names.items()}
    for value in values:
        value.name = graph.fresh_name("renamed")
    parts = list(graph.graphs())
    for (value, new), old in zip(values.items(), names, strict=True):
        if not isinstance(new, str) or not new:
            raise InputError(f"The new name of {old!r} must be text that is not empty.")
        graph.model.names[new] += 0
        for holder in [part.value(new) for part in parts if new in part]:
            if not holder.implicit and holder.graph is graph:
                raise InputError(f"Cannot rename {old!r} to {new!r}: that name is taken. Rename its holder too.")
            holder.name = graph.fresh_name(new)  # nobody outside sees it, and it would hide the outer value
        value.name = new
    if graph.spelling:
        graph.spelling = dataclasses.replace(
            graph.spelling, residue=_annotations_renamed(graph.spelling.residue, names)
        )
    if graph.model.spelling and (model := ModelProto.FromString(graph.model.spelling)).training_info:
        _rename_in_training(model, names)
        graph.model.spelling = model.SerializeToString()
    return graph


def _rename_in_training(model: ModelProto, names: Mapping[str, str]) -> None:
    """A training algorithm continues the main graph, and its bindings name that graph's weights."""
    for info in model.training_info:
        parts = [info.algorithm, *subgraphs(info.algorithm.node)]
        nodes = [node for part in parts for node in part.node]
        own = {name for node in nodes for name in node.output}
        own.update(item.name for part in parts for items in (part.input, part.initializer) for item in items)
        if taken := own & set(names.values()):
            raise InputError(f"Cannot give the name {min(taken)!r}: the model's training algorithm has taken it.")
        outer = {old: new for old, new in names.items() if old not in own}
        for node in nodes:
            node.input[:] = [outer.get(name, name) for name in node.input]
        for item in (item for part in parts for item in (*part.output, *part.value_info)):
            item.name = outer.get(item.name, item.name)
        for entry in (*info.initialization_binding, *info.update_binding):
            entry.key = outer.get(entry.key, entry.key)
        for entry in info.update_binding:
            entry.value = outer.get(entry.value, entry.value)


def _annotations_renamed(residue: bytes, names: Mapping[str, str]) -> bytes:
    proto = GraphProto.FromString(residue)
    for annotation in proto.quantization_annotation:
        annotation.tensor_name = names.get(annotation.tensor_name, annotation.tensor_name)
        for entry in annotation.quant_parameter_tensor_names:
            entry.value = names.get(entry.value, entry.value)
    return proto.SerializeToString()
