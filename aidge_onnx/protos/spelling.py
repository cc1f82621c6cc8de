"""What is remembered of how a file spelled things, so that writing it back loses nothing.

A `residue` is a serialized message with only the fields that the graph does not model: doc strings, metadata
and the like. Meaning never lives here.
"""

from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import Message

from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.types import Type


def text(field: str | bytes) -> str:
    """Protobuf gives a name as bytes where it is not UTF-8, and would not take back what `decoded` makes of that."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def residue(message: Message, *modelled: str) -> bytes:
    kept = {descriptor.name: value for descriptor, value in message.ListFields() if descriptor.name not in modelled}
    try:
        return type(message)(**kept).SerializeToString() if kept else b""
    except UnicodeDecodeError:  # text that is not UTF-8 can be read and copied, but not assigned
        rest = type(message).FromString(message.SerializeToString())
        for name in modelled:
            rest.ClearField(name)
        return rest.SerializeToString()


@dataclass(frozen=True, slots=True)
class TensorSpelling:
    residue: bytes = b""
    raw: bool = True
    """False if the elements were in `float_data` or one of its kin."""


@dataclass(frozen=True, slots=True)
class AttributeSpelling:
    residue: bytes
    tensors: tuple[TensorSpelling, ...] = ()
    true: int = 1
    """Any integer but 0 turns a flag on."""


@dataclass(frozen=True, slots=True)
class NodeSpelling:
    residue: bytes
    operator: tuple[str, str]
    """The domain and name that `attributes` and `ignored` belong to."""
    opset: int
    attributes: dict[str, AttributeSpelling]
    """Those that were spelled out, in their order."""
    ignored: dict[str, Any]
    """Old attributes that have no bearing on the result."""
    sharded: tuple[tuple[str, ...], ...] = ()
    """If it has device configurations, the names by which these know its inputs and its outputs."""


@dataclass(slots=True)
class ValueSpelling:
    infos: dict[str, bytes] = field(default_factory=dict)
    """Its ValueInfoProtos, by the list that held them: "input", "output" or "value_info"."""
    type: Type | None = None
    """Its type once loaded. While it still has that type, the infos are written back as they were."""
    tensor: TensorSpelling | None = None
    sparse: tuple[bytes, Array] | None = None
    """A sparse initializer, and the dense data that it stands for."""


@dataclass(frozen=True, slots=True)
class GraphSpelling:
    residue: bytes
    value_info: tuple[tuple[str, bytes | None], ...]
    """Its order. An entry that describes no value of this graph is kept here whole."""
