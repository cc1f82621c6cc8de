"""Attention, and the rotation of its queries and keys. The scores seem to be stored whole: `bands` cuts them."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined
from aidge_onnx.backends.cpu.loops.reducing import MAXIMUM, SUM
from aidge_onnx.backends.cpu.loops.tensor import Part, Tensor, apply, filled, number
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.code import Reg, where
from aidge_onnx.backends.cpu.rulebook import SINGLES, rule
from aidge_onnx.backends.cpu.rules.indexing import take
from aidge_onnx.backends.cpu.rules.matrix import operand, product, swapped
from aidge_onnx.backends.cpu.rules.movement import reshape
from aidge_onnx.backends.cpu.rules.normalization import peak_of
from aidge_onnx.backends.cpu.rules.reduction import reduced
from aidge_onnx.backends.cpu.rules.repetition import repetition_of
from aidge_onnx.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64
from aidge_onnx.core.sizes import Span, broadcast_shapes, same_shape

_FARTHEST = 1 << 31


def split_heads(x: Tensor, heads: int | None) -> Tensor:
    """[batch, head, position, feature], from that or from [batch, position, head * feature]."""
    if x.rank == 4 and heads in (None, 0, x.shape[1]):
        return x
    if x.rank != 3 or not heads or x.shape[2] % heads:
        raise Declined
    return x.reshaped(*x.shape[:2], heads, x.shape[2] // heads).transposed((0, 2, 1, 3))


def merged_heads(b: Builder, y: Tensor) -> Tensor:
    batch, heads, steps, features = y.shape
    return reshape(b, y.transposed((0, 2, 1, 3)), (batch, steps, heads * features))


def within(x: Reg, low: Reg | int, high: Reg | int) -> Reg:
    """`x`, in a kernel that fails if it is beyond these bounds."""
    x.code.require((x >= low) & (x <= high))
    return x


def bias_of(b: Builder, mask: Tensor, shape: tuple[int, ...]) -> Tensor:
    """What a mask adds to scores of this shape, with axes of 1 where it repeats."""
    fits = 0 < mask.rank <= 4 and mask.shape[-1] == shape[-1]
    if not fits or mask.dtype not in {BOOL, *SINGLES} or not same_shape(broadcast_shapes(mask.shape, shape), shape):
        raise Declined
    mask = b.rereadable(mask).reshaped(*[1] * (4 - mask.rank), *mask.shape)
    return apply(_hiding, filled(0, FLOAT32), mask) if mask.dtype == BOOL else mask.widened()


def windowed(b: Builder, bias: Tensor | None, keys: int, starts: Tensor | None, ends: Tensor | None) -> Tensor | None:
    """The bias, and minus infinity for the keys outside each query's window. Its bounds have four axes."""
    if keys >= _FARTHEST:
        raise Declined
    indices = (starts or ends) and b.stored(Tensor.counting(Span(0, keys)).cast(INT32))
    for bound, sees in (starts, Reg.__ge__), (ends, Reg.__lt__):
        if bound and indices:
            bound = b.stored(apply(lambda x, keys: m.clip(x, 0, keys), bound, number(keys)).cast(INT32))
            bias = apply(_hiding, bias or filled(0, FLOAT32), apply(sees, indices, bound, dtype=BOOL))
    return bias


def _hiding(bias: Reg, visible: Reg) -> Reg:
    return where(visible, bias, -math.inf)


