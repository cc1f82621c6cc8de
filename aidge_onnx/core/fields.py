"""The fields of operators: how they are declared, and how what a caller gives is checked and normalised."""

import dataclasses
import numbers
import operator
import typing
from collections.abc import Callable, Sequence
from dataclasses import MISSING, dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias

import numpy as np

from aidge_onnx.core.dtypes import Array, DType, as_dtype, frozen

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Strings: TypeAlias = tuple[str, ...]


def attribute(onnx: str, *, default: Any = MISSING) -> Any:
    """A field whose ONNX attribute has another name. A plain field is the attribute of its own name."""
    return dataclasses.field(default=default, metadata={"onnx": onnx})


def constant_input(position: int, *, dtype: str | None = "int64", default: None = None) -> Any:
    """Shorthand for a constant input: adding the operator to a graph makes the input and clears the field.

    With `dtype=None` the constant takes the dtype of the first input.
    """
    return dataclasses.field(default=default, metadata={"input": position, "dtype": dtype})


@dataclass(frozen=True)
class Field:
    name: str
    onnx: str
    default: Any
    normalise: Callable[[Any], Any]
    input: int | None
    input_dtype: DType | None


def fields_of(op_class: type) -> tuple[Field, ...]:
    return _fields_of(op_class)


@cache
def _fields_of(op_class: type) -> tuple[Field, ...]:
    hints = typing.get_type_hints(op_class)
    return tuple(
        Field(
            field.name,
            field.metadata.get("onnx", field.name),
            _default(field, normalise := _field_normaliser(field, hints[field.name])),
            normalise,
            field.metadata.get("input"),
            as_dtype(field.metadata["dtype"]) if field.metadata.get("dtype") else None,
        )
        for field in dataclasses.fields(op_class)
    )


def _field_normaliser(field: dataclasses.Field[Any], hint: Any) -> Callable[[Any], Any]:
    """An attribute's float is a float32, but a number that will take an input's dtype must keep all its digits."""
    takes_dtype = "input" in field.metadata and field.metadata["dtype"] is None
    return _exact_number if takes_dtype and hint == float | None else _normaliser(hint)


def _exact_number(value: Any) -> float | None:
    if value is None:
        return None
    number = float(_instance(value, (float, numbers.Real)))
    return int(value) if isinstance(value, numbers.Integral) and int(value) != number else number


def _default(field: dataclasses.Field[Any], normalise: Callable[[Any], Any]) -> Any:
    return MISSING if field.default is MISSING else normalise(field.default)


def _unaliased(hint: Any) -> Any:
    """What a `type` statement stands for. NumPy declares NDArray with one from 2.5 on."""
    alias = typing.get_origin(hint) or hint
    if not hasattr(alias, "__value__"):
        return hint
    return _unaliased(alias.__value__ if hint is alias else alias.__value__[typing.get_args(hint)])


def _normaliser(hint: Any) -> Callable[[Any], Any]:
    hint = _unaliased(hint)
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (UnionType, typing.Union):
        choices = [_unaliased(argument) for argument in arguments if argument is not NoneType]
        inner = _normaliser(choices[0] if len(choices) == 1 else Any)
        if typing.get_origin(choices[0]) is np.dtype:  # ONNX spells "no type" as 0
            return lambda value: None if value is None or (isinstance(value, int) and not value) else inner(value)
        return lambda value: None if value is None else inner(value)
    if origin in (tuple, list, Sequence):
        item = _normaliser(arguments[0] if arguments else Any)
        return lambda values: tuple(item(value) for value in _instance(values, (tuple, list, range, np.ndarray)))
    if origin is Literal:
        return lambda value: _choice(value, arguments)
    if origin in _SCALARS:
        return _SCALARS[origin]
    return (lambda value: value) if origin is Any else lambda value: _instance(value, (origin,))


def _instance(value: Any, classes: tuple[type, ...]) -> Any:
    if not isinstance(value, classes):
        raise TypeError(f"expected {classes[0].__name__}, got {value!r:.80}")
    return value


def _choice(value: Any, choices: tuple[Any, ...]) -> Any:
    if value not in choices:
        raise ValueError(f"expected one of {', '.join(map(repr, choices))}, got {value!r:.80}")
    return value


def _float32(value: Any) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(_instance(value, (float, numbers.Real))))


def _tensor(value: Any) -> Array:
    array = frozen(value)
    if array.dtype.kind == "O" and not all(isinstance(item, str | bytes) for item in array.flat):
        raise TypeError(f"expected a tensor, got {value!r:.80}")
    return array


def _mapping(value: Any) -> dict[Any, Any]:
    items = _instance(value, (dict,)).items()
    return {key: frozen(item) if isinstance(item, np.ndarray) else item for key, item in items}


_SCALARS: dict[Any, Callable[[Any], Any]] = {
    float: _float32,
    int: operator.index,
    bool: lambda value: bool(_instance(value, (int, np.integer, np.bool_))),
    np.dtype: as_dtype,
    np.ndarray: _tensor,
    dict: _mapping,
}


def comparable(value: Any) -> Any:
    """A hashable stand-in under which NaN equals NaN and -0.0 differs from 0.0."""
    if isinstance(value, float):
        return value.hex()
    if isinstance(value, tuple):
        return tuple(map(comparable, value))
    if isinstance(value, dict):
        return tuple((key, comparable(item)) for key, item in value.items())
    if isinstance(value, np.dtype):
        return value.name
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, tuple(value.flat) if value.dtype.kind == "O" else value.tobytes()
    return value
