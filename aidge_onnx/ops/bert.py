"""The embeddings and attention that onnxruntime's optimiser and quantizer write into BERT and its kin."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from aidge_onnx.core.dtypes import FLOAT32, HALVES, INT32, INT64
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import operator
from aidge_onnx.core.types import Dim
from aidge_onnx.ops.cast import Cast, CastLike
from aidge_onnx.ops.composite import END, MICROSOFT, Composite, merge_heads, positions, rank, size, swap_heads
from aidge_onnx.ops.decoder import Within, expect_tokens
from aidge_onnx.ops.elementwise import (
    Add,
    And,
    Div,
    Equal,
    Greater,
    GreaterOrEqual,
    Less,
    Mul,
    Neg,
    Or,
    Reciprocal,
    Sqrt,
    Sub,
    Where,
)
from aidge_onnx.ops.fused import plus
from aidge_onnx.ops.indexing import Gather, GatherElements
from aidge_onnx.ops.matrix import MatMul
from aidge_onnx.ops.movement import Concat, Expand, Reshape, Shape, Slice, Split, Transpose, Unsqueeze
from aidge_onnx.ops.normalization import LayerNormalization, Softmax
from aidge_onnx.ops.qlinear import MatMulIntegerToFloat
from aidge_onnx.ops.quantize import DequantizeLinear
from aidge_onnx.ops.reduction import ReduceSum


@operator(domain=MICROSOFT)
class EmbedLayerNormalization(Composite):
    """The normalised sum of the word, position and segment embeddings, the length of each mask, and that sum."""

    rounded_outputs = (0, 2)
    epsilon: float = 1e-12
    mask_index_type: int | None = None

    def define(
        self,
        g: Graph,
        ids: Value,
        segment_ids: Value | None,
        words: Value,
        places: Value,
        segments: Value | None,
        gamma: Value,
        beta: Value,
        mask: Value | None = None,
        position_ids: Value | None = None,
    ) -> tuple[Value, ...]:
        position_rows = g.add(Gather(), places, position_ids or positions(g, ids, 1))
        if segment_ids and not segments:
            raise ValueError("segment_ids need a segment_embedding")
        segment = segments and g.add(Gather(), segments, segment_ids or np.array(0))
        total = plus(g, g.add(Gather(), words, ids), position_rows, segment)
        kept = g.add(Equal(), mask, np.int32(1)) if mask else g.add(Less(), ids, ids)
        lengths = g.add(ReduceSum(keepdims=False), g.add(Cast(INT32), kept), [1])
        return g.add(self.recast(LayerNormalization), total, gamma, beta), lengths, total


@operator(domain=MICROSOFT)
class QEmbedLayerNormalization(Composite):
    """EmbedLayerNormalization with five quantized tables. The mask, their scales and their zero points follow them."""

    epsilon: float = 1e-12

    def define(self, g: Graph, ids: Value, segment_ids: Value | None, *rest: Any) -> tuple[Value, ...]:
        triples = zip(rest[:5], rest[6:11], rest[11:], strict=True)
        tables: list[Any] = [triple[0] and g.add(DequantizeLinear(), *triple) for triple in triples]
        return self.recast(EmbedLayerNormalization).define(g, ids, segment_ids, *[*tables, rest[5]])[:2]


@operator(onnx="")
class _Heads(Composite):
    rounded_outputs = (0, 1, 2)
    num_heads: int
    unidirectional: Literal[0, 1] = 0
    scale: float = 0.0
    """1 / sqrt(head size) if 0."""
    mask_filter_value: float = -10000.0

    def attend(
        self, g: Graph, qkv: list[Value], past: list[Value | None], mask: Value | None, bias: Value | None
    ) -> tuple[Value, Value, Value, Value]:
        """The result as [batch, position, feature], all keys and values by head, and the scores before the softmax.

        A key that is masked only scores lower, so a query that may see none still attends to some.
        """
        q, k, v = qkv
        k, v = (g.add(Concat(axis=2), old, new) if old else new for old, new in zip(past, (k, v), strict=True))
        penalty = mask and g.add(Where(), _attended(g, mask, k), np.float32(0), np.float32(self.mask_filter_value))
        if self.unidirectional:
            penalty = g.add(Where(), _not_later(g, q, k, past[0]), penalty or np.float32(0), np.finfo(FLOAT32).min)
        features = g.add(Cast(FLOAT32), size(g, q, 3))
        scale = np.float32(self.scale) if self.scale else g.add(Reciprocal(), g.add(Sqrt(), features))
        scores = g.add(Mul(), g.add(MatMul(), q, g.add(Transpose(perm=(0, 1, 3, 2)), k)), g.add(CastLike(), scale, q))
        terms = list(filter(None, (bias, penalty and g.add(CastLike(), penalty, q))))
        scores = plus(g, scores, plus(g, *terms)) if terms else scores
        y = g.add(MatMul(), g.add(Softmax(), scores), v)
        return merge_heads(g, y), k, v, scores

    def heads(self, g: Graph, x: Value, width: Dim = None) -> Value:
        """An `x` without positions needs its `width`."""
        features = width // self.num_heads if isinstance(width, int) else -1
        return swap_heads(g, g.add(Reshape(), x, [0, 0, self.num_heads, features]))

    def attend_packed(
        self, g: Graph, packed: Value, sizes: Ints | None, past: Value | None, mask: Value | None, bias: Value | None
    ) -> tuple[Value, Value]:
        """Queries, keys and values lie side by side, and the past and present stack keys and values."""
        split = Split(axis=2, split=sizes) if sizes else Split(axis=2, num_outputs=3)
        qkv = [self.heads(g, x) for x in g.add_node(split, [packed], 3).results]
        y, k, v, _ = self.attend(g, qkv, [past and g.add(Gather(), past, np.array(i)) for i in (0, 1)], mask, bias)
        return y, g.add(Concat(axis=0), *(g.add(Unsqueeze(), x, [0]) for x in (k, v)))


def _checked_mask(mask: Value | None, q: Value, *keys: Value | None) -> Value | None:
    """`keys` are the past and new ones, which like `q` have their positions on the last axis but one."""
    if not mask or not all(x.is_static for x in (mask, q, *keys) if x):
        return mask
    batch, queries, total = q.tensor.dims[0], q.tensor.dims[-2], sum(x.tensor.dims[-2] for x in keys if x)
    shapes = [[batch], [2 * batch], [3 * batch + 2], [batch, total], [batch, queries, total]]
    if list(mask.tensor.dims) not in shapes:
        raise ValueError(f"its mask has the shape {list(mask.tensor.dims)}, but must have one of {shapes}")
    return mask


def _self_mask(mask: Value | None, x: Value, past: Value | None) -> Value | None:
    """A mask of one column for several keys treats them all alike, and stands for none."""
    if mask and mask.shape and mask.shape[1:] == (1,) and (past or mask.shape != (x.shape or ())[:2]):
        return None
    return _checked_mask(mask, x, past, x)


def _attended(g: Graph, mask: Value, keys: Value) -> Value:
    """A mask as booleans that broadcast to [batch, head, query, key]."""
    if rank(mask) in (2, 3):
        return g.add(Unsqueeze(), g.add(Greater(), mask, np.int32(0)), [1, 2] if rank(mask) == 2 else [1])
    if rank(mask) != 1:
        raise ValueError("a mask must have rank 1, 2 or 3")
    # It begins with where each sequence ends. Only if it is just twice that long does it go on with where each starts.
    mask, batch, places = g.add(Cast(INT64), mask), g.add(Shape(end=1), keys), positions(g, keys, 2)
    ends, last = g.add(Slice(), mask, [0], batch), g.add(Slice(), mask, g.add(Neg(), batch), [END])
    starts = g.add(Where(), g.add(Equal(), g.add(Shape(), mask), g.add(Add(), batch, batch)), last, np.array(0))
    starts, ends = (g.add(Unsqueeze(), bound, [1, 2, 3]) for bound in (starts, ends))
    return g.add(And(), g.add(GreaterOrEqual(), places, starts), g.add(Less(), places, ends))


def _not_later(g: Graph, q: Value, keys: Value, past: Value | None) -> Value:
    """[query, key]. The first query stands right after the past, and the last sees every key, however many."""
    queries = g.add(Unsqueeze(), positions(g, q, 2), [1])
    is_last = g.add(Equal(), g.add(Add(), queries, np.array(1)), size(g, q, 2))
    query_positions = plus(g, queries, past and size(g, past, 2))
    return g.add(Or(), g.add(GreaterOrEqual(), query_positions, positions(g, keys, 2)), is_last)


@operator(onnx="Attention", domain=MICROSOFT)
class MicrosoftAttention(_Heads):
    """Self-attention, with one projection for the queries, keys and values."""

    qkv_hidden_sizes: Ints | None = None
    do_rotary: Literal[0] = 0
    rotary_embedding_dim: int | None = None
    past_present_share_buffer: Literal[0] = 0

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> None:
        if outputs > 1 and len(set(self.qkv_hidden_sizes or ())) > 1:
            raise ValueError("the output present needs qkv_hidden_sizes that are all equal")

    def define(
        self,
        g: Graph,
        x: Value,
        w: Value,
        bias: Value | None = None,
        mask: Value | None = None,
        past: Value | None = None,
        attention_bias: Value | None = None,
        past_length: Value | None = None,  # only of use with past_present_share_buffer
    ) -> tuple[Value, ...]:
        expect_tokens(x)
        packed = plus(g, g.add(MatMul(), x, w), bias)
        return self.attend_packed(g, packed, self.qkv_hidden_sizes, past, _self_mask(mask, x, past), attention_bias)


@operator(domain=MICROSOFT)
class QAttention(_Heads):
    """Self-attention with a quantized projection."""

    do_rotary: Literal[0] = 0
    past_present_share_buffer: Literal[0] = 0

    def define(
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
        expect_tokens(x)
        packed = MatMulIntegerToFloat().define(g, x, w, x_scale, w_scale, x_zero, w_zero, bias)
        return self.attend_packed(g, packed, None, past, _self_mask(mask, x, past), None)


@operator(domain=MICROSOFT)
class MultiHeadAttention(_Heads):
    """Attention on queries, keys and values that are projected already. Keys and values may be split into heads.

    With past_sequence_length the past is a buffer, of which so many rows are in use. The present is then as long.
    """

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> None:
        if any(inputs[6:8]) and outputs < 3:  # onnxruntime would attend without the past
            raise ValueError("past_key and past_value need the outputs present_key and present_value")
        if outputs > 3 and any(x and x.dtype in HALVES for x in inputs):  # only the file's declaration tells its dtype
            raise ValueError("the output qk is supported only in float32. Leave it out")

    def define(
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
        past_length: Value | None = None,
        indirection: Value | None = None,
    ) -> tuple[Value, ...]:
        if k is None or v is None:
            raise ValueError("packed queries, keys and values are not supported. Give them as three inputs")
        if (past_k is None) != (past_v is None):
            raise ValueError("past_key and past_value go together")
        expect_tokens(q)
        width = g.add(Shape(start=2), q)
        bounds = [g.literal([0]), width, g.add(Add(), width, width), g.literal([END])]
        biases = [bias and g.add(Slice(), bias, *bounds[i : i + 2]) for i in range(3)]
        qkv = [
            x if rank(x) == 4 else self.heads(g, plus(g, x, own), x.shape[-1] if x.shape else None)
            for x, own in zip((q, k, v), biases, strict=True)
        ]
        if not (past_length and past_k and past_v):
            return self.attend(g, qkv, [past_k, past_v], _checked_mask(mask, q, past_k, k), attention_bias)
        rows = (attention_bias.shape or (1,))[0] if attention_bias else 1
        if indirection and isinstance(rows, int) and rows > 1:  # onnxruntime would read the wrong ones
            raise ValueError("with cache_indirection, attention_bias is supported only if the whole batch shares it")
        buffers, new = (past_k, past_v), g.add(Shape(start=2, end=3), qkv[1])
        room = g.add(Sub(), g.add(Shape(start=2, end=3), past_k), new)
        kept = g.add(Within("past_sequence_length"), g.add(Reshape(), g.add(Cast(INT64), past_length), [1]), [0], room)
        past, end = [g.add(Slice(), x, [0], kept, [2]) for x in buffers], g.add(Add(), kept, new)
        seen: list[Value | None] = [_of_beams(g, x, indirection, q) if indirection else x for x in past]
        y, _, _, scores = self.attend(g, qkv, seen, mask, attention_bias)
        rests = (g.add(Slice(), x, end, [END], [2]) for x in buffers)
        return y, *(g.add(Concat(axis=2), *parts) for parts in zip(past, qkv[1:], rests, strict=True)), scores


def _of_beams(g: Graph, past: Value, indirection: Value, q: Value) -> Value:
    """Each position from the beam that `indirection` [batch, beam, position] names. Several queries read their own."""
    rows, beams = g.add(Reshape(), positions(g, past, 0), [-1, 1, 1, 1]), size(g, indirection, 1)
    named = g.add(
        Reshape(), g.add(Cast(INT64), indirection), g.add(Concat(axis=0), g.add(Shape(end=1), past), [1, -1, 1])
    )
    named = g.add(Slice(), named, [0], g.add(Shape(start=2, end=3), past), [2])
    named = g.add(Within("each beam in cache_indirection"), named, np.array(0), g.add(Sub(), beams, np.array(1)))
    sources = g.add(Add(), g.add(Mul(), g.add(Div(), rows, beams), beams), named)
    sources = g.add(Where(), g.add(Equal(), size(g, q, 1), np.array(1)), sources, rows)
    return g.add(GatherElements(), past, g.add(Expand(), sources, g.add(Shape(), past)))
