"""Python values to and from AttributeProto. Subgraphs are left to the reader and the writer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import AttributeProto

from aidge_onnx.core.dtypes import decoded, encoded, onnx_code
from aidge_onnx.core.types import SparseTensor, Type
from aidge_onnx.errors import ModelError, UnsupportedError
from aidge_onnx.protos.spelling import AttributeSpelling, TensorSpelling, residue
from aidge_onnx.protos.tensors import (
    Fetch,
    Store,
    embed,
    read_sparse,
    read_tensor,
    tensor_spelling,
    write_sparse,
    write_tensor,
)
from aidge_onnx.protos.types import read_type, write_type

_A = AttributeProto
_FIELDS: dict[int, str] = {
    _A.FLOAT: "f",
    _A.INT: "i",
    _A.STRING: "s",
    _A.TENSOR: "t",
    _A.GRAPH: "g",
    _A.SPARSE_TENSOR: "sparse_tensor",
    _A.TYPE_PROTO: "tp",
    _A.FLOATS: "floats",
    _A.INTS: "ints",
    _A.STRINGS: "strings",
}
_KINDS: list[tuple[Any, int, int | None]] = [
    (int | np.integer | np.dtype, _A.INT, _A.INTS),
    (float | np.floating, _A.FLOAT, _A.FLOATS),
    (str, _A.STRING, _A.STRINGS),
    (np.ndarray, _A.TENSOR, None),
    (SparseTensor, _A.SPARSE_TENSOR, None),
    (Type, _A.TYPE_PROTO, None),
]


@dataclass(frozen=True)
class Verbatim:
    """An attribute that no typed operator takes: a list of messages, or a reference to a function's attribute."""

    serialized: bytes

    def __repr__(self) -> str:
        reference = AttributeProto.FromString(self.serialized).ref_attr_name
        return f"@{reference!r}" if reference else "..."


def kind_of(proto: AttributeProto) -> int:
    """The oldest files leave the type out."""
    filled = {descriptor.name for descriptor, _ in proto.ListFields()} if not proto.type else ()
    return proto.type or next((kind for kind, name in _FIELDS.items() if name in filled), _A.UNDEFINED)


def read_plain(proto: AttributeProto, fetch: Fetch | None = None) -> Any:
    kind = kind_of(proto)
    if kind == _A.UNDEFINED and not proto.ref_attr_name:
        raise ModelError(f"The attribute {proto.name!r} has neither a type nor a value.")
    if proto.ref_attr_name or kind not in _FIELDS:
        copy = AttributeProto.FromString(proto.SerializeToString())
        embed(copy, fetch)
        return Verbatim(copy.SerializeToString())
    content = getattr(proto, _FIELDS[kind])
    match kind:
        case _A.STRING:
            return decoded(content)
        case _A.STRINGS:
            return tuple(map(decoded, content))
        case _A.INTS | _A.FLOATS:
            return tuple(content)
        case _A.TENSOR:
            return read_tensor(content, fetch)
        case _A.SPARSE_TENSOR:
            return read_sparse(content, fetch)
        case _A.TYPE_PROTO:
            return read_type(content) or Verbatim(proto.SerializeToString())
    return content


def attribute_spelling(proto: AttributeProto) -> AttributeSpelling:
    tensors: tuple[TensorSpelling, ...] = ()
    if proto.HasField("t"):
        tensors = (tensor_spelling(proto.t),)
    elif proto.HasField("sparse_tensor"):
        tensors = tensor_spelling(proto.sparse_tensor.values), tensor_spelling(proto.sparse_tensor.indices)
    return AttributeSpelling(residue(proto, "name", *_FIELDS.values()), tensors, proto.i or 1)


def write_plain(
    proto: AttributeProto,
    name: str,
    value: Any,
    kind: int | None = None,
    spelling: AttributeSpelling | None = None,
    store: Store | None = None,
) -> None:
    """Fill `proto`. Its `kind` is that of the schema, or else as it was spelled, or else that of `value`."""
    if isinstance(value, Verbatim):
        proto.MergeFromString(value.serialized)
        proto.name = name
        return
    proto.MergeFromString(spelling.residue if spelling else b"")
    tensors = spelling.tensors if spelling else ()
    proto.name = name
    proto.type = kind or _kind_for(name, value, proto.type)  # type: ignore[assignment]
    match proto.type:
        case _A.FLOAT:
            proto.f = float(value)
        case _A.INT if value is True and spelling:
            proto.i = spelling.true
        case _A.INT:
            proto.i = onnx_code(value) if isinstance(value, np.dtype) else int(value)
        case _A.STRING:
            proto.s = encoded(value)
        case _A.FLOATS:
            proto.floats.extend(map(float, value))
        case _A.INTS:
            proto.ints.extend(map(int, value))
        case _A.STRINGS:
            proto.strings.extend(map(encoded, value))
        case _A.TENSOR:
            write_tensor(proto.t, value, tensors[0] if len(tensors) == 1 else None, store)
        case _A.SPARSE_TENSOR:
            write_sparse(proto.sparse_tensor, value, tensors)
        case _A.TYPE_PROTO:
            proto.tp.CopyFrom(write_type(value))


def _kind_for(name: str, value: Any, spelled: int) -> int:
    many = isinstance(value, tuple | list)
    if many and not value:
        return spelled or _A.INTS
    for classes, single, plural in _KINDS:
        if not many and isinstance(value, classes):
            return single
        if many and plural and all(isinstance(item, classes) for item in value):
            return plural
    raise UnsupportedError(f"ONNX cannot store the attribute {name}={value!r:.80}.")
