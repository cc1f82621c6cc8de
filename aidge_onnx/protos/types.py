"""Types to and from TypeProto."""

from functools import lru_cache

from onnx import TypeProto, helper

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
    match type:
        case TensorType(dtype, shape):
            dims = shape and [dim if isinstance(dim, str | None) else int(dim) for dim in shape]
            return helper.make_tensor_type_proto(onnx_code(dtype), dims)
        case SequenceType(element):
            return helper.make_sequence_type_proto(write_type(element))
        case OptionalType(element):
            return helper.make_optional_type_proto(write_type(element))
        case MapType(key, element):
            return helper.make_map_type_proto(onnx_code(key), write_type(element))
    return TypeProto()
