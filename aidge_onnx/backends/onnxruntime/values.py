"""Data to and from onnxruntime. The element types that NumPy lacks travel as raw memory, packed as in a file."""

import ctypes
import math
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from aidge_onnx.core.dtypes import (
    BFLOAT16,
    NARROW_FLOATS,
    NARROW_INTEGERS,
    STRING,
    Array,
    as_dtype,
    as_tensor,
    onnx_code,
)
from aidge_onnx.core.types import Data
from aidge_onnx.protos.parts import empty_model, part_of
from aidge_onnx.protos.tensors import stored_bits, write_tensor

NARROW = NARROW_FLOATS | NARROW_INTEGERS | {BFLOAT16}
NARROW_TYPES = {f"tensor({TensorProto.DataType.Name(onnx_code(dtype)).lower()})" for dtype in NARROW}
"""As onnxruntime spells them."""


def to_ort(data: Data, *, wrap: bool = False) -> Any:
    """What a session takes for `data`; with `wrap`, always an OrtValue."""
    if isinstance(data, list):
        return [to_ort(item) for item in data]
    if not isinstance(data, np.ndarray | np.generic):
        return data
    array = np.asarray(as_tensor(data), order="C")
    if wrap and array.dtype == STRING:
        return _strings(array)
    if array.dtype not in NARROW:
        return ort.OrtValue.ortvalue_from_numpy(array) if wrap else array
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), onnx_code(array.dtype))
    packed = numpy_helper.from_array(array).raw_data
    if packed:
        ctypes.memmove(value.data_ptr(), packed, len(packed))
    return value


def from_ort(value: Any) -> Data:
    if not isinstance(value, ort.OrtValue):
        return value
    if (dtype := as_dtype(value.element_type())) not in NARROW:
        return np.array(value.numpy())
    size = (math.prod(value.shape()) * stored_bits(dtype) + 7) // 8
    packed = ctypes.string_at(value.data_ptr(), size) if size else b""
    return numpy_helper.to_array(TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=packed))


def _strings(array: Array) -> Any:
    """Only a model can make an OrtValue of strings."""
    node = helper.make_node("Constant", [], ["y"], value=write_tensor(TensorProto(), array))
    model = part_of(empty_model("", 21), [node], {}, {"y": None})
    session = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run_with_ort_values(["y"], {})[0]
