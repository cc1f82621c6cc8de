"""Recurrent layers. The inputs of all steps are projected at once, and one kernel then takes every step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from aidge_onnx.backends.cpu.builder import Builder, Declined, Stores, constant
from aidge_onnx.backends.cpu.loops.tensor import Tensor, apply, filled
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.code import Reg
from aidge_onnx.backends.cpu.rulebook import SINGLES, rule
from aidge_onnx.backends.cpu.rules.elementwise import hard_sigmoid, leaky, relu
from aidge_onnx.backends.cpu.rules.integer_sums import fits_int32, integer_product
from aidge_onnx.backends.cpu.rules.matrix import product, swapped
from aidge_onnx.backends.cpu.rules.quantize import BYTES, dynamically_quantized
from aidge_onnx.backends.cpu.rules.words import Factor
from aidge_onnx.core.dtypes import FLOAT32, INT32
from aidge_onnx.core.sizes import Span
from aidge_onnx.ops.recurrent import GRU, LSTM, RNN, Activation, DynamicQuantizeLSTM, Recurrent

Function = Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Callable[..., Reg]] = {
    "sigmoid": m.sigmoid,
    "tanh": m.tanh,
    "relu": relu,
    "leakyrelu": leaky,
    "hardsigmoid": hard_sigmoid,
}


class _Matrices(NamedTuple):
    """W or R as [direction, input, gates], and if they are codes, their scales and zero points by direction."""

    numbers: Tensor
    scales: Tensor | None = None
    zeros: Tensor | None = None

    def times(self, b: Builder, x: Tensor, direction: int, columns: range) -> Tensor:
        def own(by_direction: Tensor) -> Tensor:
            y = by_direction.at(0, direction)
            return y.sliced({y.rank - 1: columns}) if y.rank else y

        if not (self.scales and self.zeros):
            return product(b, x, own(self.numbers))
        codes, scale, zero = dynamically_quantized(b, x)
        sums = integer_product(b, Factor(codes, zero.cast(INT32)), Factor(own(self.numbers), own(self.zeros)))
        return sums.cast(FLOAT32) * (scale * own(self.scales))


@dataclass
class _Step:
    """One turn in one direction. Gates lie side by side along the last axis."""

    b: Builder
    functions: Sequence[Function]
    projected: Tensor
    r: _Matrices
    direction: int
    r_bias: Tensor
    before: Tensor
    after: Tensor
    cell: Tensor

    def _columns(self, first: int, count: int) -> range:
        hidden = self.after.shape[1]
        return range(first * hidden, (first + count) * hidden)

    def gates(self, x: Tensor, first: int, count: int = 1) -> Tensor:
        return x.sliced({x.rank - 1: self._columns(first, count)})

    def recalled(self, state: Tensor, first: int, count: int) -> Tensor:
        sums = self.r.times(self.b, state, self.direction, self._columns(first, count))
        return sums + self.gates(self.r_bias, first, count)

    def holding(self, x: Tensor) -> Tensor:
        return self.b.stored(x, range(x.rank))


def _rnn(op: Recurrent, step: _Step) -> Stores:
    return [(step.after, step.functions[0](step.projected + step.recalled(step.before, 0, 1)))]


def _gru(op: Recurrent, step: _Step) -> Stores:
    assert isinstance(op, GRU)
    (f, g), candidate = step.functions, step.gates(step.projected, 2)
    if op.linear_before_reset:
        recalled = step.holding(step.recalled(step.before, 0, 3))
        update, reset = (f(step.gates(step.projected, i) + step.gates(recalled, i)) for i in (0, 1))
        candidate += reset * step.gates(recalled, 2)
    else:
        opened = step.holding(f(step.gates(step.projected, 0, 2) + step.recalled(step.before, 0, 2)))
        update = step.gates(opened, 0)
        candidate += step.recalled(step.holding(step.gates(opened, 1) * step.before), 2, 1)
    return [(step.after, apply(lambda z, new, old: (1 - z) * new + z * old, update, g(candidate), step.before))]


def _lstm(op: Recurrent, step: _Step) -> Stores:
    f, g, h = step.functions
    sums = step.holding(step.projected + step.recalled(step.before, 0, 4))
    admit, show, keep = (f(step.gates(sums, i)) for i in range(3))
    cell = keep * step.cell + admit * g(step.gates(sums, 3))
    return [(step.after, show * h(cell)), (step.cell, cell)]


def _function(activation: Activation) -> Function:
    if activation.name not in _ACTIVATIONS:
        raise Declined
    return lambda x: apply(lambda reg: _ACTIVATIONS[activation.name](reg, *activation.parameters), x)


@rule(RNN, GRU, LSTM, dtypes=SINGLES)
def recurrent(
    b: Builder, op: Recurrent, x: Tensor, w: Tensor, r: Tensor, *optional: Tensor | None
) -> tuple[Tensor, ...]:
    if not (w.weights and r.weights and w.rank == r.rank == 3):
        raise Declined
    return _recurrence(b, op, x, _Matrices(swapped(w)), _Matrices(swapped(r)), optional)


@rule(DynamicQuantizeLSTM, dtypes=frozenset({FLOAT32}))
def quantized_lstm(b: Builder, op: LSTM, x: Tensor, w: Tensor, r: Tensor, *rest: Tensor | None) -> tuple[Tensor, ...]:
    def matrices(codes: Tensor, scales: Tensor | None, zeros: Tensor | None) -> _Matrices:
        if not (codes.weights and codes.dtype in BYTES and codes.rank == 3 and scales and zeros):
            raise Declined
        if not {scales.shape, zeros.shape} <= {codes.shape[:1], codes.shape[::2]} or not fits_int32(codes.shape[1]):
            raise Declined
        return _Matrices(codes, Tensor.of(constant(scales).astype(FLOAT32)), Tensor.of(constant(zeros).astype(INT32)))

    if len(rest) != 9:
        raise Declined
    return _recurrence(b, op, x, matrices(w, *rest[5:7]), matrices(r, *rest[7:]), rest[:5])


def _recurrence(
    b: Builder, op: Recurrent, x: Tensor, w: _Matrices, r: _Matrices, optional: Sequence[Tensor | None]
) -> tuple[Tensor, ...]:
    bias, lengths, first_hidden, first_cell, peepholes = (*optional, *[None] * 5)[:5]
    (steps, batch, inputs), hidden, directions = x.shape, op.hidden_size or r.numbers.shape[1], op.directions
    width, state = op.gates * hidden, (directions, batch, hidden)
    expected: list[tuple[Tensor | None, tuple[int, ...]]] = [
        (w.numbers, (directions, inputs, width)),
        (r.numbers, (directions, hidden, width)),
    ]
    expected += [(bias, (directions, 2 * width)), (first_hidden, state), (first_cell, state)]
    if any(given and given.shape != shape for given, shape in expected):
        raise Declined
    if op.layout or op.clip or peepholes or getattr(op, "input_forget", False) or not hidden:
        raise Declined
    if lengths and (lengths.shape != (batch,) or any(length != steps for length in b.numbers(lengths).tolist())):
        raise Declined
    functions = [[_function(activation) for activation in own] for own in op.functions()]
    x, bias = b.stored(x), b.stored(bias or filled(0, FLOAT32, (directions, 2 * width)))
    first_hidden, first_cell = (
        b.viewable(given or filled(0, FLOAT32, state)).widened() for given in (first_hidden, first_cell)
    )

    # A row before the first step and one after the last hold the initial states of the two directions.
    states = b.scratch((steps + 2, *state), FLOAT32, (0, 2, 1, 3))
    last, cells = b.scratch(state, FLOAT32), b.scratch(state, FLOAT32)
    if isinstance(op, LSTM):
        b.store([(cells, first_cell)])
    strands, ends = [], []
    for d in range(directions):
        times = slice(None, None, -1 if d or op.direction == "reverse" else 1)
        own = states.at(1, d).sliced({0: Span.of(times, steps + 2)})
        b.store([(own.at(0, 0), first_hidden.at(0, d))])
        w_bias, r_bias = (bias.at(0, d).sliced({0: range(i * width, (i + 1) * width)}) for i in (0, 1))
        projected = b.stored(w.times(b, x, d, range(width)) + w_bias).sliced({0: Span.of(times, steps)})
        before, after = (own.sliced({0: Span(i, i + steps)}).over_time() for i in (0, 1))
        step = _Step(b, functions[d], projected.over_time(), r, d, r_bias, before, after, cells.at(0, d))
        strands.append(partial({RNN: _rnn, GRU: _gru}.get(type(op), _lstm), op, step))
        ends.append((last.at(0, d), own.at(0, steps)))
    b.recur(steps, *strands)
    for end in ends if b.wants_more else ():
        b.store([end])
    return states.sliced({0: Span(1, steps + 1)}), last, cells
