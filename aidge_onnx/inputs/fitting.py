"""Fitting data as people save it to a model's inputs. What is ambiguous or would lose information is refused."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from aidge_onnx.core.dtypes import (
    BOOL,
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
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data, MapType, OptionalType, SequenceType, TensorType, Type
from aidge_onnx.errors import InputError, did_you_mean
from aidge_onnx.inputs.files import Rounded, Sample, as_written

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
        case MapType(key, element) if isinstance(data, dict):
            return _fit_map(data, key, element, name)
        case TensorType(dtype):
            array = _array(data, dtype, name)
            if array.dtype == dtype and not _is_numbers(array):
                return array
            converted = _from_numbers(array, dtype, name) if _is_numbers(array) else _convert(array, dtype, name)
            if (given := FLOAT64 if _is_numbers(array) else array.dtype) != dtype:
                vanished = np.count_nonzero((converted == 0) & (array != 0))
                zeros = f", in which {vanished:,} of its numbers are too small and became 0" if vanished else ""
                note(f"Converted the input {name!r} from {dtype_name(given)} to {dtype_name(dtype)}{zeros}.")
            return converted
    return data


def _fit_map(data: dict[Any, Any], key: DType, element: Type | None, name: str) -> Data:
    fitted = {}
    for text, item in data.items():  # JSON's keys are always text
        k = int(text) if key != STRING and str(text).removeprefix("-").isdecimal() else text
        if k in fitted:
            raise InputError(f"The input {name!r} has the key {k!r} twice.")
        is_number = isinstance(element, TensorType) and isinstance(item, int | float)
        fitted[k] = np.asarray(_fit(item, element, name, lambda text: None)).item() if is_number else item
    return fitted


def _array(data: Any, dtype: DType, name: str) -> Array:
    """Numbers from JSON stay Python's own unless they all fit int64, since NumPy would round them to a common type."""
    try:
        array = np.asarray(data)
        if array.dtype.kind == "V" and dtype.isbuiltin == 2 and array.dtype == f"V{dtype.itemsize}":
            return array.view(dtype)  # NumPy saves bfloat16 and the like as bare bytes
        if isinstance(data, list) and not array.size:
            return array.astype(dtype)
        if not isinstance(data, np.ndarray) and array.dtype not in {BOOL, INT64}:
            array = np.asarray(data, object)
        if array.dtype == object:
            kinds = set(map(type, array.flat))
            if not (kinds <= {str} or kinds <= {bool, int, float, Rounded}):
                raise ValueError("it holds something other than numbers alone or text alone")
        return as_tensor(array)
    except (ValueError, InputError) as error:
        cause = "its rows differ in length" if "inhomogeneous" in str(error) else str(error).rstrip(".")
        raise InputError(f"The input {name!r} is not a tensor: {cause}.") from error


def _is_numbers(array: Array) -> bool:
    """It holds Python's own numbers."""
    return array.dtype == object and array.size > 0 and not isinstance(array.flat[0], str)


def _from_numbers(numbers: Array, dtype: DType, name: str) -> Array:
    """A number may be rounded only if it was written as a float, and goes into one."""
    wrong, written = f"The input {name!r} must be {dtype_name(dtype)}", list(map(as_written, numbers.flat))
    try:
        if dtype in INTEGERS and dtype.itemsize == 8:  # float64 does not hold all of these
            converted = np.array(list(map(int, written)), dtype).reshape(numbers.shape)
        else:
            converted = _convert(numbers.astype(FLOAT64), dtype, name)
    except (OverflowError, ValueError):
        limits = np.iinfo(dtype) if dtype in INTEGERS else np.finfo(FLOAT64)
        worst = next(x for x in written if not int(limits.min) <= x <= int(limits.max))
        raise InputError(f"{wrong}, which cannot hold {worst}.") from None
    may_round = dtype in FLOATS | NARROW_FLOATS or dtype.kind == "c"
    for number, result in zip(written, converted.ravel().tolist(), strict=True):
        if (isinstance(number, int) or not may_round) and number != result:
            raise InputError(f"{wrong}, and converting it would change {number} to {result}.")
    return converted


def _convert(array: Array, dtype: DType, name: str) -> Array:
    """Python's own numbers, which NumPy saves as float64 and int64, go into any type that holds them."""
    wrong = f"The input {name!r} must be {dtype_name(dtype)}, not {dtype_name(array.dtype)}"
    same_kind = {array.dtype, dtype} <= FLOATS or {array.dtype, dtype} <= INTEGERS
    if dtype == STRING or not (same_kind or array.dtype in {FLOAT64, INT64}):
        raise InputError(f"{wrong}. Convert it, and scale it if the model expects that.")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if array.dtype == FLOAT64 and dtype in FLOATS | NARROW_FLOATS:
            lost = out_of_range(array, dtype)
        else:
            real = converted.real if dtype.kind == "c" else converted
            lost = ((real.astype(array.dtype) != array) & (array == array)) | (np.isnan(array) != np.isnan(real))
            lost |= ((array < 0) != (real < 0)) | _beyond(array, dtype) | _beyond(real, array.dtype)
    if lost.any():
        raise InputError(f"{wrong}, and converting it would change {array[lost][0]} to {converted[lost][0]}.")
    return np.asarray(converted)


def out_of_range(floats: Array, dtype: DType) -> Array:
    """Where a type of floats would do more than round. The narrow ones turn what is too large into NaN, or clip it."""
    limits = ml_dtypes.finfo(dtype)
    with np.errstate(all="ignore"):
        back = floats.astype(dtype).astype(FLOAT64)
        clipped = abs(floats) - float(limits.max) > 2.0 ** (limits.maxexp - limits.nmant - 2)  # half of the last step
    kept = (back == floats) | (np.isnan(back) & np.isnan(floats))
    return np.asarray(~kept & (clipped | ~np.isfinite(back) | ~np.isfinite(floats)))


def _beyond(array: Array, dtype: DType) -> Array | bool:
    """Floats above a type of integers. Some processors clip them, and a cast back would then hide that."""
    return dtype in INTEGERS and array.dtype in FLOATS and array.astype(FLOAT64) >= float(np.iinfo(dtype).max + 1)
