from collections.abc import Mapping

import numpy as np

from aidge_onnx.backends.kernel import Body
from aidge_onnx.backends.reference.normalization import softmax
from aidge_onnx.backends.reference.operands import expect_broadcast, expect_indices, expect_shape
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, Array
from aidge_onnx.core.limits import check_size
from aidge_onnx.core.types import type_of
from aidge_onnx.ops.attention import Attention, FlexAttention, RotaryEmbedding
from aidge_onnx.ops.normalization import Softmax


def _split_heads(x: Array, heads: int | None) -> Array:
    """[batch, head, position, feature], from that or from [batch, position, head * feature]."""
    if x.ndim == 4 and heads in (None, 0, x.shape[1]):
        return x
    if x.ndim != 3 or not heads or x.shape[2] % heads:
        raise ValueError(f"the shape {list(x.shape)} does not fit the number of heads, {heads}")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _merge_heads(y: Array, like: Array) -> Array:
    return y if like.ndim == 4 else y.swapaxes(1, 2).reshape(*like.shape[:2], y.shape[1] * y.shape[3])


@register_forward(Attention, "reference", FLOATS)
def attention(
    op: Attention,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    lengths: Array | None = None,
) -> tuple[Array, ...]:
    q, k, v = map(_split_heads, (query, key, value), (op.q_num_heads, op.kv_num_heads, op.kv_num_heads))
    (batch, heads, queries, features), past = q.shape, 0
    if (past_key is None) != (past_value is None) or (past_key is not None and lengths is not None):
        raise ValueError("past_key and past_value go together, and not with nonpad_kv_seqlen")
    if past_key is not None and past_value is not None:
        k, v, past = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2), past_key.shape[2]
    _, groups, keys, _ = k.shape
    expect_shape("keys", k, (batch, groups, keys, features))
    expect_shape("values", v, (batch, groups, keys, v.shape[3]))
    if heads % groups:
        raise ValueError(f"{heads} heads of queries cannot share {groups} heads of keys")
    check_size(shape := (batch, heads, queries, keys), q.itemsize)
    # The heads that share keys are stacked, as if they were more queries.
    stacked = batch, groups, heads // groups * queries
    scale = features**-0.5 if op.scale is None else op.scale
    raw = ((q * scale).reshape(*stacked, features) @ k.mT).reshape(shape)
    capped = op.softcap * np.tanh(raw / op.softcap) if op.softcap else raw
    bias = _bias(op, shape, mask, past, lengths).astype(q.dtype)
    scores = (capped + bias).astype(FLOAT64 if op.softmax_precision is FLOAT64 else q.dtype, copy=False)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    weights = np.where(np.isneginf(bias).all(-1, keepdims=True), 0, weights / weights.sum(-1, keepdims=True))
    y = (weights.reshape(*stacked, keys) @ v).reshape(batch, heads, queries, v.shape[3]).astype(q.dtype)
    return _merge_heads(y, query), k, v, (raw, capped, scores, weights)[op.qk_matmul_output_mode].astype(q.dtype)


def _bias(op: Attention, shape: tuple[int, ...], mask: Array | None, past: int, lengths: Array | None) -> Array:
    """What is added to the scores: minus infinity where a query may not see a key."""
    batch, _, queries, keys = shape
    key, position = np.arange(keys), np.arange(queries)[:, None] + past
    visible = np.full(keys, True)
    if lengths is not None:
        expect_shape("nonpad_kv_seqlen", lengths, (batch,))
        expect_indices("nonpad_kv_seqlen", lengths, keys + 1)
        lengths = lengths.reshape(-1, 1, 1, 1)
        visible, position = key < lengths, position + lengths - queries
    if op.left_window_size >= 0:
        visible = visible & (position - key <= op.left_window_size)
    if op.is_causal or op.right_window_size >= 0:
        visible = visible & (key - position <= (0 if op.is_causal else op.right_window_size))
    if mask is None:
        return np.where(visible, 0, -np.inf)
    mask = np.where(mask, 0, -np.inf) if mask.dtype == BOOL else mask.astype(FLOAT64)
    mask = np.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, max(keys - mask.shape[-1], 0))], constant_values=-np.inf)
    expect_broadcast("mask", mask, shape)
    return np.where(visible, mask, -np.inf)


@register_forward(RotaryEmbedding, "reference", FLOATS)
def rotary_embedding(op: RotaryEmbedding, x: Array, cos: Array, sin: Array, positions: Array | None = None) -> Array:
    y = _split_heads(x, op.num_heads if x.ndim == 3 else None).copy()
    batch, _, steps, features = y.shape
    rotated = op.rotary_embedding_dim or features
    if rotated % 2 or not 0 <= rotated <= features:
        raise ValueError(f"{rotated} of {features} features cannot be rotated in pairs")
    expect_shape("sines", sin, cos.shape)
    if positions is not None:
        expect_indices("position", positions, len(cos))
        cos, sin = cos[positions], sin[positions]
    half = rotated // 2
    expect_shape("cosines", cos, (1 if len(cos) == 1 else batch, steps, half))
    first, second = (
        (slice(0, rotated, 2), slice(1, rotated, 2)) if op.interleaved else (slice(half), slice(half, rotated))
    )
    a, b, cos, sin = y[..., first], y[..., second], cos[:, None], sin[:, None]
    a[...], b[...] = cos * a - sin * b, sin * a + cos * b
    return _merge_heads(y, x)


@register_forward(FlexAttention, "reference", FLOATS)
def flex_attention(op: FlexAttention, q: Array, k: Array, v: Array, *, bodies: Mapping[str, Body] | None) -> Array:
    if {q.ndim, k.ndim, v.ndim} != {4} or k.shape[:3] != v.shape[:3] or len(q) != len(k) or q.shape[1] % k.shape[1]:
        raise ValueError(f"Q, K and V of shapes {list(q.shape)}, {list(k.shape)} and {list(v.shape)} do not fit")
    precision = q.dtype if op.softmax_precision is None else op.softmax_precision

    def modified(name: str, x: Array) -> Array:
        y = x = x.astype(precision, copy=False)
        if bodies and name in bodies:
            (y,) = bodies[name](x)
        if type_of(y) != type_of(x):
            raise ValueError(f"{name} gives {type_of(y)} for {type_of(x)}")
        return y if y.itemsize >= 4 else y.astype(FLOAT32)

    k, v = (x.repeat(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = modified("score_mod", q @ k.mT * (q.shape[-1] ** -0.5 if op.scale is None else op.scale))
    return np.asarray(modified("prob_mod", softmax(Softmax(), scores)) @ v, q.dtype)
