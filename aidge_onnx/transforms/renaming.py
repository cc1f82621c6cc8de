"""Other names for values."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from onnx import GraphProto

from aidge_onnx.core.errors import InputError
from aidge_onnx.core.graph import Graph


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
    return graph


def _annotations_renamed(residue: bytes, names: Mapping[str, str]) -> bytes:
    proto = GraphProto.FromString(residue)
    for annotation in proto.quantization_annotation:
        annotation.tensor_name = names.get(annotation.tensor_name, annotation.tensor_name)
        for entry in annotation.quant_parameter_tensor_names:
            entry.value = names.get(entry.value, entry.value)
    return proto.SerializeToString()
