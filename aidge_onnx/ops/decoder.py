"""The attention that onnxruntime-genai's builder writes into language models, and the rotation that goes with it."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from aidge_onnx.core.accuracy import GENERAL, QUANTIZED, Accuracy
from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.dtypes import FLOAT32, INT8, INT64, UINT8, DType
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import operator
from aidge_onnx.core.types import Dim, TensorType, Type
from aidge_onnx.ops.attention import Attention, RotaryEmbedding
from aidge_onnx.ops.caches import Progress, as_codes, evicted, from_codes, rows_at
from aidge_onnx.ops.cast import Cast
from aidge_onnx.ops.composite import (
    MICROSOFT,
    ON_ONNXRUNTIME,
    Composite,
    expect_dims,
    like,
    merge_heads,
    positions,
    rank,
    size,
    swap_heads,
)
from aidge_onnx.ops.elementwise import Add, And, Div, Equal, Greater, Less, Max, Min, Mul, Sub, Where
from aidge_onnx.ops.generator import Range
from aidge_onnx.ops.indexing import Gather
from aidge_onnx.ops.movement import Concat, Expand, Pad, Reshape, Shape, Slice, Unsqueeze

_ZERO, _ONE = np.array(0), np.array(1)


@operator(onnx="")
class Within(Composite):
    """x, which must lie from `low` to `high`. Only kernels check that, since no standard operator can."""

    exact = True
    demand: str
    """What the error says."""

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        return [inputs[0].type if inputs[0] else None]

    def define(self, g: Graph, x: Value, low: Value, high: Value) -> Value:
        return g.add(Identity(), x)


def expect_tokens(query: Value) -> None:
    if 0 in (query.shape or ())[:2]:
        raise ValueError("its query is empty. Give it at least one token")


def _rotated_features(cos: Value) -> int:
    if not cos.shape or len(cos.shape) != 2 or not isinstance(cos.shape[1], int):
        raise ValueError("cos_cache must be a matrix of a known width")
    return 2 * cos.shape[1]


@operator(onnx="RotaryEmbedding", domain=MICROSOFT)
class MicrosoftRotaryEmbedding(Composite):
    """RotaryEmbedding with the positions second. One position alone is that of the first step."""

    interleaved: bool = False
    rotary_embedding_dim: int = 0
    num_heads: int = 0
    is_packed_batching: bool = False
    scale: float = 1.0

    def validate(self) -> None:
        if self.scale != 1:  # onnxruntime ignores it
            raise ValueError("scale is not supported. Fold it into cos_cache and sin_cache")
        if self.rotary_embedding_dim > 0 and self.num_heads <= 0:
            raise ValueError("rotary_embedding_dim needs num_heads")

    def define(self, g: Graph, x: Value, ids: Value, cos: Value, sin: Value) -> Value:
        if rank(ids) < 2:
            ids = g.add(Add(), g.add(Reshape(), ids, [1, 1]), positions(g, x, rank(x) - 2))
            ids = g.add(Expand(), ids, g.add(Concat(axis=0), g.add(Shape(end=1), x), [1]))
        op = RotaryEmbedding(self.interleaved, self.rotary_embedding_dim)
        if rank(x) == 4:
            return g.add(op, x, cos, sin, ids)
        known = self.num_heads or _rotated_features(cos)
        other = g.add(Div(), g.add(Shape(start=2), x), [known])
        shape = g.add(Concat(axis=0), [0, 0], *([[known], other] if self.num_heads else [other, [known]]))
        y = g.add(op, swap_heads(g, g.add(Reshape(), x, shape)), cos, sin, ids)
        return g.add(Reshape(), swap_heads(g, y), g.add(Shape(), x))


@operator(domain=MICROSOFT)
class MRotaryEmbedding(Composite):
    """RotaryEmbedding with three positions for a token: time, height and width. Each angle follows one of them."""

    mrope_section: Ints
    """How many angles follow each."""
    mrope_layout: Literal[0, 1] = 0
    """The three have a run of angles each (0), or take turns (1)."""
    interleaved: bool = False
    rotary_embedding_dim: int = 0
    num_heads: int = 0
    is_packed_batching: bool = False
    scale: float = 1.0

    def validate(self) -> None:
        if len(self.mrope_section) != 3 or min(self.mrope_section) < 0:
            raise ValueError("mrope_section must be three counts")

    def define(self, g: Graph, x: Value, ids: Value, cos: Value, sin: Value) -> Value:
        time, height, width = self.mrope_section
        if 2 * (time + height + width) != _rotated_features(cos):
            raise ValueError("mrope_section must add up to the width of cos_cache")
        expect_dims("position_ids", ids, x.shape and (3, x.shape[0], x.shape[-2]))
        expect_dims("sin_cache", sin, cos.shape)
        angle = np.arange(time + height + width)
        if self.mrope_layout:
            by_height, by_width = (angle % 3 == 1) & (angle < 3 * height), (angle % 3 == 2) & (angle < 3 * width)
        else:
            by_height, by_width = angle >= time, angle >= time + height
        ids = g.add(Within("a position"), ids, _ZERO, g.add(Sub(), size(g, cos, 0), _ONE))

        def chosen(table: Value) -> Value:
            t, h, w = (g.add(Gather(), table, g.add(Gather(), ids, np.array(stream))) for stream in range(3))
            return g.add(Mul(), g.add(Where(), by_width, w, g.add(Where(), by_height, h, t)), like(table, self.scale))

        op = RotaryEmbedding(self.interleaved, self.rotary_embedding_dim, self.num_heads if rank(x) == 3 else None)
        return g.add(op, x, chosen(cos), chosen(sin))


@operator(domain=MICROSOFT)
class GroupQueryAttention(Composite):
    """Attention in which several heads share keys and values, on a cache that grows or has a fixed capacity.

    The present holds the rows of the past that are in use, the new ones, and then zeros. It is as long as the past or
    as total_sequence_length, whichever is more.
    """

    rounded_outputs = (0, 1, 2, 3)
    num_heads: int
    kv_num_heads: int
    scale: float = 0.0
    """1 / sqrt(head size) if 0."""
    softcap: float = 0.0
    causal: Literal[0, 1] = 1
    local_window_size: int = -1
    """How many keys a query sees, its own among them, or -1 for all."""
    do_rotary: Literal[0, 1] = 0
    rotary_interleaved: Literal[0, 1] = 0
    smooth_softmax: int = -1
    """If 1, the softmax has one more score of 0, as with a head_sink of zeros."""
    qk_output: Literal[0, 1, 2] = 0
    """The fourth output holds the scores (1) or their softmax (2), and 0 for keys that are not seen."""
    sliding_window_cache: Literal[0, 1] = 0
    """The present is as long as the past, and holds the latest positions."""
    k_quant_type: Literal["NONE", "PER_TENSOR", "PER_CHANNEL"] = "NONE"
    v_quant_type: Literal["NONE", "PER_TENSOR", "PER_CHANNEL"] = "NONE"
    kv_cache_bit_width: Literal[0, 4, 8] = 0
    qk_norm_epsilon: float = 1e-6
    q_norm_epsilon: float | None = None
    k_norm_epsilon: float | None = None

    def validate(self) -> None:
        if min(self.num_heads, self.kv_num_heads) < 1 or self.num_heads % self.kv_num_heads:
            raise ValueError("num_heads must be a multiple of kv_num_heads, and both positive")
        if self.local_window_size != -1 and (self.local_window_size < 1 or not self.causal):
            raise ValueError("local_window_size must be -1, or positive where causal is 1")
        if self.sliding_window_cache and self.local_window_size < 0:
            raise ValueError("sliding_window_cache needs a local_window_size")
        if len({self.k_quant_type == "NONE", self.v_quant_type == "NONE", not self.kv_cache_bit_width}) > 1:
            raise ValueError("k_quant_type, v_quant_type and kv_cache_bit_width go together")

    @property
    def accuracy(self) -> Accuracy:
        return QUANTIZED if self.kv_cache_bit_width else GENERAL

    def heads_in_query(self, *, packed: bool) -> int:
        return self.num_heads + 2 * self.kv_num_heads * packed

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type] | None:
        q, k, v, past_k, past_v, last, total, cos, sin = (*inputs, *[None] * 9)[:9]
        if not (q and last and total) or (k is None) != (v is None) or (past_k is None) != (past_v is None):
            raise ValueError("it needs query, seqlens_k and total_sequence_length, and a value for each key")
        if self.do_rotary and not (cos and sin):
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        if q.dtype is None:
            return None
        batch, steps, width = q.shape or (None,) * 3
        expect_tokens(q)
        shares = self.heads_in_query(packed=k is None)
        if isinstance(width, int) and width % shares:
            raise ValueError(f"{width} features cannot be shared among {shares} heads")
        features = width // shares if isinstance(width, int) else None
        for new in k, v:
            _expect_type("key and value", new, q.dtype, (batch, None, features and features * self.kv_num_heads))
        code = {0: q.dtype, 4: UINT8, 8: INT8}[self.kv_cache_bit_width]
        row = features and features // (2 if self.kv_cache_bit_width == 4 else 1)
        for past in past_k, past_v:
            _expect_type("past", past, code, (batch, self.kv_num_heads, None, row))
        keys = None if total.fixed is None else int(total.fixed.item())
        capacity = (past_k.shape or (None,) * 4)[2] if past_k else 0
        if not self.sliding_window_cache:
            capacity = max(keys, capacity) if keys is not None and isinstance(capacity, int) else None
        elif isinstance(capacity, int) and capacity < self.local_window_size:
            raise ValueError("with sliding_window_cache, the past must be at least as long as local_window_size")
        cache = TensorType(code, (batch, self.kv_num_heads, capacity, row))
        y = TensorType(q.dtype, (batch, steps, features and features * self.num_heads))
        return [y, cache, cache, TensorType(q.dtype, (batch, self.num_heads, steps, keys))]

    def define(
        self,
        g: Graph,
        q: Value,
        k: Value | None,
        v: Value | None,
        past_k: Value | None,
        past_v: Value | None,
        last: Value,
        total: Value,
        cos: Value | None = None,
        sin: Value | None = None,
        position_ids: Value | None = None,
        bias: Value | None = None,
        sinks: Value | None = None,
        k_scale: Value | None = None,
        v_scale: Value | None = None,
        q_norm: Value | None = None,
        k_norm: Value | None = None,
        counts: Value | None = None,
    ) -> tuple[Value, ...]:
        if q_norm or k_norm:
            raise ValueError("q_norm_weight and k_norm_weight are not supported. Normalise in nodes of their own")
        if self.kv_cache_bit_width and not (k_scale and v_scale and past_k):
            raise ValueError("a quantized cache needs a past, k_scale and v_scale")
        if self.kv_cache_bit_width and q.dtype != FLOAT32:
            raise ValueError(f"a quantized cache is supported only beside float32. Convert to it, or {ON_ONNXRUNTIME}")
        zero = like(q, 0)
        q, k, v = self._heads(g, q, k, v)
        progress = self._progress(g, q, k, past_k, last, total, counts)
        queries = g.add(Add(), progress.first, positions(g, q, 2))
        is_query = g.add(Less(), positions(g, q, 2), progress.added) if counts else None
        if self.do_rotary and cos and sin:
            ids = _given_positions(g, position_ids, queries, progress) if position_ids else queries
            ids = g.add(Where(), is_query, ids, _ZERO) if is_query else ids
            op = RotaryEmbedding(bool(self.rotary_interleaved), _rotated_features(cos))
            q, k = g.add(op, q, cos, sin, ids), g.add(op, k, cos, sin, _start(g, ids, 1, size(g, k, 2)))
        k, present_k = self._cached(g, past_k, k, k_scale, self.k_quant_type, progress)
        v, present_v = self._cached(g, past_v, v, v_scale, self.v_quant_type, progress)
        visible = self._visible(g, queries, progress)
        mask = visible = g.add(And(), visible, g.add(Unsqueeze(), is_query, [1, 3])) if is_query else visible
        has_sinks = bool(sinks) or self.smooth_softmax == 1
        if bias or has_sinks:
            mask = g.add(Where(), visible, _start(g, bias, 3, progress.total) if bias else zero, zero - np.inf)
        if has_sinks:  # one more key and value of zeros, whose score is all bias
            k, v = (g.add(Pad(), x, [0, 0, 0, 0, 0, 0, 1, 0]) for x in (k, v))
            sunk = g.add(Reshape(), sinks, [self.num_heads, 1, 1]) if sinks else zero
            is_key = g.add(Less(), positions(g, k, 2), progress.total)
            mask = g.add(Where(), is_key, g.add(Pad(), mask, [0, 0, 0, 0, 0, 0, 0, 1]), sunk)
        mode: Literal[0, 2, 3] = 0 if not self.qk_output else 2 if self.qk_output == 1 else 3
        attention = Attention(scale=self.scale or None, softcap=max(self.softcap, 0), qk_matmul_output_mode=mode)
        if not self.qk_output:
            return merge_heads(g, g.add(attention, q, k, v, mask)), present_k, present_v
        y, scores = g.add_node(attention, [q, k, v, mask], ["attended", None, None, "scores"]).results
        scores = g.add(Where(), visible, _start(g, scores, 3, progress.total), zero)
        return merge_heads(g, y), present_k, present_v, scores

    def _heads(self, g: Graph, q: Value, k: Value | None, v: Value | None) -> list[Value]:
        """Queries, keys and values by head. Without keys and values, all three lie side by side in `q`."""
        heads, groups = self.num_heads, self.kv_num_heads
        if k is None or v is None:
            whole = g.add(Reshape(), q, [0, 0, heads + 2 * groups, -1])
            bounds = 0, heads, heads + groups, heads + 2 * groups
            return [swap_heads(g, g.add(Slice(), whole, [bounds[i]], [bounds[i + 1]], [2])) for i in range(3)]
        features = g.add(Div(), g.add(Shape(start=2), q), [heads])
        shapes = (g.add(Concat(axis=0), [0, 0, count], features) for count in (heads, groups, groups))
        return [swap_heads(g, g.add(Reshape(), x, shape)) for x, shape in zip((q, k, v), shapes, strict=True)]

    def _progress(
        self, g: Graph, q: Value, k: Value, past: Value | None, last: Value, total: Value, counts: Value | None
    ) -> Progress:
        """With `counts`, only so many queries and keys of each sequence are real, and no call is a prompt."""

        def column(x: Value) -> Value:
            return g.add(Reshape(), g.add(Cast(INT64), x), g.add(Concat(axis=0), g.add(Shape(end=1), q), [1]))

        steps, added, held = size(g, q, 2), size(g, k, 2), size(g, past, 2) if past else _ZERO
        total = g.add(Reshape(), g.add(Cast(INT64), total), np.zeros(0, INT64))
        is_prompt = g.literal(np.False_) if counts else g.add(Equal(), steps, total)
        if counts:
            steps = added = g.add(Within("query_seqlens"), column(counts), _ZERO, added)
        most = total if self.sliding_window_cache else g.add(Min(), total, g.add(Add(), held, added))
        demand = "seqlens_k + 1, which counts the tokens of the past that are in use and the new ones,"
        lengths = g.add(Add(), column(last), _ONE)
        lengths = g.add(Within(demand), lengths, g.add(Where(), is_prompt, _ONE, steps), most)
        first = g.add(Where(), is_prompt, _ZERO, g.add(Sub(), lengths, steps))
        kept = g.add(Where(), g.add(Equal(), added, _ZERO), lengths, first)  # a layer may share another's cache
        if self.sliding_window_cache:
            added = g.add(Min(), added, lengths)
        return Progress(total, is_prompt, lengths, first, kept, added)

    def _cached(
        self, g: Graph, past: Value | None, new: Value, scale: Value | None, kind: str, progress: Progress
    ) -> tuple[Value, Value]:
        """The keys or values of all positions, and the present."""
        if past is None:
            return new, new
        if (bits := self.kv_cache_bit_width) and scale:
            scale = g.add(Reshape(), scale, [self.kv_num_heads, 1, -1] if kind == "PER_CHANNEL" else [1])
            new = as_codes(g, new, scale, bits)
        if self.sliding_window_cache:
            before, after = (evicted(g, x, past, self.local_window_size) for x in (progress.kept, progress.lengths))
            present = rows_at(g, g.add(Add(), after, positions(g, past, 2)), past, new, progress, before)
            every = rows_at(g, g.add(Range(), _ZERO, progress.total, _ONE), past, new, progress, before)
        else:
            rows = g.add(Range(), _ZERO, g.add(Max(), size(g, past, 2), progress.total), _ONE)
            present = rows_at(g, rows, past, new, progress, None)
            every = _start(g, present, 2, progress.total)
        return from_codes(g, every, scale, bits) if bits and scale else every, present

    def _visible(self, g: Graph, queries: Value, progress: Progress) -> Value:
        """[batch, 1, query, key], given the positions of the queries."""
        keys = g.add(Range(), _ZERO, progress.total, _ONE)
        ends = g.add(Expand(), progress.lengths, g.add(Shape(), queries))
        ends = g.add(Unsqueeze(), g.add(Min(), g.add(Add(), queries, _ONE), ends) if self.causal else ends, [1, 3])
        visible = g.add(Less(), keys, ends)
        if self.local_window_size < 0:
            return visible
        return g.add(And(), visible, g.add(Greater(), keys, g.add(Sub(), ends, np.array(self.local_window_size + 1))))


def _expect_type(name: str, x: Value | None, dtype: DType, shape: Sequence[Dim]) -> None:
    if x is None or x.shape is None:
        return
    differs = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(x.shape, shape, strict=False))
    if x.dtype != dtype or len(x.shape) != len(shape) or differs:
        raise ValueError(f"its {name} must be {TensorType(dtype, tuple(shape))}")


def _start(g: Graph, x: Value, axis: int, count: Value) -> Value:
    return g.add(Slice(), x, [0], g.add(Reshape(), count, [1]), [axis])


def _given_positions(g: Graph, ids: Value, queries: Value, progress: Progress) -> Value:
    """Those of a prompt count up from the very first."""
    counted = g.add(Add(), queries, g.add(Gather(), g.add(Reshape(), ids, [-1]), _ZERO))
    return g.add(Where(), progress.is_prompt, counted, g.add(Reshape(), ids, g.add(Shape(), queries)))
