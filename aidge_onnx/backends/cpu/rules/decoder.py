"""GroupQueryAttention. How much of its cache is in use is data, so that is read by the code."""

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined, single
from aidge_onnx.backends.cpu.loops.tensor import Axis, Tensor, apply, filled, number
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.code import where
from aidge_onnx.backends.cpu.rulebook import SINGLES, rule
from aidge_onnx.backends.cpu.rules.attention import (
    angles_at,
    attended,
    bias_of,
    merged_heads,
    rotated,
    split_heads,
    windowed,
    within,
)
from aidge_onnx.backends.cpu.rules.indexing import indexed
from aidge_onnx.backends.cpu.rules.movement import padded, reshape
from aidge_onnx.core.dtypes import BOOL, FLOAT32, INT32, INT64
from aidge_onnx.core.sizes import Span
from aidge_onnx.ops.decoder import Within


@rule(Within, dtypes=frozenset({INT64}), elementwise=True)
def checked(b: Builder, op: Within, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return apply(within, x, low, high)


@rule(ops.GroupQueryAttention, dtypes=SINGLES)
def group_query_attention(
    b: Builder, op: ops.GroupQueryAttention, query: Tensor, *optional: Tensor | None
) -> tuple[Tensor, ...]:
    key, value, past_k, past_v, last, total, cos, sin, ids, bias, sinks = (*optional, *[None] * 11)[:11]
    if op.qk_output or op.sliding_window_cache or any(optional[11:]) or not (last and total) or last.dtype != INT32:
        raise Declined
    if any(x and x.dtype != query.dtype for x in (key, value, past_k, past_v, cos, sin, bias, sinks)):
        raise Declined
    q, k, v = _heads(b, op, query, key, value)
    (batch, heads, steps, _), keys = q.shape, b.numbers(single(total)).item()
    held = past_k.shape[2] if past_k else 0
    if last.size != batch or not steps <= keys <= held + steps or (past_v and past_v.shape[2] != held):
        raise Declined
    is_prompt = steps == keys
    lengths = reshape(b, last, (batch, 1)).cast(INT64) + 1
    lengths = b.stored(apply(within, lengths, number(1 if is_prompt else steps), number(keys)))
    first = None if is_prompt else lengths - steps
    counted = Tensor.counting(Span(0, steps)).reshaped(1, steps)
    positions = counted + first if first else counted
    if op.do_rotary and cos and sin:
        angles = angles_at(b, cos, sin, _given(b, ids, batch, counted, is_prompt=is_prompt) if ids else positions)
        turned = (rotated(b, x, lambda x: x, angles, interleaved=bool(op.rotary_interleaved)) for x in (q, k))
        q, k = (b.stored(x.cast(query.dtype)) for x in turned)
    present = [_present(b, past, new, first, max(held, keys)) for past, new in ((past_k, k), (past_v, v))]
    k, v = (x.sliced({2: Span(0, keys)}) for x in present)

    ends = apply(m.at_most, positions + 1, lengths) if op.causal else lengths
    ends = ends.reshaped(batch, 1, ends.shape[1], 1)
    if bias:
        if bias.rank != 4 or bias.shape[3] < keys:
            raise Declined
        bias = bias_of(b, b.stored(bias).sliced({3: Span(0, keys)}), (batch, heads, steps, keys))
    mask = windowed(b, bias, keys, ends - op.local_window_size if op.local_window_size > 0 else None, ends)
    if sinks and sinks.size != heads:
        raise Declined
    sinks = sinks or (filled(0, FLOAT32, (heads,)) if op.smooth_softmax == 1 else None)
    sinks = sinks and reshape(b, sinks, (1, heads, 1, 1)).widened()
    y = attended(b, (q, k, v), op.scale or None, max(op.softcap, 0), mask, may_see_nothing=bool(bias), sinks=sinks)
    return merged_heads(b, y), *present


def _heads(
    b: Builder, op: ops.GroupQueryAttention, query: Tensor, key: Tensor | None, value: Tensor | None
) -> list[Tensor]:
    """Without keys and values, all three lie side by side in the first."""
    heads, groups = op.num_heads, op.kv_num_heads
    if any(x and (x.rank != 3 or not x.size) for x in (query, key, value)):
        raise Declined
    if key is None or value is None:
        whole = split_heads(b.stored(query), heads + 2 * groups)
        spans = Span(0, heads), Span(heads, heads + groups), Span(heads + groups, heads + 2 * groups)
        return [whole.sliced({1: span}) for span in spans]
    q, k, v = map(split_heads, map(b.stored, (query, key, value)), (heads, groups, groups))
    if not k.shape == v.shape == (q.shape[0], groups, *q.shape[2:]):
        raise Declined
    return [q, k, v]


def _given(b: Builder, ids: Tensor, batch: int, counted: Tensor, *, is_prompt: bool) -> Tensor:
    """The positions of a prompt count up from the very first."""
    if ids.dtype != INT64 or ids.size != batch * counted.size:
        raise Declined
    ids = reshape(b, b.viewable(ids), (batch, counted.size))
    return counted + ids.at(0, 0).at(0, 0) if is_prompt else ids


def _present(b: Builder, past: Tensor | None, new: Tensor, kept: Tensor | None, capacity: int) -> Tensor:
    """So many rows of the past, then the new ones, then zeros. A prompt keeps none."""
    batch, groups, steps, features = new.shape
    if past and (past.rank != 4 or (*past.shape[:2], past.shape[3]) != (batch, groups, features)):
        raise Declined
    if not (past and kept):
        return padded(b, new, [(0, 0), (0, 0), (0, capacity - steps), (0, 0)], filled(0, new.dtype), range(4))
    held, whole = past.shape[2], b.scratch((batch, groups, capacity, features), new.dtype)
    rows = Tensor.counting(Span(0, capacity)).reshaped(capacity, 1) - kept.reshaped(batch, 1, 1, 1)
    nearest = apply(lambda row, last: m.clip(row, 0, last), rows, number(steps - 1))
    fresh = indexed(b, new, [Axis(batch, 0), Axis(groups, 1), Axis(capacity), Axis(features, 3)], {2: nearest})
    is_past = b.stored(apply(lambda row: row < 0, rows, dtype=BOOL))
    is_new = b.stored(apply(lambda row, steps: row < steps, rows, number(steps), dtype=BOOL))
    fresh = apply(lambda x, is_new: where(is_new, x, 0), fresh, is_new)
    old, added = {2: Span(0, held)}, {2: Span(held, capacity)}
    mixed = apply(lambda x, y, is_past: where(is_past, x, y), b.stored(past), fresh.sliced(old), is_past.sliced(old))
    b.store([(whole.sliced(old), mixed.cast(new.dtype))])
    if held < capacity:
        b.store([(whole.sliced(added), fresh.sliced(added).cast(new.dtype))])
    return whole
