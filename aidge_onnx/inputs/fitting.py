"""Fitting data as people save it to a model's inputs. What is ambiguous or would lose information is refused."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from aidge_onnx.core.dtypes import (
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    NARROW_FLOATS,
    STRING,
    Array,
    DType,
    as_tensor,
    dtype_name,
)
from aidge_onnx.core.errors import InputError, did_you_mean
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data, MapType, OptionalType, SequenceType, TensorType, Type
from aidge_onnx.inputs.files import Sample

Note: TypeAlias = Callable[[str], object]
"""Is told what was chosen or converted on the user's behalf."""


def fit(graph: Graph, sample: Sample, note: Note) -> dict[str, Data]:
    """The sample by input name, in the inputs' element types."""
    feeds = {}
    for key, data in sample.items():
        value = find_input(graph, None if key == "arr_0" and len(sample) == 1 and key not in graph else key)
        if value.name in feeds:
            raise InputError(f"The input {value.name!r} is given twice.")
        feeds[value.name] = _fit(data, value.type, value.name, note)
    return feeds


def find_input(graph: Graph, key: str | int | None) -> Value:
    """By name or by position; None stands for the only one."""
    required, inputs = graph.required_inputs, {value.name: value for value in graph.inputs}
    if isinstance(key, str) and key in inputs:
        return inputs[key]
    if (isinstance(key, int) and key < len(required)) or (key is None and len(required) == 1):
        return required[key or 0]
    names = ", ".join(repr(value.name) for value in required) or "none"
    if key is None or str(key).startswith("arr_"):
        raise InputError(
            f"The model's inputs are {names}, so it is unclear which is meant. "
            "Give each its name: NAME=... in an option, or np.savez(file, NAME=array)."
        )
    if isinstance(key, int):
        raise InputError(f"There is data for input number {key}, but the model's inputs are {names}.")
    raise InputError(f"The model has no input named {key!r}.{did_you_mean(key, inputs)} Its inputs are {names}.")


def _fit(data: Any, type: Type | None, name: str, note: Note) -> Data:
    match type:
        case OptionalType(element):
            return None if data is None else _fit(data, element, name, note)
        case SequenceType(element) if isinstance(data, list):
            return [_fit(item, element, name, note) for item in data]
        case MapType(key) if isinstance(data, dict) and key != STRING:  # JSON's keys are always text
            return {int(k) if str(k).removeprefix("-").isdecimal() else k: item for k, item in data.items()}
        case TensorType(dtype):
            array = _array(data, dtype, name)
            if array.dtype != dtype:
                array, given = _convert(array, dtype, name), array.dtype
                note(f"Converted the input {name!r} from {dtype_name(given)} to {dtype_name(dtype)}.")
            return array
    return data


def _array(data: Any, dtype: DType, name: str) -> Array:
    try:
        array = np.asarray(data)
        if array.dtype.kind == "V" and dtype.isbuiltin == 2 and array.dtype == f"V{dtype.itemsize}":
            return array.view(dtype)  # NumPy saves bfloat16 and the like as bare bytes
        if array.dtype == STRING and not all(isinstance(item, str) for item in array.flat):
            raise ValueError("it holds something other than numbers of up to 64 bits or text")
        return array.astype(dtype) if isinstance(data, list) and not array.size else as_tensor(array)
    except (ValueError, InputError) as error:
        cause = "its rows differ in length" if "inhomogeneous" in str(error) else str(error).rstrip(".")
        raise InputError(f"The input {name!r} is not a tensor: {cause}.") from error


def _convert(array: Array, dtype: DType, name: str) -> Array:
    """Python's own numbers, which NumPy saves as float64 and int64, go into any type that holds them."""
    wrong = f"The input {name!r} must be {dtype_name(dtype)}, not {dtype_name(array.dtype)}"
    same_kind = {array.dtype, dtype} <= FLOATS or {array.dtype, dtype} <= INTEGERS
    if dtype == STRING or not (same_kind or array.dtype in {FLOAT64, INT64}):
        raise InputError(f"{wrong}. Convert it, and scale it if the model expects that.")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        back = converted.astype(array.dtype)
    if array.dtype == FLOAT64 and dtype in FLOATS | NARROW_FLOATS:
        lost = np.isfinite(back) != np.isfinite(array)
    else:
        lost = ((back != array) & (array == array)) | (np.isnan(array) != np.isnan(converted))
        lost |= (array < 0) != (converted < 0)
    if lost.any():
        raise InputError(f"{wrong}, and converting it would change {array[lost][0]} to {converted[lost][0]}.")
    return np.asarray(converted)
