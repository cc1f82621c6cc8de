"""Which numbers an input may hold, as far as the graph shows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import BOOL, INT8, INTEGERS, NARROW_INTEGERS, UINT8
from aidge_onnx.core.node import Node, Value

Range: TypeAlias = tuple[float, float]
"""The least and the greatest."""

_KEEP_NUMBERS = (
    *(ops.Cast, ops.Concat, ops.Expand, ops.Flatten, ops.Gather, ops.Identity, ops.Reshape, ops.Slice, ops.Split),
    *(ops.Squeeze, ops.Tile, ops.Transpose, ops.Unsqueeze),
)
_NEED_POSITIVE = ops.Acosh | ops.Log | ops.Reciprocal | ops.Sqrt
_SIZES: dict[type, int] = {ops.ConstantOfShape: 0, ops.Expand: 1, ops.Loop: 0, ops.Range: 2, ops.Tile: 1, ops.TopK: 1}
"""The position of the input that decides how large the result is."""
_INDEXING = ops.Gather, ops.GatherElements, ops.GatherND, ops.ScatterElements, ops.ScatterND
_TABLES: dict[type, dict[int, int]] = {
    **{op: {1: 0} for op in (*_INDEXING, ops.GatherBlockQuantized)},
    **{op: {0: 2, 1: 4, 8: 3} for op in (ops.EmbedLayerNormalization, ops.QEmbedLayerNormalization)},
    ops.RotaryEmbedding: {3: 1},
    **{op: {1: 2} for op in (ops.MicrosoftRotaryEmbedding, ops.MRotaryEmbedding)},
    ops.GroupQueryAttention: {9: 7},
    ops.MultiHeadAttention: {9: 9},
}
"""From the position of each input of indices to that of the table that they point into."""


def suitable_range(value: Value, length: int) -> Range:
    """`length` is that of the sequences that the model is given."""
    dtype, name = value.tensor.dtype, value.name.lower()
    uses = list(_uses(value))
    if tables := [size for node, position in uses if (size := _table_size(node, position))]:
        return 0, min(*tables, np.iinfo(dtype).max + 1 if dtype in INTEGERS else tables[0]) - 1
    if dtype == BOOL or dtype in NARROW_INTEGERS or "mask" in name or any(_is_masking(*use) for use in uses):
        return 0, 1
    if dtype not in INTEGERS:
        return (0.1, 1) if any(isinstance(node.op, _NEED_POSITIVE) for node, _ in uses) else (-1, 1)
    if any(_SIZES.get(type(node.op)) == position for node, position in uses):
        return 1, 3
    if dtype in {INT8, UINT8}:
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    if "len" in name:
        return length, length
    if value.shape == () and (numbers := compared_with(value)):  # a switch, such as a sample rate
        return numbers[0], numbers[0]
    return 1, 9


def compared_with(value: Value) -> list[float]:
    """The numbers for which the graph tests it."""
    numbers = (_number(node, 1 - position) for node, position in _uses(value) if isinstance(node.op, ops.Equal))
    return [number for number in numbers if number is not None]


def is_mask(value: Value) -> bool:
    return "mask" in value.name.lower() or any(_is_masking(*use) for use in _uses(value))


def _uses(value: Value) -> Iterator[tuple[Node, int]]:
    """Where the value's numbers are read, however they were rearranged on the way."""
    reached, seen = [value], {value}
    for current in reached:
        for node, position in current.uses:
            yield node, position
            if isinstance(node.op, _KEEP_NUMBERS) and (position == 0 or isinstance(node.op, ops.Concat)):
                reached += [result for result in node.results if result not in seen]
                seen.update(node.results)


def _table_size(node: Node, position: int) -> int | None:
    op = node.op
    operand = _TABLES.get(type(op), {}).get(position, len(node.inputs))
    if operand >= len(node.inputs) or (table := node.inputs[operand]) is None:
        return None
    shape, axis = table.shape, getattr(op, "axis", getattr(op, "gather_axis", 0))
    axis = 1 if isinstance(op, ops.MultiHeadAttention) else axis  # it names beams
    by_all_axes = isinstance(op, ops.GatherND | ops.ScatterND)
    sizes = (shape or [None]) if by_all_axes or not shape else [shape[axis % len(shape)]]
    rows = min(size if isinstance(size, int) else 1 for size in sizes)
    # The positions of a sequence may count up from the one that is given.
    return (rows + 1) // 2 if isinstance(op, ops.MicrosoftRotaryEmbedding | ops.GroupQueryAttention) else rows


def _is_masking(node: Node, position: int) -> bool:
    """It is read as true or false, or as `1 - mask` times a large number."""
    if isinstance(node.op, ops.Sub) and position == 1 and _number(node, 0) == 1:
        factors = (_number(user, 1 - at) for user, at in node.results[0].uses if isinstance(user.op, ops.Mul))
        return any(factor is not None and abs(factor) >= 1000 for factor in factors)
    return isinstance(node.op, ops.Cast) and node.results[0].dtype == BOOL


def _number(node: Node, position: int) -> float | None:
    value = node.inputs[position] if 0 <= position < len(node.inputs) else None
    constant = value.constant if value else None
    return constant.item() if constant is not None and constant.size == 1 and constant.dtype.kind in "iuf" else None
