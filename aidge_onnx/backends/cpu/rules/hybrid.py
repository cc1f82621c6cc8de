"""LinearAttention, as a recurrence on the states of a few heads at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined, Stores
from aidge_onnx.backends.cpu.loops.tensor import Tensor, apply, filled
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.rulebook import SINGLES, rule
from aidge_onnx.backends.cpu.rules.matrix import product, swapped
from aidge_onnx.backends.cpu.rules.movement import reshape
from aidge_onnx.core.dtypes import FLOAT32
from aidge_onnx.core.sizes import Span, hint, is_fixed

_STRAND_BYTES = 1 << 17
_MOST_STRANDS = 8


class _Tokens(NamedTuple):
    """Each is [step, batch, key head, state of that head, row, column], with axes of 1 where it repeats."""

    q: Tensor
    k: Tensor
    v: Tensor
    decay: Tensor | None
    beta: Tensor | None
    y: Tensor

    def viewed(self, view: Callable[[Tensor], Tensor]) -> "_Tokens":
        q, k, v, decay, beta, y = self
        return _Tokens(view(q), view(k), view(v), decay and view(decay), beta and view(beta), view(y))


@rule(ops.LinearAttention, dtypes=SINGLES)
def linear_attention(
    b: Builder, op: ops.LinearAttention, q: Tensor, k: Tensor, v: Tensor, *optional: Tensor | None
) -> tuple[Tensor, Tensor]:
    past, decay, beta = (*optional, None, None, None)[:3]
    heads, states = op.kv_num_heads, op.v_num_heads or op.kv_num_heads
    if (bool(decay), bool(beta)) != ("gated" in op.update_rule, "delta" in op.update_rule):
        raise Declined
    (batch, steps, _), keyed, valued = q.shape, q.shape[2] // op.q_num_heads, v.shape[2] // states
    if not is_fixed(keyed, valued) or (past and past.shape != (batch, states, keyed, valued)):
        raise Declined
    sharing, readers = states // heads, op.q_num_heads // heads

    def by_step(x: Tensor, *shapes: tuple[int, ...]) -> Tensor:
        """In the first of the shapes that has as many elements as a token."""
        fitting = [shape for shape in shapes if x.shape == (batch, steps, math.prod(shape))]
        if not fitting:
            raise Declined
        return reshape(b, b.stored(x.widened()), (batch, steps, *fitting[0])).transposed((1, 0, 2, 3, 4, 5))

    y = b.scratch((batch, steps, heads * sharing * readers * valued), FLOAT32)
    tokens = _Tokens(
        by_step(q, (heads, 1, readers, keyed)),
        by_step(k, (heads, 1, 1, keyed)),
        by_step(v, (heads, sharing, 1, valued)),
        decay and by_step(apply(m.exp, decay.widened()), (heads, sharing, 1, 1), (heads, sharing, keyed, 1)),
        beta and by_step(beta, (heads, sharing, 1, 1), (1, 1, 1, 1)),
        by_step(y, (heads, sharing, readers, valued)),
    )
    present, shape = b.scratch((batch, states, keyed, valued), FLOAT32), (batch, heads, sharing, keyed, valued)
    state = present.reshaped(*shape)
    first = reshape(b, b.stored(past.widened()), shape) if past else filled(0, FLOAT32, shape)
    turn = partial(_turn, b, op.scale or int(keyed) ** -0.5)
    if steps == 1:  # then the threads share each nest
        b.store(turn(tokens.viewed(lambda x: x.at(0, 0)), b.stored(first), state))
        return y, present
    b.store([(state, first)])
    strands = []
    count = min(heads, _MOST_STRANDS, -(-hint(state.size) * FLOAT32.itemsize // _STRAND_BYTES))
    for own in (Span(heads * i // count, heads * (i + 1) // count) for i in range(count)):
        part = state.sliced({1: own})
        strands.append(partial(turn, tokens.viewed(partial(_current, own)), part, part))
    b.recur(steps, *strands)
    return y, present


def _current(heads: Span, x: Tensor) -> Tensor:
    return (x.sliced({2: heads}) if x.shape[2] > 1 else x).over_time()


def _turn(b: Builder, scale: float, token: _Tokens, before: Tensor, after: Tensor) -> Stores:
    kept, written = before, token.v
    if token.decay:
        b.store([(after, before * token.decay)])
        kept = after
    if token.beta:
        written = b.stored((token.v - product(b, token.k, kept)) * token.beta)
    b.store([(after, kept + swapped(token.k) * written)])
    return [(token.y, product(b, token.q, after) * scale)]
