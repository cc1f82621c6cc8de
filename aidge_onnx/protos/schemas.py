"""ONNX's own description of each version of each operator."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema

from aidge_onnx.core.dtypes import DType, onnx_code
from aidge_onnx.core.types import OptionalType, SequenceType, TensorType, Type
from aidge_onnx.protos.attributes import read_plain

NEWEST_OPSET = 29


@dataclass(frozen=True, eq=False)
class Schema:
    onnx: OpSchema
    version: int
    attribute_types: dict[str, int]
    required: frozenset[str]
    defaults: dict[str, Any]
    required_inputs: dict[int, str]
    like_typed: list[list[int]]
    """Groups of inputs that must have one type."""
    integer_inputs: dict[int, str]

    def missing(self, inputs: Sequence[object]) -> str | None:
        """The name of the first required input that is left out."""
        return next((name for i, name in self.required_inputs.items() if i >= len(inputs) or not inputs[i]), None)

    def takes(self, type: Type | DType, position: int, *, output: bool = False) -> bool:
        """A dtype stands for a tensor. What is not known of a type may be anything."""
        formals = self.onnx.outputs if output else self.onnx.inputs
        start = _spelled(TensorType(type) if isinstance(type, np.dtype) else type)
        return any(allowed.startswith(start) for allowed in formals[min(position, len(formals) - 1)].types)


def _spelled(type: Type | None) -> str:
    """How the schemas' name for a type starts."""
    match type:
        case TensorType(dtype):
            return f"tensor({onnx.TensorProto.DataType.Name(onnx_code(dtype)).lower()})"
        case SequenceType(element):
            return f"seq({_spelled(element)}"
        case OptionalType(element):
            return f"optional({_spelled(element)}"
    return "" if type is None else "map("


def canonical(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


@cache
def _history() -> dict[tuple[str, str], list[OpSchema]]:
    found = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.domain or schema.since_version <= NEWEST_OPSET:
            found[schema.domain, schema.name].append(schema)
    return dict(found)


@cache
def _versions(domain: str, name: str) -> tuple[Schema, ...]:
    return tuple(map(_digest, sorted(_history()[domain, name], key=lambda schema: schema.since_version)))


def _digest(schema: Any) -> Schema:  # the stubs of OpSchema are incomplete
    attributes, by_type = schema.attributes, defaultdict(list)
    for position, formal in enumerate(schema.inputs):
        by_type[formal.type_str].append(position)
    return Schema(
        schema,
        schema.since_version,
        {name: int(attribute.type.value) for name, attribute in attributes.items()},
        frozenset(name for name, attribute in attributes.items() if attribute.required),
        {name: read_plain(a.default_value) for name, a in attributes.items() if a.default_value.type},
        {i: formal.name for i, formal in enumerate(schema.inputs) if formal.option.name == "Single"},
        [positions for positions in by_type.values() if len(positions) > 1],
        {i: f.name for i, f in enumerate(schema.inputs) if set(f.types) <= {"tensor(int32)", "tensor(int64)"}},
    )


def versions(domain: str, name: str) -> tuple[Schema, ...]:
    """Oldest first; none for an operator that ONNX does not define."""
    return _versions(domain, name) if (domain, name) in _history() else ()


def schema_at(domain: str, name: str, opset: int) -> Schema | None:
    return next((schema for schema in reversed(versions(domain, name)) if schema.version <= opset), None)


def newest_schema(domain: str, name: str) -> Schema | None:
    return next((schema for schema in reversed(versions(domain, name)) if not schema.onnx.deprecated), None)
