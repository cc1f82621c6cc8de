"""The embeddings and attention that onnxruntime's optimiser and quantizer write into BERT and its kin."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from aidge_onnx.core.dtypes import INT32, INT64
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import operator
from aidge_onnx.ops.arithmetic import Add
from aidge_onnx.ops.attention import Attention
from aidge_onnx.ops.cast import Cast, CastLike
from aidge_onnx.ops.composite import MICROSOFT, Composite, rank
from aidge_onnx.ops.fused import plus
from aidge_onnx.ops.generator import Range
from aidge_onnx.ops.indexing import Gather
from aidge_onnx.ops.logic import And, Equal, Greater, GreaterOrEqual, Less, Where
from aidge_onnx.ops.matrix import MatMul
from aidge_onnx.ops.movement import Concat, Split
from aidge_onnx.ops.normalization import LayerNormalization
from aidge_onnx.ops.qmatmul import MatMulIntegerToFloat
from aidge_onnx.ops.quantize import DequantizeLinear
from aidge_onnx.ops.reduction import ReduceSum
from aidge_onnx.ops.shape import Reshape, Shape, Transpose, Unsqueeze
from aidge_onnx.ops.slice import Slice
from aidge_onnx.ops.unary import Neg


def _positions(g: Graph, x: Value, axis: int) -> Value:
    return g.add(Range(), np.array(0), g.add(Gather(), g.add(Shape(), x), np.array(axis)), np.array(1))


@operator(domain=MICROSOFT)
class EmbedLayerNormalization(Composite):
    """The normalised sum of the word, position and segment embeddings, the length of each mask, and that sum."""

    epsilon: float = 1e-12
    mask_index_type: int | None = None

    def expand(
        self,
        g: Graph,
        ids: Value,
        segment_ids: Value | None,
        words: Value,
        positions: Value,
        segments: Value | None,
        gamma: Value,
        beta: Value,
        mask: Value | None = None,
        position_ids: Value | None = None,
    ) -> tuple[Value, ...]:
        places = g.add(Gather(), positions, position_ids or _positions(g, ids, 1))
        total = plus(g, g.add(Gather(), words, ids), places, segment_ids and g.add(Gather(), segments, segment_ids))
        kept = g.add(Equal(), mask, np.int32(1)) if mask else g.add(Less(), ids, ids)
        lengths = g.add(ReduceSum(keepdims=False), g.add(Cast(INT32), kept), [1])
        return g.add(self.recast(LayerNormalization), total, gamma, beta), lengths, total


@operator(domain=MICROSOFT)
class QEmbedLayerNormalization(Composite):
    """EmbedLayerNormalization with five quantized tables. The mask, their scales and their zero points follow them."""

    epsilon: float = 1e-12

    def expand(self, g: Graph, ids: Value, segment_ids: Value | None, *rest: Any) -> tuple[Value, ...]:
        triples = zip(rest[:5], rest[6:11], rest[11:], strict=True)
        tables: list[Any] = [triple[0] and g.add(DequantizeLinear(), *triple) for triple in triples]
        return self.recast(EmbedLayerNormalization).expand(g, ids, segment_ids, *[*tables, rest[5]])[:2]


@dataclass(frozen=True, eq=False, repr=False)
class _Heads(Composite):
    num_heads: int
    unidirectional: bool = False
    scale: float = 0.0
    """1 / sqrt(head size) if 0."""
    mask_filter_value: float = -10000.0

    def attend(
        self, g: Graph, qkv: list[Value], past: list[Value | None], mask: Value | None, bias: Value | None
    ) -> tuple[Value, Value, Value]:
        """The result as [batch, position, feature], and all keys and values as [batch, head, position, feature]."""
        q, k, v = qkv
        k, v = (g.add(Concat(axis=2), old, new) if old else new for old, new in zip(past, (k, v), strict=True))
        penalties = [bias, mask and self._penalty(g, _attended(g, mask, k), q)]
        if self.unidirectional:
            keys = _positions(g, k, 2)
            queries = g.add(Slice(), keys, g.add(Neg(), g.add(Shape(start=2, end=3), q)), [2**62])
            allowed = g.add(GreaterOrEqual(), g.add(Unsqueeze(), queries, [1]), keys)
            penalties.append(g.add(CastLike(), g.add(Where(), allowed, np.float32(0), np.float32(-np.inf)), q))
        terms = list(filter(None, penalties))
        y = g.add(Attention(scale=self.scale or None), q, k, v, plus(g, *terms) if terms else None)
        return g.add(Reshape(), g.add(Transpose(perm=(0, 2, 1, 3)), y), [0, 0, -1]), k, v

    def _penalty(self, g: Graph, attended: Value, like: Value) -> Value:
        return g.add(CastLike(), g.add(Where(), attended, np.float32(0), np.float32(self.mask_filter_value)), like)

    def heads(self, g: Graph, x: Value) -> Value:
        return g.add(Transpose(perm=(0, 2, 1, 3)), g.add(Reshape(), x, [0, 0, self.num_heads, -1]))

    def attend_packed(
        self, g: Graph, packed: Value, sizes: Ints | None, past: Value | None, mask: Value | None, bias: Value | None
    ) -> tuple[Value, Value]:
        """Queries, keys and values lie side by side, and the past and present stack keys and values."""
        split = Split(axis=2, split=sizes) if sizes else Split(axis=2, num_outputs=3)
        qkv = [self.heads(g, x) for x in g.add_node(split, [packed], 3).results]
        y, *present = self.attend(g, qkv, [past and g.add(Gather(), past, np.array(i)) for i in (0, 1)], mask, bias)
        return y, g.add(Concat(axis=0), *(g.add(Unsqueeze(), x, [0]) for x in present))


def _attended(g: Graph, mask: Value, keys: Value) -> Value:
    """A mask as booleans that broadcast to [batch, head, query, key]."""
    if rank(mask) in (2, 3):
        return g.add(Unsqueeze(), g.add(Greater(), mask, np.int32(0)), [1, 2] if rank(mask) == 2 else [1])
    if rank(mask) != 1:
        raise ValueError("a mask must have rank 1, 2 or 3")
    # Where each sequence ends, and then perhaps where each starts.
    shape = g.add(Concat(axis=0), [-1], g.add(Shape(end=1), keys), [1, 1, 1])
    bounds, positions = g.add(Reshape(), g.add(Cast(INT64), mask), shape), _positions(g, keys, 2)
    ends, starts = g.add(Gather(), bounds, np.array(0)), g.add(Slice(starts=[1], ends=[2]), bounds)
    started = g.add(GreaterOrEqual(), positions, g.add(ReduceSum(keepdims=False), starts, [0]))
    return g.add(And(), started, g.add(Less(), positions, ends))


@operator(onnx="Attention", domain=MICROSOFT)
class MicrosoftAttention(_Heads):
    """Self-attention, with one projection for the queries, keys and values."""

    qkv_hidden_sizes: Ints | None = None
    do_rotary: Literal[0] = 0
    rotary_embedding_dim: int | None = None
    past_present_share_buffer: Literal[0] = 0

    def expand(
        self,
        g: Graph,
        x: Value,
        w: Value,
        bias: Value | None = None,
        mask: Value | None = None,
        past: Value | None = None,
        attention_bias: Value | None = None,
    ) -> tuple[Value, ...]:
        packed = plus(g, g.add(MatMul(), x, w), bias)
        return self.attend_packed(g, packed, self.qkv_hidden_sizes, past, mask, attention_bias)


@operator(domain=MICROSOFT)
class QAttention(_Heads):
    """Self-attention with a quantized projection."""

    do_rotary: Literal[0] = 0
    past_present_share_buffer: Literal[0] = 0

    def expand(
        self,
        g: Graph,
        x: Value,
        w: Value,
        bias: Value,
        x_scale: Value,
        w_scale: Value,
        mask: Value | None = None,
        x_zero: Value | None = None,
        w_zero: Value | None = None,
        past: Value | None = None,
    ) -> tuple[Value, ...]:
        packed = MatMulIntegerToFloat().expand(g, x, w, x_scale, w_scale, x_zero, w_zero, bias)
        return self.attend_packed(g, packed, None, past, mask, None)


@operator(domain=MICROSOFT)
class MultiHeadAttention(_Heads):
    """Attention on queries, keys and values that are projected already. Keys and values may be split into heads."""

    def expand(
        self,
        g: Graph,
        q: Value,
        k: Value | None = None,
        v: Value | None = None,
        bias: Value | None = None,
        mask: Value | None = None,
        attention_bias: Value | None = None,
        past_k: Value | None = None,
        past_v: Value | None = None,
    ) -> tuple[Value, ...]:
        if k is None or v is None:
            raise ValueError("packed queries, keys and values are not supported")
        width = g.add(Shape(start=2), q)
        bounds = [g.literal([0]), width, g.add(Add(), width, width), g.literal([2**62])]
        qkv = [
            x if rank(x) == 4 else self.heads(g, plus(g, x, bias and g.add(Slice(), bias, *bounds[i : i + 2])))
            for i, x in enumerate((q, k, v))
        ]
        return self.attend(g, qkv, [past_k, past_v], mask, attention_bias)
