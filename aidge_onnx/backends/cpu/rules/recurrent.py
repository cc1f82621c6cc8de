"""Recurrent layers. The inputs of all steps are projected at once, and one kernel then takes every step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aidge_onnx.backends.cpu.builder import Builder, Declined, Stores
from aidge_onnx.backends.cpu.loops.tensor import Pending, Tensor, apply, filled
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.code import Reg
from aidge_onnx.backends.cpu.rulebook import SINGLES, rule
from aidge_onnx.backends.cpu.rules.elementwise import hard_sigmoid, leaky, relu
from aidge_onnx.backends.cpu.rules.matrix import product, swapped
from aidge_onnx.core.dtypes import FLOAT32
from aidge_onnx.core.sizes import Span
from aidge_onnx.ops.recurrent import GRU, LSTM, RNN, Activation, Recurrent

Function = Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Callable[..., Reg]] = {
    "sigmoid": m.sigmoid,
    "tanh": m.tanh,
    "relu": relu,
    "leakyrelu": leaky,
    "hardsigmoid": hard_sigmoid,
}


@dataclass
class _Step:
    """One turn in one direction. Gates lie side by side along the last axis."""

    b: Builder
    functions: Sequence[Function]
    projected: Tensor
    r: Tensor
    r_bias: Tensor
    before: Tensor
    after: Tensor
    cell: Tensor | None

    def gates(self, x: Tensor, first: int, count: int = 1) -> Tensor:
        hidden = self.after.shape[1]
        return x.sliced({x.rank - 1: range(first * hidden, (first + count) * hidden)})

    def recalled(self, state: Tensor, first: int, count: int) -> Tensor:
        sums = product(self.b, state, self.gates(swapped(self.r), first, count)).expr
        assert isinstance(sums, Pending)
        (((_, content),),) = sums.parts()
        return content + self.gates(self.r_bias, first, count)

    def holding(self, x: Tensor) -> tuple[Tensor, Stores]:
        home = self.b.scratch(x.shape, FLOAT32)
        return home, [(home, x)]


def _rnn(op: Recurrent, step: _Step) -> list[Stores]:
    return [[(step.after, step.functions[0](step.projected + step.recalled(step.before, 0, 1)))]]


def _gru(op: Recurrent, step: _Step) -> list[Stores]:
    assert isinstance(op, GRU)
    (f, g), candidate = step.functions, step.gates(step.projected, 2)
    if op.linear_before_reset:
        recalled, first = step.holding(step.recalled(step.before, 0, 3))
        update, reset = (f(step.gates(step.projected, i) + step.gates(recalled, i)) for i in (0, 1))
        nests, candidate = [first], candidate + reset * step.gates(recalled, 2)
    else:
        opened, first = step.holding(f(step.gates(step.projected, 0, 2) + step.recalled(step.before, 0, 2)))
        remaining, second = step.holding(step.gates(opened, 1) * step.before)
        nests, update, candidate = [first, second], step.gates(opened, 0), candidate + step.recalled(remaining, 2, 1)
    return [
        *nests,
        [(step.after, apply(lambda z, new, old: (1 - z) * new + z * old, update, g(candidate), step.before))],
    ]


def _lstm(op: Recurrent, step: _Step) -> list[Stores]:
    assert step.cell
    f, g, h = step.functions
    sums, first = step.holding(step.projected + step.recalled(step.before, 0, 4))
    admit, show, keep = (f(step.gates(sums, i)) for i in range(3))
    cell = keep * step.cell + admit * g(step.gates(sums, 3))
    return [first, [(step.after, show * h(cell)), (step.cell, cell)]]


def _function(activation: Activation) -> Function:
    if activation.name not in _ACTIVATIONS:
        raise Declined
    return lambda x: apply(lambda reg: _ACTIVATIONS[activation.name](reg, *activation.parameters), x)


@rule(RNN, GRU, LSTM, dtypes=SINGLES)
def recurrent(
    b: Builder, op: Recurrent, x: Tensor, w: Tensor, r: Tensor, *optional: Tensor | None
) -> tuple[Tensor, ...]:
    bias, lengths, first_hidden, first_cell, peepholes = (*optional, *[None] * 5)[:5]
    (steps, batch, inputs), hidden, directions = x.shape, op.hidden_size or r.shape[-1], op.directions
    width, state = op.gates * hidden, (directions, batch, hidden)
    expected = (w, (directions, width, inputs)), (r, (directions, width, hidden)), (bias, (directions, 2 * width))
    if any(given and given.shape != shape for given, shape in (*expected, (first_hidden, state), (first_cell, state))):
        raise Declined
    if (
        op.layout
        or op.clip
        or peepholes
        or getattr(op, "input_forget", False)
        or not (hidden and w.weights and r.weights)
    ):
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
    for d in range(directions):
        times = slice(None, None, -1 if d or op.direction == "reverse" else 1)
        own = states.at(1, d).sliced({0: Span.of(times, steps + 2)})
        b.store([(own.at(0, 0), first_hidden.at(0, d))])
        w_bias, r_bias = (bias.at(0, d).sliced({0: range(i * width, (i + 1) * width)}) for i in (0, 1))
        projected = b.stored(product(b, x, swapped(w.at(0, d))) + w_bias).sliced({0: Span.of(times, steps)})
        before, after = (own.sliced({0: Span(i, i + steps)}).over_time() for i in (0, 1))
        step = _Step(b, functions[d], projected.over_time(), r.at(0, d), r_bias, before, after, cells.at(0, d))
        b.recur(steps, {RNN: _rnn, GRU: _gru, LSTM: _lstm}[type(op)](op, step))
        if b.wants_more:
            b.store([(last.at(0, d), own.at(0, steps))])
    return states.sliced({0: Span(1, steps + 1)}), last, cells
