"""Seeded random inputs."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from aidge_onnx.core.dtypes import BOOL, INTEGERS, NARROW_INTEGERS, STRING, Array, DType, dtype_name
from aidge_onnx.core.errors import InputError
from aidge_onnx.core.limits import check_size
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data, OptionalType, SequenceType, TensorType, type_of
from aidge_onnx.inputs.fitting import Note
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
    """Data for `inputs`. `sizes` are those of named dimensions."""
    known = dict(sizes)
    for value, shape in shapes.items():
        known |= {dim: size for dim, size in zip(value.shape or (), shape, strict=False) if isinstance(dim, str)}
    chosen = {value: shapes[value] if value in shapes else _shape(value, known) for value in inputs}
    length = max((shape[1] for shape in chosen.values() if len(shape) > 1), default=LENGTH)
    feeds = {}
    for value, shape in chosen.items():
        dtype = _tensor_type(value).dtype
        low, high = ranges.get(value) or (suitable_range(value, length) if value.dtype is not None else (0, 9))
        random = np.random.default_rng([seed, zlib.crc32(value.name.encode())])
        mask = value not in ranges and (low, high) == (0, 1) and is_mask(value)
        array = _mask(random, shape, dtype) if mask else _uniform(random, shape, dtype, low, high, value.name)
        type = value.type.element if isinstance(value.type, OptionalType) else value.type
        feeds[value.name] = [array, array.copy()] if isinstance(type, SequenceType) else array
        note(f"Generated {value.name!r}: {type_of(array)} from {low:g} to {high:g}, seed {seed}.")
    return feeds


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
    if dtype == STRING:
        return np.asarray(random.integers(0, 10, shape)).astype(str).astype(STRING)
    with np.errstate(all="ignore"):
        if dtype in INTEGERS | NARROW_INTEGERS | {BOOL}:
            ends = [math.ceil(low), math.floor(high)]
            if ends[0] <= ends[1] and np.array(ends).astype(dtype).tolist() == ends and max(ends) < 2**63:
                return np.asarray(random.integers(ends[0], ends[1], shape, endpoint=True)).astype(dtype)
        elif not np.isinf(np.array([low, high, high / 2 - low / 2]).astype(dtype)).any():
            return np.asarray(random.uniform(low, high, shape)).astype(dtype)
    raise InputError(f"The input {name!r} is {dtype_name(dtype)}, which cannot hold the range {low:g} to {high:g}.")
