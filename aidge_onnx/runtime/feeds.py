"""Checking what a caller passes against the graph's inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from aidge_onnx.core.dtypes import STRING, Array, as_tensor, decoded, dtype_name, read_only
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data, MapType, OptionalType, SequenceType, TensorType, Type, fits
from aidge_onnx.errors import InputError, did_you_mean


def check_feeds(inputs: Mapping[str, Value], required: Mapping[str, Value], feeds: Any) -> dict[Value, Data]:
    """The feeds as read-only data, by value. Nothing is converted in a way that could change a number."""
    if not isinstance(feeds, dict | Mapping):
        raise InputError(f"Inputs are given as a dict by name ({_names(required)}), not as {type(feeds).__name__}.")
    checked = {}
    for name, data in feeds.items():
        if name not in inputs:
            raise InputError(
                f"The model has no input named {name!r}.{did_you_mean(name, inputs)} Its inputs are {_names(required)}."
            )
        checked[inputs[name]] = _check(data, inputs[name].type, name)
    for name, value in required.items():
        if value not in checked:
            if not isinstance(value.type, OptionalType):
                reader = f", which {value.uses[0][0].describe()} reads," if value.uses else ""
                raise InputError(f"The input {name!r} ({value.type or 'of any type'}){reader} is missing.")
            checked[value] = None
    return checked


def _names(values: Mapping[str, Value]) -> str:
    return ", ".join(map(repr, values)) or "none"


def _check(data: Any, expected: Type | None, name: str) -> Data:
    match expected:
        case TensorType():
            return _check_tensor(data, expected, name)
        case OptionalType(element):
            return None if data is None else _check(data, element, name)
        case SequenceType(element) if isinstance(data, list | tuple):
            # The shape that a file declares for a sequence's tensors is only that of a typical one.
            element = TensorType(element.dtype) if isinstance(element, TensorType) else element
            return [_check(item, element, name) for item in data]
        case MapType() if isinstance(data, dict):
            return dict(data)
        case None:
            return _array(data, name) if isinstance(data, np.ndarray | np.generic) else data
    raise InputError(f"The input {name!r} must be a {expected}, not {type(data).__name__}.")


def _array(data: Any, name: str) -> Array:
    try:
        array = as_tensor(data)
    except (ValueError, InputError) as error:
        raise InputError(f"The input {name!r} is not a tensor: {error}") from error
    if array.dtype == STRING and not all(isinstance(item, str) for item in array.flat):
        if not all(isinstance(item, bytes) for item in array.flat):
            raise InputError(f"The input {name!r} must be an array of numbers or of strings, not of other objects.")
        array = np.array(list(map(decoded, array.flat)), STRING).reshape(array.shape)
    return read_only(array)


def _check_tensor(data: Any, expected: TensorType, name: str) -> Array:
    array = _array(data, name)
    if array.dtype != expected.dtype:
        raise InputError(
            f"The input {name!r} must be {dtype_name(expected.dtype)}, not {dtype_name(array.dtype)}. "
            f"If nothing that matters is lost, convert it with np.asarray(..., {expected.dtype.name!r})."
        )
    if array.shape != expected.shape and not fits(array.shape, expected):
        moved = array.ndim >= 3 and fits((array.shape[0], array.shape[-1], *array.shape[1:-1]), expected)
        hint = " The data looks channels-last, and the model is channels-first: use np.moveaxis(x, -1, 1)."
        raise InputError(
            f"The input {name!r} must be {expected}, but has the shape {list(array.shape)}.{hint if moved else ''}"
        )
    return array
