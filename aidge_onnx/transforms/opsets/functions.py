"""A model's own functions at another opset."""

from collections.abc import Iterator
from itertools import count
from typing import TypeAlias

from onnx import FunctionProto, NodeProto

from aidge_onnx.core.graph import Model
from aidge_onnx.protos.reader import read_opsets, subgraphs
from aidge_onnx.protos.schemas import canonical, schema_at
from aidge_onnx.protos.writer import write_opsets

Key: TypeAlias = tuple[str, str, str]


class Functions:
    """Gathers what each function becomes. One whose calls need different bodies becomes several."""

    def __init__(self, model: Model, opset: int) -> None:
        self.model, self.opset = model, opset
        self._variants: dict[Key, list[FunctionProto]] = {key: [] for key in model.functions}
        self._names = {name for _, name, _ in model.functions}

    def add(self, template: FunctionProto, body: FunctionProto | None = None) -> str:
        """Record `template` at the new opset, with another body if given, and return the name to call it by."""
        function = FunctionProto.FromString(template.SerializeToString())
        if body is not None:
            for field in "input", "output", "attribute", "attribute_proto", "node", "value_info":
                function.ClearField(field)
            function.MergeFrom(body)
        if body is not None or "" in read_opsets(function.opset_import):
            write_opsets(function, {"": self.opset})
        variants = self._variants[key_of(template)]
        for variant in variants:
            function.name = variant.name
            if function == variant:
                return function.name
        if variants:
            function.name = next(name for n in count(1) if (name := f"{template.name}_{n}") not in self._names)
            self._names.add(function.name)
        variants.append(function)
        return function.name

    def result(self) -> dict[Key, FunctionProto]:
        """A function that nothing calls has no types to convert it by, so it stays only if none of it changes."""
        for key, function in self.model.functions.items():
            source = read_opsets(function.opset_import).get("", self.opset)
            names = {node.op_type for node in _standard_nodes(function)}
            if not self._variants[key] and all(schema_at("", n, source) is schema_at("", n, self.opset) for n in names):
                self.add(function)
        return {key_of(function): function for variants in self._variants.values() for function in variants}


def key_of(function: FunctionProto) -> Key:
    return canonical(function.domain), function.name, function.overload


def fits(function: FunctionProto, opset: int) -> bool:
    """Whether `opset` has all the attributes and inputs that the function mentions, which a call may leave out."""
    return all(
        schema is None
        or (
            len(node.input) <= schema.onnx.max_input
            and all(attribute.name in schema.attribute_types for attribute in node.attribute)
        )
        for node in _standard_nodes(function)
        for schema in [schema_at("", node.op_type, opset)]
    )


def _standard_nodes(function: FunctionProto) -> Iterator[NodeProto]:
    for nodes in (function.node, *(graph.node for graph in subgraphs(function.node))):
        yield from (node for node in nodes if not canonical(node.domain))
