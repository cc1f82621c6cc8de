"""Seeded random inputs."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from aidge_onnx.core.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    INTEGERS,
    NARROW_INTEGERS,
    STRING,
    Array,
    DType,
    dtype_name,
)
from aidge_onnx.core.limits import check_size
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data, OptionalType, SequenceType, TensorType, Type, type_of
from aidge_onnx.errors import InputError
from aidge_onnx.inputs.files import as_written
from aidge_onnx.inputs.fitting import Note, out_of_range
from aidge_onnx.inputs.rehearsal import may_steer
from aidge_onnx.inputs.solving import STEERING_TYPES, Choice, Solver, is_switch
from aidge_onnx.inputs.usage import Range, is_mask, suitable_range

LENGTH, IMAGE_SIDE = 32, 224
_BATCH = re.compile(r"batch|^[nb]$", re.IGNORECASE)


def generate(
    inputs: Iterable[Value],
    shapes: Mapping[Value, Sequence[int]],
    sizes: Mapping[str, int],
    ranges: Mapping[Value, Range],
    seed: int,
    note: Note,
) -> dict[str, Data]:
    """Data for `inputs`. `sizes` are those of named dimensions. What is not given is chosen to suit the graph."""
    known = dict(sizes)
    for value, shape in shapes.items():
        known |= {dim: size for dim, size in zip(value.shape or (), shape, strict=False) if isinstance(dim, str)}
    given = set(known)
    choice = Choice(
        {value: tuple(shapes[value] if value in shapes else _shape(value, known)) for value in inputs}, ranges
    )
    tensors = {value: shape for value, shape in choice.shapes.items() if isinstance(value.type, TensorType)}
    dims = {
        (value, axis): dim
        for value in tensors
        if value not in shapes
        for axis, dim in enumerate((None,) if value.shape is None else value.shape)
        if not isinstance(dim, int) and dim not in sizes
    }
    unranged = [value for value in tensors if value not in ranges and value.dtype in STEERING_TYPES]
    if dims or any(not value.is_static or is_switch(value, tensors[value]) for value in unranged):
        solver = Solver(next(iter(tensors)).graph, list(dims), unranged, partial(_sketch, seed=seed))
        choice = solver.solve(choice, {axis for axis, dim in dims.items() if dim not in given})
    feeds = {}
    for value in choice.shapes:
        array, (low, high) = _draw(value, choice, seed)
        type = value.type.element if isinstance(value.type, OptionalType) else value.type
        feeds[value.name] = [array, array.copy()] if isinstance(type, SequenceType) else array
        note(f"Generated {value.name!r}: {type_of(array)} from {_spell(low, high)}, seed {seed}.")
    return feeds


def _sketch(choice: Choice, seed: int) -> dict[Value, Array | Type | None]:
    """The type of each tensor, or its data where that may matter."""
    types = {v: TensorType(v.tensor.dtype, shape) for v, shape in choice.shapes.items() if v.dtype is not None}
    return {value: _draw(value, choice, seed)[0] if may_steer(type) else type for value, type in types.items()}


def _draw(value: Value, choice: Choice, seed: int) -> tuple[Array, Range]:
    shape, dtype = choice.shapes[value], _tensor_type(value).dtype
    length = max((other[1] for other in choice.shapes.values() if len(other) > 1), default=LENGTH)
    has_numbers = value.dtype is not None and dtype != STRING
    low, high = choice.ranges.get(value) or (suitable_range(value, length) if has_numbers else (0, 9))
    random = np.random.default_rng([seed, zlib.crc32(value.name.encode())])
    if value not in choice.ranges and (low, high) == (0, 1) and is_mask(value):
        return _mask(random, shape, dtype), (low, high)
    return _uniform(random, shape, dtype, low, high, value.name), (low, high)


def _tensor_type(value: Value) -> TensorType:
    type = value.type
    while isinstance(type, OptionalType | SequenceType):
        type = type.element
    if not isinstance(type, TensorType):
        raise InputError(f"Cannot make up data for {value.name!r} ({type or 'of no type'}). Give it with --inputs.")
    return type


def _shape(value: Value, known: dict[str, int]) -> list[int]:
    """A named dimension keeps the size that it got first."""
    declared = _tensor_type(value).shape
    shape, rank = [], len(declared or ())
    for axis, dim in enumerate((LENGTH,) if declared is None else declared):
        if (axis == 0 and rank > 1) or _BATCH.search(str(dim)):
            guess = 1
        elif rank == 4 and not re.search("seq|len", str(dim)):
            guess = 3 if axis == 1 and declared and declared[-1] not in (1, 3) else IMAGE_SIDE
        else:
            guess = LENGTH
        named = isinstance(dim, str) and dim not in ("?", "None")
        shape.append(dim if isinstance(dim, int) else known.setdefault(str(dim), guess) if named else guess)
    return shape


def _mask(random: np.random.Generator, shape: Sequence[int], dtype: DType) -> Array:
    """Ones, then zeros, as padding leaves them."""
    if not shape:
        return np.ones((), dtype)
    check_size(shape, 8)
    kept = random.integers((shape[-1] + 1) // 2, shape[-1], (*shape[:-1], 1), endpoint=True)
    return np.asarray(np.arange(shape[-1]) < kept, dtype)


def _uniform(
    random: np.random.Generator, shape: Sequence[int], dtype: DType, low: float, high: float, name: str
) -> Array:
    check_size(shape, 8)
    with np.errstate(all="ignore"):
        if dtype in INTEGERS | NARROW_INTEGERS | {BOOL, STRING}:
            first, last = math.ceil(as_written(low)), math.floor(as_written(high))
            if first <= last and _holds(INT64 if dtype == STRING else dtype, first, last):
                numbers = random.integers(first, last, shape, np.uint64 if last >= 2**63 else np.int64, endpoint=True)
                return np.asarray(numbers).astype(str if dtype == STRING else dtype).astype(dtype)
        elif not out_of_range(np.array([low, high], FLOAT64), dtype).any() and (
            low != high or not isinstance(low, int) or _holds(dtype, low)
        ):
            return np.asarray(random.uniform(low, high, shape)).astype(dtype)
    raise InputError(f"The input {name!r} is {dtype_name(dtype)}, which cannot hold the range {_spell(low, high)}.")


def _holds(dtype: DType, *integers: int) -> bool:
    return all(np.array(n, None if -(2**63) <= n < 2**64 else FLOAT64).astype(dtype).item() == n for n in integers)


def _spell(low: float, high: float) -> str:
    return " to ".join(str(as_written(end)).removesuffix(".0") for end in (low, high))
