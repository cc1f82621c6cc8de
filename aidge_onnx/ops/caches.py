"""The cache of keys and values of GroupQueryAttention: which position each row holds, and how it is quantized."""

from typing import NamedTuple

import numpy as np

from aidge_onnx.core.dtypes import INT8, UINT8
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.ops.block_quantized import unpacked
from aidge_onnx.ops.cast import Cast
from aidge_onnx.ops.composite import END, size, swap_heads
from aidge_onnx.ops.elementwise import Add, Clip, Div, Less, Max, Mul, Round, Sub, Where
from aidge_onnx.ops.indexing import GatherND
from aidge_onnx.ops.movement import Concat, Pad, Slice, Unsqueeze

_ZERO, _ONE = np.array(0), np.array(1)


class Progress(NamedTuple):
    """Where a call stands in the sequences of its batch. Each is int64, and one number or [batch, 1]."""

    total: Value
    """The longest length, which is the number of keys."""
    is_prompt: Value
    """The queries are all there is, so a past only lends its capacity. Sequences are then padded at their end."""
    lengths: Value
    """With the new keys."""
    first: Value
    """The position of the first query."""
    kept: Value
    """How many positions came before the new keys."""
    added: Value
    """How many of the new keys go into the cache."""


def evicted(g: Graph, lengths: Value, past: Value, window: int) -> Value:
    """How many positions a cache that slides has dropped. When it is full, it keeps only what the window needs."""
    capacity = size(g, past, 2)
    stride = g.add(Sub(), capacity, np.array(window - 1))
    beyond = g.add(Max(), g.add(Sub(), lengths, capacity), _ZERO)
    return g.add(Mul(), g.add(Div(), g.add(Add(), beyond, g.add(Sub(), stride, _ONE)), stride), stride)


def rows_at(g: Graph, positions: Value, past: Value, new: Value, progress: Progress, dropped: Value | None) -> Value:
    """The keys or values at these positions, or zeros beyond the last. The past begins after those `dropped`."""
    held, since = size(g, past, 2), g.add(Sub(), positions, progress.kept)
    pool = g.add(Pad(), g.add(Concat(axis=2), past, new), [0, 0, 0, 0, 0, 0, 1, 0])
    earlier = g.add(Max(), g.add(Sub(), positions, dropped), _ZERO) if dropped else positions
    later = g.add(Add(), g.add(Where(), g.add(Less(), since, progress.added), since, size(g, new, 2)), held)
    sources = g.add(Unsqueeze(), g.add(Where(), g.add(Less(), since, _ZERO), earlier, later), [2])
    return swap_heads(g, g.add(GatherND(batch_dims=1), swap_heads(g, pool), sources))


def as_codes(g: Graph, x: Value, scale: Value, bits: int) -> Value:
    """In int8, or in pairs of 4 bits whose zero is 8."""
    limit = np.float32(1 << bits - 1)
    codes = g.add(Clip(), g.add(Round(), g.add(Div(), x, scale)), -limit, limit - 1)
    if bits == 8:
        return g.add(Cast(INT8), codes)
    low, high = (g.add(Slice(), g.add(Add(), codes, limit), [start], [END], [3], [2]) for start in (0, 1))
    return g.add(Cast(UINT8), g.add(Add(), low, g.add(Mul(), high, np.float32(16))))


def from_codes(g: Graph, codes: Value, scale: Value, bits: int) -> Value:
    numbers = unpacked(g, codes, bits, 4)
    return g.add(Mul(), numbers if bits == 8 else g.add(Sub(), numbers, np.float32(8)), scale)
