"""Arrays to and from TensorProto."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from google.protobuf.message import Message
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from aidge_onnx.core.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    INTEGERS,
    NARROW_FLOATS,
    NARROW_INTEGERS,
    STRING,
    Array,
    DType,
    as_dtype,
    decoded,
    encoded,
    onnx_code,
    sealed,
)
from aidge_onnx.core.types import SparseTensor
from aidge_onnx.errors import InputError, ModelError
from aidge_onnx.protos.spelling import TensorSpelling, text

Fetch: TypeAlias = Callable[[TensorProto], Array]
"""Gives the data of a tensor that is stored outside the model."""
Store: TypeAlias = Callable[[TensorProto, Array], bool]
"""May store a tensor's data outside the model: it then points the proto there, and returns True."""

_LISTABLE = INTEGERS | {BOOL, FLOAT32, FLOAT64}


def read_tensor(proto: TensorProto, fetch: Fetch | None = None) -> Array:
    try:
        if any(size < 0 for size in proto.dims):
            raise ValueError("a dimension is negative")
        if proto.data_location == TensorProto.EXTERNAL:
            if fetch is None:
                raise ModelError(f"The tensor {proto.name!r} is stored in another file, which cannot be reached here.")
            return sealed(fetch(proto))
        if as_dtype(proto.data_type) == STRING:  # onnx's own reader drops trailing NULs
            return sealed(np.array(list(map(decoded, proto.string_data)), STRING).reshape(proto.dims))
        return sealed(numpy_helper.to_array(proto))
    except (ValueError, TypeError, KeyError, OverflowError, InputError) as error:
        raise ModelError(
            f"The data of the tensor {proto.name!r} does not match its type and its shape {list(proto.dims)}: "
            f"{error}. The file is damaged; download or export it again."
        ) from error


def tensor_spelling(proto: TensorProto) -> TensorSpelling:
    external = proto.data_location == TensorProto.EXTERNAL
    kept: dict[str, Any] = {name: text(getattr(proto, name)) for name in ("name", "doc_string") if proto.HasField(name)}
    rest = TensorProto(metadata_props=proto.metadata_props, **kept)
    if proto.HasField("data_location"):
        rest.data_location = TensorProto.DEFAULT
    return TensorSpelling(rest.SerializeToString(), external or proto.HasField("raw_data"))


def write_tensor(
    proto: TensorProto, array: Array, spelling: TensorSpelling | None = None, store: Store | None = None
) -> TensorProto:
    """Fill `proto` in place, which spares a copy of large data. A name that it has already is kept."""
    spelling, name = spelling or TensorSpelling(), proto.name
    proto.MergeFromString(spelling.residue)
    if name:
        proto.name = name
    proto.dims.extend(array.shape)
    proto.data_type = onnx_code(array.dtype)
    if array.dtype == STRING:
        proto.string_data.extend(map(encoded, array.flat))
    elif store is None or not store(proto, array):
        if not spelling.raw and _survives_a_list(array):
            field = getattr(proto, helper.tensor_dtype_to_field(proto.data_type))
            field.extend((array.astype(INT32) if array.dtype.kind == "b" else array).ravel().tolist())
        else:
            proto.raw_data = to_bytes(array)
    return proto


def _survives_a_list(array: Array) -> bool:
    """A Python float may lose a NaN's payload, and the narrow types are simplest as bytes."""
    if array.dtype not in _LISTABLE:
        return False
    nans = array[np.isnan(array)]
    return nans.tobytes() == np.full_like(nans, np.nan).tobytes() if nans.size else True


def stored_bits(dtype: DType) -> int:
    """Of one element in a file, where the narrow types are packed."""
    if dtype in NARROW_INTEGERS:
        return int(ml_dtypes.iinfo(dtype).bits)
    return int(ml_dtypes.finfo(dtype).bits) if dtype in NARROW_FLOATS else 8 * dtype.itemsize


def to_bytes(array: Array) -> bytes:
    return numpy_helper.from_array(array).raw_data if stored_bits(array.dtype) < 8 else array.tobytes()


def tensors_in(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
        return
    for descriptor, content in message.ListFields():
        if isinstance(content, Message):
            yield from tensors_in(content)
        elif descriptor.message_type:
            for part in content:
                yield from tensors_in(part)


def embed(message: Message, fetch: Fetch | None) -> None:
    """Bring in the external data of every tensor in a message that is kept as it is, such as a function."""
    for tensor in tensors_in(message):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(write_tensor(TensorProto(), read_tensor(tensor, fetch), tensor_spelling(tensor)))


def read_sparse(proto: SparseTensorProto, fetch: Fetch | None = None) -> SparseTensor:
    indices = read_tensor(proto.indices, fetch) if proto.HasField("indices") else np.zeros(0, INT64)
    return SparseTensor(read_tensor(proto.values, fetch), indices, tuple(proto.dims))


def write_sparse(proto: SparseTensorProto, sparse: SparseTensor, spellings: tuple[TensorSpelling, ...] = ()) -> None:
    values, indices = spellings if len(spellings) == 2 else (None, None)
    write_tensor(proto.values, sparse.values, values)
    write_tensor(proto.indices, sparse.indices, indices)
    proto.dims.extend(sparse.shape)
