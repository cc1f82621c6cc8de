"""How tall a band is, and where each thread keeps its own."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from aidge_onnx.backends.cpu.loops.expressions import Load, loads
from aidge_onnx.backends.cpu.loops.nest import Nest, typical
from aidge_onnx.backends.cpu.loops.tasks import Bands
from aidge_onnx.backends.cpu.native.target import LINE_BYTES, Target
from aidge_onnx.backends.cpu.steps import may_overwrite
from aidge_onnx.core.node import Value
from aidge_onnx.core.sizes import alike, is_fixed
from aidge_onnx.core.types import TensorType

_L1_ELEMENTS = 4096
_TALL, _SHORT = 48, 24
"""For products: multiples of the heights of the best tiles. A taller band reads the keys and the values less often."""
_FEWEST_TASKS = 8
_FEWEST_ELEMENTS = 64
_LONG_ROW = 1 << 14


def is_product(nest: Nest) -> bool:
    return nest.reduce is not None and len(nest.reduce.operands) > 1


def chosen_bands(nests: Sequence[Nest], shape: Sequence[int], width: int, target: Target) -> Bands | None:
    """For rows of `width` that the axes of `shape` count. None if the nests are better left apart."""
    *planes, rows = map(typical, shape)
    count, width = math.prod(planes) * rows, typical(width)
    factors = [x for nest in filter(is_product, nests) if nest.reduce for x in loads(nest.reduce.operands)]
    if is_fixed(*shape) and count < _FEWEST_TASKS and width > _LONG_ROW:  # the threads have to share a row
        return None
    if any(not load.strides[len(planes)] for load in factors):
        return Bands(len(shape), _TALL if _TALL * width * 4 <= target.l2_bytes // 4 else _SHORT)
    if factors:
        return Bands(len(shape), 1)
    if rows < count and rows * width < _FEWEST_ELEMENTS:
        return None
    return Bands(len(shape), 1 << max(1, _L1_ELEMENTS // width).bit_length() - 1)


def localised(nests: Sequence[Nest], lengths: Mapping[Value, int], bands: Bands, threads: int) -> list[Nest]:
    """In place of each value whose rows have these `lengths`, the nests use one band for each thread."""
    rows, homes = nests[0].shape[bands.axis], dict[object, Load]()
    height = min(bands.height, rows) if is_fixed(rows) else bands.height
    for position, nest in enumerate(nests):
        later = {x.source for other in nests[position + 1 :] for x in (*other.targets, *other.loads)}
        for value in (x.source for x in nest.targets if x.source in lengths and x.source not in homes):
            assert isinstance(value, Value)
            dying = (x for x in homes if isinstance(x, Value) and x not in later and _takes_over(nest, value, x))
            donor = next(dying, None)
            homes[value] = homes[donor] if donor else _home(value, lengths[value], height, threads)

    def move(load: Load) -> Load:
        if (home := homes.get(load.source)) is None:
            return load
        strides = (0,) * bands.axis + home.strides + load.strides[bands.shared :]
        return replace(load, source=home.source, strides=strides, advance=home.advance)

    return [nest.with_loads(move) for nest in nests]


def _takes_over(nest: Nest, value: Value, other: Value) -> bool:
    """Whether the nest writes all of `value`, and may do so over `other`."""
    sizes = math.prod(nest.shape), other.tensor.size
    is_alike = value.dtype == other.dtype and alike(sizes, (value.tensor.size,) * 2)
    return is_alike and any(x.source is other for x in nest.loads) and may_overwrite(nest, other)


def _home(value: Value, length: int, height: int, threads: int) -> Load:
    """Long rows are an odd number of cache lines apart, so that they do not compete for sets. Threads share no line."""
    dtype = value.tensor.dtype
    line = LINE_BYTES // dtype.itemsize
    if is_fixed(length) and length < 4 * line:
        pitch, share = length, -(-length * height // (2 * line)) * 2 * line
    else:
        pitch = ((length + line - 1) // (2 * line) * 2 + 1) * line
        share = pitch * height
    return Load(dtype, Value(value.graph, "band", TensorType(dtype, (threads, share))), (pitch,), advance=share)
