"""Recurrent layers, unrolled. Aidge's own keep a state from call to call, and take one step in each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.aidge.lowering import Lowering, dims, rule
from aidge_onnx.aidge.rules.movement import reshaped, sliced
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.elementwise import LeakyReLU, ReLU
from aidge_onnx.ops.recurrent import Recurrent
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.transforms.opsets.rewrites import Results, dtype_of

_MOST_STEPS = 256
"""The time that Aidge takes to infer shapes, which it does on every call, grows with about the cube of the steps."""
_ACTIVATIONS: dict[str, Any] = {
    "relu": ReLU,
    "tanh": ops.Tanh,
    "sigmoid": ops.Sigmoid,
    "softsign": ops.Softsign,
    "softplus": ops.Softplus,
    "leakyrelu": LeakyReLU,
    "elu": ops.Elu,
    "affine": ops.Affine,
    "scaledtanh": ops.ScaledTanh,
    "hardsigmoid": ops.HardSigmoid,
}


@rule(ops.RNN, ops.GRU, ops.LSTM)
def unrolled(op: Recurrent, node: Node, b: Lowering) -> Results:
    x, _, r, _, lengths, *initial = operands(node.inputs, 7 if isinstance(op, ops.LSTM) else 6)

    def swapped(value: Value | None) -> Any:
        return b(ops.Transpose((1, 0, 2)), value) if op.layout else value

    x = swapped(x)
    (steps, batch, _), hidden = dims(x), dims(r)[-1]
    if lengths and ((known := b.data(lengths)) is None or (known != steps).any()):
        raise Inexpressible("its sequences must all have the full length")
    if (count := steps * op.directions) > _MOST_STEPS:
        raise Inexpressible(f"it would be unrolled into {count} steps, and beyond {_MOST_STEPS} Aidge is too slow")
    zeros = np.zeros((op.directions, batch, hidden), dtype_of(x))
    initial = [swapped(value) if value else b.constant(zeros) for value in initial]
    histories, lasts = [], []
    for direction in range(op.directions):
        cell = _Cell(op, node, b, direction)
        states = [b(ops.Gather(), value, np.int64(direction)) for value in initial]
        inputs, history = cell.project(x), {}
        for step in reversed(range(steps)) if direction or op.direction == "reverse" else range(steps):
            states = cell.step(inputs[step], *states)
            history[step] = states[0]
        histories.append([history[step] for step in range(steps)])
        lasts.append(states)
    y = _stacked(b, [h for step in zip(*histories, strict=True) for h in step], (steps, *zeros.shape))
    y = b(ops.Transpose((2, 0, 1, 3)), y) if op.layout else y
    return [y, *(swapped(_stacked(b, states, zeros.shape)) for states in zip(*lasts, strict=True))]


def _stacked(b: Lowering, parts: Sequence[Value], shape: Sequence[int]) -> Value:
    return reshaped(b, b(ops.Concat(0), *parts) if len(parts) > 1 else parts[0], shape)


class _Cell:
    """One direction of a layer."""

    def __init__(self, op: Recurrent, node: Node, b: Lowering, direction: int) -> None:
        self.op, self.b, self.functions = op, b, op.functions()[direction]
        _, w, r, bias, _, _, _, peepholes = operands(node.inputs, 8)
        self.w, self.r, bias, peepholes = (
            v and b(ops.Gather(), v, np.int64(direction)) for v in (w, r, bias, peepholes)
        )
        biases: Sequence[Value | None] = self._split(bias, 2, 0) if bias else (None, None)
        self.w_bias, self.r_bias = biases
        self.peepholes = self._split(peepholes, 3, 0) if peepholes else None
        self._cuts: dict[tuple[Value, int], Value] = {}

    def project(self, x: Value) -> list[Value]:
        """What each step takes from the input."""
        steps, batch, _ = dims(x)
        return self._split(self._dense(reshaped(self.b, x, [steps * batch, -1]), self.w, self.w_bias), steps, 0)

    def step(self, wx: Value, h: Value, c: Value | None = None) -> list[Value]:
        if isinstance(self.op, ops.GRU):
            return [self._gru(self.op, wx, h)]
        sums = self.b(ops.Add(), wx, self._dense(h, self.r, self.r_bias))
        return self._lstm(self.op, sums, c) if isinstance(self.op, ops.LSTM) else [self._activate(0, sums)]

    def _gru(self, op: ops.GRU, wx: Value, h: Value) -> Value:
        b, n = self.b, dims(h)[1]

        def recalled(state: Value, start: int, end: int) -> Value:
            return self._dense(state, *(v and self._rows(v, start, end) for v in (self.r, self.r_bias)))

        gates, candidate = b.several(ops.Split(1), [wx, [2 * n, n]], [True, True])
        update, reset = self._split(self._activate(0, b(ops.Add(), gates, recalled(h, 0, 2 * n))), 2, 1)
        if op.linear_before_reset:
            memory = b(ops.Mul(), reset, recalled(h, 2 * n, 3 * n))
        else:
            memory = recalled(b(ops.Mul(), reset, h), 2 * n, 3 * n)
        new = self._activate(1, b(ops.Add(), candidate, memory))
        return b(ops.Add(), new, b(ops.Mul(), update, b(ops.Sub(), h, new)))

    def _lstm(self, op: ops.LSTM, sums: Value, c: Value | None) -> list[Value]:
        b, parts = self.b, self._split(sums, 4, 1)

        def gate(k: int, c: Value | None) -> Value:
            total = b(ops.Add(), parts[k], b(ops.Mul(), self.peepholes[k], c)) if self.peepholes else parts[k]
            return self._activate(0, total)

        admit = gate(0, c)
        keep = b(ops.Sub(), 1, admit) if op.input_forget else gate(2, c)
        c = b(ops.Add(), b(ops.Mul(), keep, c), b(ops.Mul(), admit, self._activate(1, parts[3])))
        return [b(ops.Mul(), gate(1, c), self._activate(2, c, clips=False)), c]

    def _rows(self, value: Value, start: int, end: int) -> Value:
        """Cut once, so that all steps share the weights."""
        if (value, start) not in self._cuts:
            self._cuts[value, start] = sliced(self.b, value, 0, start, end)
        return self._cuts[value, start]

    def _dense(self, x: Value, w: Value | None, bias: Value | None) -> Value:
        return self.b(ops.Gemm(transB=True), x, w, bias)

    def _split(self, x: Value, count: int, axis: int) -> list[Value]:
        return list(filter(None, self.b.several(ops.Split(axis, num_outputs=count), [x], [True] * count)))

    def _activate(self, position: int, x: Value, clips: bool = True) -> Value:
        name, parameters = self.functions[position]
        if name not in _ACTIVATIONS:
            raise Inexpressible(f"Aidge has no activation {name}")
        if clips and self.op.clip is not None:
            x = self.b(ops.Clip(), x, -self.op.clip, self.op.clip)
        return self.b(_ACTIVATIONS[name](*parameters), x)