def attended(
    b: Builder,
    qkv: tuple[Tensor, Tensor, Tensor],
    scale: float | None,
    softcap: float,
    bias: Tensor | None,
    *,
    may_see_nothing: bool,
    sinks: Tensor | None = None,
) -> Tensor:
    """All have four axes, with the heads second. A sink is the score of one more key, whose value is 0."""
    q, k, v = qkv
    (batch, heads, queries, features), (_, groups, keys, _) = q.shape, k.shape
    if k.shape != (batch, groups, keys, features) or v.shape[:3] != k.shape[:3] or heads % groups:
        raise Declined

    def grouped(x: Tensor) -> Tensor:
        """The heads that share keys get an axis of their own."""
        outer = groups if x.shape[1] > 1 else 1
        return x.reshaped(x.shape[0], outer, x.shape[1] // outer, *x.shape[2:])

    best = b.stored(reduced(b, MAXIMUM, grouped(bias), [4])) if bias and may_see_nothing else None
    scores = product(b, grouped(q), swapped(grouped(operand(b, k))))
    scores = scores * (int(features) ** -0.5 if scale is None else scale)
    if softcap:
        scores = apply(lambda x: m.tanh(x / softcap) * softcap, scores)
    scores = b.stored(scores + grouped(bias) if bias else scores)
    peak = peak_of(b, scores, [4], sinks and grouped(sinks))
    weights = apply(m.exp_of_negative, scores - peak)
    weights = b.stored(apply(_unless_hidden, weights, best) if best else weights)
    totals = reduced(b, SUM, weights, [4])
    if sinks:
        totals = totals + apply(_unless_hidden, apply(m.exp_of_negative, grouped(sinks) - peak), grouped(sinks))
    shares = b.stored(apply(lambda total: where(total.equals(0), 0, 1 / total), totals))
    y = b.scratch((batch, heads, queries, v.shape[3]), q.dtype, (0, 2, 1, 3))
    b.store([(grouped(y), (product(b, weights, grouped(v)) * shares).cast(q.dtype))])
    return y


def _unless_hidden(weight: Reg, bias: Reg) -> Reg:
    return where(bias.equals(-math.inf), 0, weight)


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


def _unrepeated(key: Tensor, value: Tensor, heads: int | None) -> tuple[Tensor, Tensor] | None:
    k, v = map(repetition_of, (key, value))
    if k and v and (key.rank, k.axis, v.axis, k.times) == (4, 1, 1, v.times) and heads in (None, 0, key.shape[1]):
        return k.distinct, v.distinct
    return None


def _window(
    b: Builder, op: ops.Attention, shape: tuple[int, ...], past: int, lengths: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    """The first key that each query sees, and the one after its last."""
    batch, _, queries, keys = shape
    positions, ends = Tensor.counting(Span(past, past + queries)).reshaped(1, 1, queries, 1), None
    if lengths:
        if lengths.shape != (batch,) or lengths.dtype != INT64:
            raise Declined
        ends = apply(lambda x, keys: within(x, 0, keys), b.viewable(lengths).reshaped(batch, 1, 1, 1), number(keys))
        positions = positions + ends - queries
    if op.is_causal or op.right_window_size >= 0:
        ahead = positions + (1 if op.is_causal else 1 + min(op.right_window_size, _FARTHEST))
        ends = apply(m.at_most, ahead, ends) if ends else ahead
    return positions - min(op.left_window_size, _FARTHEST) if op.left_window_size >= 0 else None, ends


@rule(ops.Attention, dtypes=SINGLES)
def attention(
    b: Builder, op: ops.Attention, query: Tensor, key: Tensor, value: Tensor, *optional: Tensor | None
) -> tuple[Tensor, ...]:
    mask, past_key, past_value, lengths = (*optional, *[None] * 4)[:4]
    wants_scores = any(output and output.is_used for output in b.node.outputs[3:])
    if wants_scores or op.softmax_precision is FLOAT64 or (past_key is None) != (past_value is None):
        raise Declined
    if not (key.size and value.size and query.dtype == key.dtype == value.dtype) or (past_key and lengths):
        raise Declined
    groups = op.kv_num_heads
    if not (past_key or b.wants_more) and (distinct := _unrepeated(key, value, groups)):
        (key, value), groups = distinct, None
    q, k, v = map(split_heads, map(b.stored, (query, key, value)), (op.q_num_heads, groups, groups))
    k, v = _after(b, past_key, k), _after(b, past_value, v)
    shape = (*q.shape[:3], k.shape[2])
    starts, ends = _window(b, op, shape, past_key.shape[2] if past_key else 0, lengths)
    bias = windowed(b, mask and bias_of(b, mask, shape), k.shape[2], starts, ends)
    y = attended(b, (q, k, v), op.scale, op.softcap, bias, may_see_nothing=bool(mask or starts or lengths))
    return y if query.rank == 4 else merged_heads(b, y), k, v


def angles_at(b: Builder, cos: Tensor, sin: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    if not (cos.rank and cos.size and positions.size and same_shape(sin.shape, cos.shape)):
        raise Declined
    rows = b.stored(apply(lambda x: within(x, 0, 2**63 - 1), b.viewable(positions).cast(INT64)))
    return take(b, cos, 0, rows), take(b, sin, 0, rows)


def rotated(
    b: Builder, x: Tensor, by_head: Callable[[Tensor], Tensor], angles: tuple[Tensor, Tensor], *, interleaved: bool
) -> Tensor:
    """`x` is in memory. The cosines and the sines are [batch, position, pair]."""
    heads = by_head(x).widened()
    (batch, _, steps, features), shape = heads.shape, angles[0].shape
    if len(shape) != 3 or shape[0] not in (1, batch) or shape[1] != steps or not 0 < 2 * shape[2] <= features:
        raise Declined
    if not all(same_shape(table.shape, shape) and table.widened().dtype == FLOAT32 for table in angles):
        raise Declined
    cos, sin = (b.viewable(table).reshaped(shape[0], 1, *shape[1:]) for table in angles)
    half, end = shape[2], 2 * shape[2]
    spans = (Span(0, end, 2), Span(1, end, 2)) if interleaved else (Span(0, half), Span(half, end))

    def region(span: Span, y: Tensor) -> Tensor:
        return by_head(y).sliced({3: span})

    def parts() -> Iterator[Part]:
        first, second = (heads.sliced({3: span}) for span in spans)
        turned = first * cos - second * sin, first * sin + second * cos
        yield [(partial(region, span), content) for span, content in zip(spans, turned, strict=True)]
        if end < features:
            yield [(partial(region, Span(end, features)), heads.sliced({3: Span(end, features)}))]

    return Tensor.deferred(x.shape, FLOAT32, x.order, parts)


@rule(ops.RotaryEmbedding, dtypes=SINGLES)
def rotary_embedding(
    b: Builder, op: ops.RotaryEmbedding, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None
) -> Tensor:
    by_head = partial(split_heads, heads=op.num_heads if x.rank == 3 else None)
    x = b.stored(x)
    if not cos.rank or 2 * cos.shape[-1] != (op.rotary_embedding_dim or by_head(x).shape[3]):
        raise Declined
    angles = angles_at(b, cos, sin, positions) if positions else (cos, sin)
    return rotated(b, x, by_head, angles, interleaved=op.interleaved)
