"""Attention, and the rotation of its queries and keys."""

import math
from collections.abc import Iterator
from functools import partial

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined
from aidge_onnx.backends.cpu.loops.reducing import MAXIMUM, SUM
from aidge_onnx.backends.cpu.loops.tensor import Part, Tensor, apply, filled
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.code import Reg, where
from aidge_onnx.backends.cpu.rulebook import SINGLES, rule
from aidge_onnx.backends.cpu.rules.indexing import take
from aidge_onnx.backends.cpu.rules.matrix import operand, product, swapped
from aidge_onnx.backends.cpu.rules.movement import reshape
from aidge_onnx.backends.cpu.rules.normalization import exponentials
from aidge_onnx.backends.cpu.rules.reduction import reduced
from aidge_onnx.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from aidge_onnx.core.sizes import Span, broadcast_shapes, same_shape

_FARTHEST = 1 << 62


def _split_heads(x: Tensor, heads: int | None) -> Tensor:
    """[batch, head, position, feature], from that or from [batch, position, head * feature]."""
    if x.rank == 4 and heads in (None, 0, x.shape[1]):
        return x
    if x.rank != 3 or not heads or x.shape[2] % heads:
        raise Declined
    return x.reshaped(*x.shape[:2], heads, x.shape[2] // heads).transposed((0, 2, 1, 3))


def _after(b: Builder, past: Tensor | None, new: Tensor) -> Tensor:
    if past is None:
        return new
    batch, heads, count, features = new.shape
    if past.rank != 4 or past.dtype != new.dtype or (*past.shape[:2], past.shape[3]) != (batch, heads, features):
        raise Declined
    whole, before = b.scratch((batch, heads, past.shape[2] + count, features), new.dtype), past.shape[2]
    if before:
        b.store([(whole.sliced({2: Span(0, before)}), b.stored(past))])
    b.store([(whole.sliced({2: Span(before, before + count)}), new)])
    return whole


def _bias(b: Builder, op: ops.Attention, shape: tuple[int, ...], mask: Tensor | None, past: int) -> Tensor | None:
    """What is added to the scores, with axes of 1 where it repeats: minus infinity where a query may not see a key."""
    queries, keys = shape[2:]
    bias = None
    if mask:
        fits = 0 < mask.rank <= 4 and mask.shape[-1] == keys
        if not fits or mask.dtype not in {BOOL, *SINGLES} or not same_shape(broadcast_shapes(mask.shape, shape), shape):
            raise Declined
        bias = b.viewable(mask).widened()
        bias = apply(_hiding, filled(0, FLOAT32), bias) if mask.dtype == BOOL else bias
    left = op.left_window_size if op.left_window_size >= 0 else _FARTHEST
    right = 0 if op.is_causal else op.right_window_size if op.right_window_size >= 0 else _FARTHEST
    if min(left, right) < _FARTHEST:
        ahead = Tensor.counting(Span(0, keys)) - Tensor.counting(Span(past, past + queries)).reshaped(queries, 1)
        visible = apply(lambda ahead: (ahead >= -left) & (ahead <= right), ahead, dtype=BOOL)
        bias = apply(_hiding, bias or filled(0, FLOAT32), visible)
    return bias and b.stored(bias).reshaped(*[1] * (4 - bias.rank), *bias.shape)


def _hiding(bias: Reg, visible: Reg) -> Reg:
    return where(visible, bias, -math.inf)


@rule(ops.Attention, dtypes=SINGLES)
def attention(
    b: Builder, op: ops.Attention, query: Tensor, key: Tensor, value: Tensor, *optional: Tensor | None
) -> tuple[Tensor, ...]:
    mask, past_key, past_value, lengths = (*optional, *[None] * 4)[:4]
    wants_scores = any(output and output.is_used for output in b.node.outputs[3:])
    if lengths or wants_scores or op.softmax_precision is FLOAT64 or (past_key is None) != (past_value is None):
        raise Declined
    if not (key.size and value.size and query.dtype == key.dtype == value.dtype):
        raise Declined
    counts = op.q_num_heads, op.kv_num_heads, op.kv_num_heads
    q, k, v = map(_split_heads, map(b.stored, (query, key, value)), counts)
    k, v = _after(b, past_key, k), _after(b, past_value, v)
    (batch, heads, queries, features), (_, groups, keys, _) = q.shape, k.shape
    if k.shape != (batch, groups, keys, features) or v.shape[:3] != k.shape[:3] or heads % groups:
        raise Declined

    def grouped(x: Tensor) -> Tensor:
        """The heads that share keys get an axis of their own."""
        outer = groups if x.shape[1] > 1 else 1
        return x.reshaped(x.shape[0], outer, x.shape[1] // outer, *x.shape[2:])

    scale = int(features) ** -0.5 if op.scale is None else op.scale
    scores = product(b, grouped(q), swapped(grouped(operand(b, k)))) * scale
    if op.softcap:
        scores = apply(lambda x: m.tanh(x / op.softcap) * op.softcap, scores)
    bias = _bias(b, op, (batch, heads, queries, keys), mask, past_key.shape[2] if past_key else 0)
    weights = exponentials(b, scores + grouped(bias) if bias else scores, [4])
    if bias:  # a query that sees no key gives zeros
        best = b.stored(reduced(b, MAXIMUM, grouped(bias), [4]))
        weights = apply(lambda weight, best: where(best.equals(-math.inf), 0, weight), weights, best)
    weights = b.stored(weights)
    shares = b.stored(apply(lambda total: where(total.equals(0), 0, 1 / total), reduced(b, SUM, weights, [4])))
    mixed = (product(b, weights, grouped(v)) * shares).cast(query.dtype)
    y = b.scratch((batch, heads, queries, v.shape[3]), query.dtype, (0, 2, 1, 3))
    b.store([(grouped(y), mixed)])
    return y if query.rank == 4 else reshape(b, y.transposed((0, 2, 1, 3)), b.result.dims), k, v


def _not_negative(index: Reg) -> Reg:
    index.code.require(index >= 0)
    return index


@rule(ops.RotaryEmbedding, dtypes=SINGLES)
def rotary_embedding(
    b: Builder, op: ops.RotaryEmbedding, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None
) -> Tensor:
    by_head = partial(_split_heads, heads=op.num_heads if x.rank == 3 else None)
    x = b.stored(x)
    heads = by_head(x).widened()
    batch, _, steps, features = heads.shape
    rotated = op.rotary_embedding_dim or features
    if rotated % 2 or not 0 < rotated <= features or not same_shape(sin.shape, cos.shape) or not cos.size:
        raise Declined
    if positions:
        if not (cos.rank and positions.size):
            raise Declined
        rows = b.stored(apply(_not_negative, b.viewable(positions).cast(INT64)))
        cos, sin = take(b, cos, 0, rows), take(b, sin, 0, rows)
    if cos.rank != 3 or cos.shape[1:] != (steps, rotated // 2) or cos.shape[0] not in (1, batch):
        raise Declined
    cos, sin = (b.viewable(table).reshaped(table.shape[0], 1, *table.shape[1:]) for table in (cos, sin))
    half = rotated // 2
    spans = (Span(0, rotated, 2), Span(1, rotated, 2)) if op.interleaved else (Span(0, half), Span(half, rotated))

    def region(span: Span, y: Tensor) -> Tensor:
        return by_head(y).sliced({3: span})

    def parts() -> Iterator[Part]:
        first, second = (heads.sliced({3: span}) for span in spans)
        turned = first * cos - second * sin, first * sin + second * cos
        yield [(partial(region, span), content) for span, content in zip(spans, turned, strict=True)]
        if rotated < features:
            yield [(partial(region, Span(rotated, features)), heads.sliced({3: Span(rotated, features)}))]

    if cos.widened().dtype != FLOAT32 or sin.widened().dtype != FLOAT32:
        raise Declined
    return Tensor.deferred(x.shape, FLOAT32, x.order, parts)
