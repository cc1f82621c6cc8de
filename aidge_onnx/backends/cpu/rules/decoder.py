"""GroupQueryAttention. How much of its cache is in use is data, so that is read by the code."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined, single
from aidge_onnx.backends.cpu.loops.tensor import Axis, Tensor, apply, filled, number
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.code import Reg, where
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
from aidge_onnx.core.dtypes import FLOAT32, INT32, INT64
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
    if past_k and past_k.rank != 4:
        raise Declined
    q, k, v = _heads(b, op, query, key, value)
    (batch, heads, steps, _), keys = q.shape, b.numbers(single(total)).item()
    held = past_k.shape[2] if past_k else 0
    if last.size != batch or not steps <= keys <= held + steps:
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
    present = list(_present(b, (past_k, past_v), (k, v), first, keys))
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


def _present(
    b: Builder, pasts: Sequence[Tensor | None], news: Sequence[Tensor], kept: Tensor | None, keys: int
) -> Iterator[Tensor]:
    """For the keys and for the values: so many rows of the past, then the new ones, then zeros. A prompt keeps none."""
    batch, groups, steps, features = news[0].shape
    held = pasts[0].shape[2] if pasts[0] else 0
    if any(past and past.shape != (batch, groups, held, features) for past in pasts):
        raise Declined
    capacity, zero = max(held, keys), filled(0, news[0].dtype)
    if kept is None:
        yield from (padded(b, new, [(0, 0), (0, 0), (0, capacity - steps), (0, 0)], zero, range(4)) for new in news)
        return
    rows = Tensor.counting(Span(0, keys)).reshaped(keys, 1) - kept.reshaped(batch, 1, 1, 1)
    nearest = apply(lambda row, last: m.clip(row, 0, last), rows, number(steps - 1))
    is_past, is_new = (b.stored(apply(_ones_if, rows, *map(number, x)).cast(INT32)) for x in ((-keys, 0), (0, steps)))
    old = {2: Span(0, min(held, keys))}
    for past, new in zip(pasts, news, strict=True):
        assert past
        whole = b.scratch((batch, groups, capacity, features), new.dtype)
        fresh = indexed(b, new, [Axis(batch, 0), Axis(groups, 1), Axis(keys), Axis(features, 3)], {2: nearest})
        mixed = apply(_either, *(x.sliced(old) for x in (b.stored(past), is_past, fresh, is_new)))
        b.store([(whole.sliced(old), mixed.cast(new.dtype))])
        if held < keys:
            added = {2: Span(held, keys)}
            b.store([(whole.sliced(added), apply(_either, fresh, is_new).sliced(added).cast(new.dtype))])
        elif keys < held:
            rest = whole.sliced({2: Span(keys, held)})
            b.store([(rest, zero.broadcast(rest.shape))])
        yield whole


def _ones_if(row: Reg, start: Reg, end: Reg) -> Reg:
    return where((row >= start) & (row < end), row.like(-1), 0)


def _either(*pairs: Reg) -> Reg:
    """The number whose mask is all ones, or 0. A select would become a masked load, which is not fetched ahead."""
    bits = (x.convert("bitcast", INT32) & mask for x, mask in zip(pairs[::2], pairs[1::2], strict=True))
    return reduce(or_, bits).convert("bitcast", FLOAT32)
