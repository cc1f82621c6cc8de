"""The attention that onnxruntime-genai's builder writes into language models, and the rotation that goes with it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.dtypes import INT64
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import operator
from aidge_onnx.core.types import Dim, TensorType, Type
from aidge_onnx.ops.attention import Attention, RotaryEmbedding
from aidge_onnx.ops.cast import Cast
from aidge_onnx.ops.composite import MICROSOFT, ON_ONNXRUNTIME, Composite, like, positions, rank, size
from aidge_onnx.ops.elementwise import Add, And, Div, Equal, Greater, Less, Max, Min, Sub, Where
from aidge_onnx.ops.generator import Range
from aidge_onnx.ops.indexing import Gather, GatherND
from aidge_onnx.ops.movement import Concat, Expand, Pad, Reshape, Shape, Slice, Transpose, Unsqueeze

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
        y = g.add(op, _swapped(g, g.add(Reshape(), x, shape)), cos, sin, ids)
        return g.add(Reshape(), _swapped(g, y), g.add(Shape(), x))


def _swapped(g: Graph, x: Value) -> Value:
    """From [batch, position, head, feature] to [batch, head, position, feature], or back."""
    return g.add(Transpose(perm=(0, 2, 1, 3)), x)


def _merged(g: Graph, x: Value) -> Value:
    return g.add(Reshape(), _swapped(g, x), [0, 0, -1])


class _Step(NamedTuple):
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
    """How many rows of the past are in use."""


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
    sliding_window_cache: Literal[0] = 0
    k_quant_type: Literal["NONE"] = "NONE"
    v_quant_type: Literal["NONE"] = "NONE"
    kv_cache_bit_width: Literal[0] = 0
    qk_norm_epsilon: float = 1e-6

    def validate(self) -> None:
        if min(self.num_heads, self.kv_num_heads) < 1 or self.num_heads % self.kv_num_heads:
            raise ValueError("num_heads must be a multiple of kv_num_heads, and both positive")
        if self.local_window_size != -1 and (self.local_window_size < 1 or not self.causal):
            raise ValueError("local_window_size must be -1, or positive where causal is 1")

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
        shares = self.heads_in_query(packed=k is None)
        if isinstance(width, int) and width % shares:
            raise ValueError(f"{width} features cannot be shared among {shares} heads")
        features = width // shares if isinstance(width, int) else None
        for past in past_k, past_v:
            _expect_shape("past", past, (batch, self.kv_num_heads, None, features))
        keys = None if total.fixed is None else int(total.fixed.item())
        held = (past_k.shape or (None,) * 4)[2] if past_k else 0
        capacity = max(keys, held) if keys is not None and isinstance(held, int) else None
        cache = batch, self.kv_num_heads, capacity, features
        y = batch, steps, features and features * self.num_heads
        return [TensorType(q.dtype, shape) for shape in (y, cache, cache, (batch, self.num_heads, steps, keys))]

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
        *others: Value | None,
    ) -> tuple[Value, ...]:
        for name, given in zip(("k_scale", "v_scale", *_NORMS, "query_seqlens"), others, strict=False):
            if given:
                way_out = "Normalise in nodes of their own" if name in _NORMS else f"You can {ON_ONNXRUNTIME}"
                raise ValueError(f"the input {name} is not supported. {way_out}")
        zero = like(q, 0)
        q, k, v = self._heads(g, q, k, v)
        step = _step(g, q, k, past_k, last, total)
        queries = g.add(Add(), step.first, positions(g, q, 2))
        if self.do_rotary and cos and sin:
            ids = _given_positions(g, position_ids, queries, step) if position_ids else queries
            op = RotaryEmbedding(bool(self.rotary_interleaved), _rotated_features(cos))
            q, k = g.add(op, q, cos, sin, ids), g.add(op, k, cos, sin, _start(g, ids, 1, size(g, k, 2)))
        present = [_present(g, past, new, step) for past, new in ((past_k, k), (past_v, v))]
        k, v = (_start(g, x, 2, step.total) for x in present)
        mask = visible = self._visible(g, queries, step)
        has_sinks = bool(sinks) or self.smooth_softmax == 1
        if bias or has_sinks:
            mask = g.add(Where(), visible, _start(g, bias, 3, step.total) if bias else zero, zero - np.inf)
        if has_sinks:  # one more key and value of zeros, whose score is all bias
            k, v = (g.add(Pad(), x, [0, 0, 0, 0, 0, 0, 1, 0]) for x in (k, v))
            sunk = g.add(Reshape(), sinks, [self.num_heads, 1, 1]) if sinks else zero
            is_key = g.add(Less(), positions(g, k, 2), step.total)
            mask = g.add(Where(), is_key, g.add(Pad(), mask, [0, 0, 0, 0, 0, 0, 0, 1]), sunk)
        mode: Literal[0, 2, 3] = 0 if not self.qk_output else 2 if self.qk_output == 1 else 3
        attention = Attention(scale=self.scale or None, softcap=max(self.softcap, 0), qk_matmul_output_mode=mode)
        if not self.qk_output:
            return _merged(g, g.add(attention, q, k, v, mask)), *present
        y, scores = g.add_node(attention, [q, k, v, mask], ["attended", None, None, "scores"]).results
        return _merged(g, y), *present, g.add(Where(), visible, _start(g, scores, 3, step.total), zero)

    def _heads(self, g: Graph, q: Value, k: Value | None, v: Value | None) -> list[Value]:
        """Queries, keys and values by head. Without keys and values, all three lie side by side in `q`."""
        heads, groups = self.num_heads, self.kv_num_heads
        if k is None or v is None:
            whole = g.add(Reshape(), q, [0, 0, heads + 2 * groups, -1])
            bounds = 0, heads, heads + groups, heads + 2 * groups
            return [_swapped(g, g.add(Slice(), whole, [bounds[i]], [bounds[i + 1]], [2])) for i in range(3)]
        features = g.add(Div(), g.add(Shape(start=2), q), [heads])
        shapes = (g.add(Concat(axis=0), [0, 0, count], features) for count in (heads, groups, groups))
        return [_swapped(g, g.add(Reshape(), x, shape)) for x, shape in zip((q, k, v), shapes, strict=True)]

    def _visible(self, g: Graph, queries: Value, step: _Step) -> Value:
        """[batch, 1, query, key], given the positions of the queries."""
        keys = g.add(Range(), _ZERO, step.total, _ONE)
        ends = g.add(Expand(), step.lengths, g.add(Shape(), queries))
        ends = g.add(Unsqueeze(), g.add(Min(), g.add(Add(), queries, _ONE), ends) if self.causal else ends, [1, 3])
        visible = g.add(Less(), keys, ends)
        if self.local_window_size < 0:
            return visible
        return g.add(And(), visible, g.add(Greater(), keys, g.add(Sub(), ends, np.array(self.local_window_size + 1))))


_NORMS = "q_norm_weight", "k_norm_weight"


def _expect_shape(name: str, x: Value | None, shape: Sequence[Dim]) -> None:
    if x is None or x.shape is None:
        return
    pairs = zip(x.shape, shape, strict=False)
    if len(x.shape) != len(shape) or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
        raise ValueError(f"its {name} must have the shape {TensorType(x.tensor.dtype, tuple(shape))}")


def _start(g: Graph, x: Value, axis: int, count: Value) -> Value:
    return g.add(Slice(), x, [0], g.add(Reshape(), count, [1]), [axis])


def _step(g: Graph, q: Value, k: Value, past: Value | None, last: Value, total: Value) -> _Step:
    steps, new, held = size(g, q, 2), size(g, k, 2), size(g, past, 2) if past else _ZERO
    total = g.add(Reshape(), g.add(Cast(INT64), total), np.zeros(0, INT64))
    is_prompt = g.add(Equal(), steps, total)
    column = g.add(Concat(axis=0), g.add(Shape(end=1), q), [1])
    lengths = g.add(Add(), g.add(Reshape(), g.add(Cast(INT64), last), column), _ONE)
    demand = "seqlens_k + 1, which counts the tokens of the past that are in use and the new ones,"
    bounds = g.add(Where(), is_prompt, _ONE, steps), g.add(Min(), total, g.add(Add(), held, new))
    lengths = g.add(Within(demand), lengths, *bounds)
    first = g.add(Where(), is_prompt, _ZERO, g.add(Sub(), lengths, steps))
    # Layers that share the cache of another bring no keys.
    return _Step(total, is_prompt, lengths, first, g.add(Where(), g.add(Equal(), new, _ZERO), lengths, first))


def _given_positions(g: Graph, ids: Value, queries: Value, step: _Step) -> Value:
    """Those of a prompt count up from the very first."""
    counted = g.add(Add(), queries, g.add(Gather(), g.add(Reshape(), ids, [-1]), _ZERO))
    return g.add(Where(), step.is_prompt, counted, g.add(Reshape(), ids, g.add(Shape(), queries)))


def _present(g: Graph, past: Value | None, new: Value, step: _Step) -> Value:
    if past is None:
        return new
    held, count = size(g, past, 2), size(g, new, 2)
    rows = g.add(Range(), _ZERO, g.add(Max(), held, step.total), _ONE)
    pool = g.add(Pad(), g.add(Concat(axis=2), past, new), [0, 0, 0, 0, 0, 0, 1, 0])
    later = g.add(Add(), g.add(Min(), g.add(Sub(), rows, step.kept), count), held)
    sources = g.add(Unsqueeze(), g.add(Where(), g.add(Less(), rows, step.kept), rows, later), [2])
    return _swapped(g, g.add(GatherND(batch_dims=1), _swapped(g, pool), sources))
