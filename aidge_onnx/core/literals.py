"""Python numbers as operands. They have no dtype of their own, so the operator's type rules give them one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx

from aidge_onnx.core.dtypes import (
    FLOAT32,
    FLOATS,
    INT8,
    INT32,
    INT64,
    NARROW_FLOATS,
    STRING,
    UINT8,
    Array,
    DType,
    as_dtype,
    dtype_name,
    sealed,
)
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import type_of
from aidge_onnx.errors import InputError

if TYPE_CHECKING:
    from aidge_onnx.core.node import Value

_USUAL = INT64, INT32, UINT8, INT8, FLOAT32


@dataclass(frozen=True)
class Numbers:
    """A literal as it was given, without a dtype."""

    content: Any
    is_field: bool = False
    """It was an operator's field, so it follows the first input, and a float overflows as an attribute does."""
    is_loaded: bool = False
    """It was a float attribute of an old opset, which is saturated and truncated where the input has integers."""


class _Formal(NamedTuple):
    """What an operator's schema says of one input."""

    variable: str | None
    """The inputs that share it have one dtype."""
    dtypes: frozenset[DType]
    is_output_type: bool


def is_numbers(item: Any) -> bool:
    """A Python number, or lists of them. NumPy's scalars have a dtype, and keep it."""
    return all(map(is_numbers, item)) if isinstance(item, list | tuple) else type(item) in (bool, int, float)


def as_numbers(content: Any) -> Array:
    """With the dtype that they have where nothing decides it."""
    try:
        array = np.array(content)
        return array.astype(float) if array.dtype == STRING else array  # an integer of over 64 bits
    except (ValueError, OverflowError) as error:
        raise InputError(f"{content!r:.60} is not a tensor: {error}") from error


def settle(op: Operator, inputs: Sequence[Value | None]) -> None:
    """Give the numbers among `inputs` the dtype that the others call for, as far as theirs are known yet."""
    # One that has other readers keeps the dtype that they rely on.
    numbers = {i: value for i, value in enumerate(inputs) if value and value.numbers and len(value.uses) <= 1}
    typed = {position: value for position, value in enumerate(inputs) if value and position not in numbers}
    for position, value in numbers.items():
        given = value.numbers
        assert given
        peers = [0] if given.is_field else _peers(op, position, len(inputs))
        anchor = next((typed[peer] for peer in peers if peer in typed and typed[peer].dtype is not None), None)
        if anchor is None:
            alike = [numbers[peer].tensor.dtype for peer in peers if peer in numbers]
            array = _unbound(op, position, given, [*typed.values()], np.result_type(value.tensor.dtype, *alike))
        elif (array := _held(given, anchor.tensor.dtype)) is None:
            raise InputError(
                f"{op.op_type} needs {given.content!r:.60} in the dtype of {anchor.name!r}, and "
                f"{dtype_name(anchor.tensor.dtype)} cannot hold it. Cast {anchor.name!r}, or give another number."
            )
        if array is not None and array.dtype != value.dtype:
            value.constant, value.type = sealed(array), type_of(array)


def _unbound(op: Operator, position: int, given: Numbers, others: list[Value], own: DType) -> Array | None:
    """Where the rules leave a choice, as for Pow: a float operand's dtype, else its own, else the usual one."""
    if given.is_field:
        return None
    formal, floats = _formal(op, position), [value.tensor.dtype for value in others if value.dtype in FLOATS][:1]
    if formal is None:  # without a schema, a whole number may be an index
        choices = [*floats, own] if own in FLOATS else [own]
    else:
        names_a_type = position > 0 and formal.is_output_type and INT32 in formal.dtypes  # as that of CastLike does
        usual = _USUAL if own not in FLOATS else (FLOAT32, *_USUAL)
        choices = [*(() if names_a_type else floats), own, *usual, *sorted(formal.dtypes, key=dtype_name)]
        choices = [dtype for dtype in choices if dtype in formal.dtypes]
    for dtype in choices:
        if (array := _held(given, dtype, whole_exactly=True)) is not None:
            return array
    if formal and choices:
        names = ", ".join(sorted(map(dtype_name, formal.dtypes)))
        raise InputError(f"Input {position} of {op.op_type} takes {names}, which cannot hold {given.content!r:.60}.")
    return None


def _held(given: Numbers, dtype: DType, *, whole_exactly: bool = False) -> Array | None:
    """The numbers in `dtype`, unless that changes them. A float may round, but not to zero or infinity."""
    exact = np.array(given.content, object)
    try:
        if given.is_loaded and dtype.kind in "iu":
            return np.array(int(min(max(given.content, np.iinfo(dtype).min), np.iinfo(dtype).max)), dtype)
        with np.errstate(all="ignore"):
            array = np.array(given.content, dtype)
    except (ValueError, OverflowError, TypeError):
        return None
    if dtype not in FLOATS | NARROW_FLOATS or (whole_exactly and not any(isinstance(x, float) for x in exact.flat)):
        return array if dtype != STRING and array.tolist() == exact.tolist() else None
    before, after = exact.astype(float), array.astype(float)
    kept = all(np.array_equal(test(before), test(after)) for test in (np.isinf, np.isnan, np.logical_not))
    return array if kept or given.is_field else None


def _peers(op: Operator, position: int, count: int) -> list[int]:
    """The inputs that must have the dtype of this one."""
    formal = _formal(op, position)
    return [other for other in range(count) if _formal(op, other) == formal] if formal and formal.variable else []


def _formal(op: Operator, position: int) -> _Formal | None:
    formals = _formals(op.domain, op.op_type)
    return formals[min(position, len(formals) - 1)] if formals else None


@cache
def _formals(domain: str, name: str) -> list[_Formal]:
    if not onnx.defs.has(name, domain):
        return []
    schema: Any = onnx.defs.get_schema(name, domain)  # its stubs are incomplete
    variables, results = {c.type_param_str for c in schema.type_constraints}, {f.type_str for f in schema.outputs}
    return [
        _Formal(
            formal.type_str if formal.is_homogeneous and formal.type_str in variables else None,
            frozenset(as_dtype(type[len("tensor(") : -1]) for type in formal.types if type.startswith("tensor(")),
            formal.type_str in results,
        )
        for formal in schema.inputs
    ]
