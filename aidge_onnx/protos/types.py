"""Types to and from TypeProto."""

from __future__ import annotations

from functools import lru_cache

from onnx import TypeProto

from aidge_onnx.core.dtypes import as_dtype, onnx_code
from aidge_onnx.core.types import MapType, OptionalType, SequenceType, TensorType, Type


def read_type(proto: TypeProto) -> Type | None:
    match proto.WhichOneof("value"):
        case "tensor_type" if proto.tensor_type.elem_type:
            tensor = proto.tensor_type
            dims = (
                dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else str(dim.dim_param) or None
                for dim in tensor.shape.dim
            )
            return TensorType(as_dtype(tensor.elem_type), tuple(dims) if tensor.HasField("shape") else None)
        case "sequence_type":
            return SequenceType(read_type(proto.sequence_type.elem_type))
        case "optional_type":
            return OptionalType(read_type(proto.optional_type.elem_type))
        case "map_type":
            return MapType(as_dtype(proto.map_type.key_type), read_type(proto.map_type.value_type))
    return None


@lru_cache(maxsize=4096)
def write_type(type: Type | None) -> TypeProto:
    """The result is shared: copy it, do not change it."""
    proto = TypeProto()
    match type:
        case TensorType(dtype, shape):
            proto.tensor_type.elem_type = onnx_code(dtype)
            if shape is not None:
                proto.tensor_type.shape.SetInParent()
            for size in shape or ():
                dim = proto.tensor_type.shape.dim.add()
                if isinstance(size, str):
                    dim.dim_param = size
                elif size is not None:
                    dim.dim_value = size
        case SequenceType(element):
            proto.sequence_type.elem_type.CopyFrom(write_type(element))
        case OptionalType(element):
            proto.optional_type.elem_type.CopyFrom(write_type(element))
        case MapType(key, element):
            proto.map_type.key_type = onnx_code(key)
            proto.map_type.value_type.CopyFrom(write_type(element))
    return proto
