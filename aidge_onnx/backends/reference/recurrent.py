from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from aidge_onnx.backends.reference.operands import expect_indices, expect_shape
from aidge_onnx.backends.reference.quantize import dynamic_quantize_linear
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT32, FLOATS, Array
from aidge_onnx.ops.quantize import DynamicQuantizeLinear
from aidge_onnx.ops.recurrent import GRU, LSTM, RNN, Activation, DynamicQuantizeLSTM, Recurrent

Function: TypeAlias = Callable[[Array], Array]
Cell: TypeAlias = Callable[..., tuple[Array, ...]]
"""One step: (direction, W x + its bias, *states) gives the new states, the hidden one first."""

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "leakyrelu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "thresholdedrelu": lambda x, alpha: np.where(x < alpha, 0, x),
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "scaledtanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "hardsigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
}


def _function(activation: Activation, clip: float | None) -> Function:
    function = _FUNCTIONS[activation.name]
    return lambda x: function(x if clip is None else np.clip(x, -clip, clip), *activation.parameters)


def _functions(op: Recurrent) -> list[list[Function]]:
    return [[_function(activation, op.clip) for activation in direction] for direction in op.functions()]


def _biases(op: Recurrent, x: Array, w: Array, r: Array, b: Array | None) -> list[Array]:
    """Those of W and those of R, once the shapes of all weights are checked."""
    hidden = r.shape[-1] if op.hidden_size is None else op.hidden_size
    expect_shape("W", w, (op.directions, op.gates * hidden, x.shape[-1]))
    expect_shape("R", r, (op.directions, op.gates * hidden, hidden))
    expect_shape("B", b, shape := (op.directions, 2 * op.gates * hidden))
    return np.split(np.zeros(shape, x.dtype) if b is None else b, 2, axis=1)


def _unroll(
    op: Recurrent, cell: Cell, x: Array, w: Array, bias: Array, lengths: Array | None, initial: Sequence[Array | None]
) -> tuple[Array, ...]:
    """Every hidden state, which is 0 past the end of a sequence, and the last states."""

    def swapped(array: Array) -> Array:
        return array.swapaxes(0, 1) if op.layout else array

    x = swapped(x)
    (steps, batch, _), hidden = x.shape, w.shape[1] // op.gates
    last = np.zeros((len(initial), op.directions, batch, hidden), x.dtype)
    for state, given in zip(map(swapped, last), initial, strict=True):
        expect_shape("initial state", given, state.shape)
        state[...] = 0 if given is None else given
    lengths = np.full(batch, steps) if lengths is None else lengths
    expect_shape("sequence_lens", lengths, (batch,))
    expect_indices("sequence length", lengths, steps + 1)
    y, rows = np.zeros((steps, op.directions, batch, hidden), x.dtype), np.arange(batch)
    for d in range(op.directions):
        projected, states = np.tensordot(x, w[d].T, 1) + bias[d], tuple(last[:, d].copy())
        for step in range(lengths.max(initial=0)):
            # Backwards, each sequence starts at its own end. The states of one that has ended are 0.
            running = step < lengths
            t = np.where(running, lengths - 1 - step, step) if d or op.direction == "reverse" else step
            states = cell(d, projected[t, rows], *states)
            if not running.all():
                states = tuple(np.where(running[:, None], states, 0))
            y[t, d, rows] = states[0]
            if (ending := lengths == step + 1).any():
                last[:, d, ending] = np.stack(states)[:, ending]
    last[:, :, lengths == 0] = 0  # a sequence without steps has no last output
    return y.transpose(2, 0, 1, 3) if op.layout else y, *map(swapped, last)


@register_forward(RNN, "reference", FLOATS)
def rnn(
    op: RNN,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
) -> tuple[Array, ...]:
    functions, (wb, rb) = _functions(op), _biases(op, x, w, r, b)

    def cell(d: int, wx: Array, h: Array) -> tuple[Array]:
        return (functions[d][0](wx + h @ r[d].T),)

    return _unroll(op, cell, x, w, wb + rb, lengths, [initial_h])


@register_forward(GRU, "reference", FLOATS)
def gru(
    op: GRU,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
) -> tuple[Array, ...]:
    functions, (wb, rb), n = _functions(op), _biases(op, x, w, r, b), r.shape[-1]
    gates, candidate = slice(2 * n), slice(2 * n, None)

    def cell(d: int, wx: Array, h: Array) -> tuple[Array]:
        f, g = functions[d]
        opened = f(wx[:, gates] + h @ r[d, gates].T + rb[d, gates])
        update, reset = opened[:, :n], opened[:, n:]
        if op.linear_before_reset:
            recalled = reset * (h @ r[d, candidate].T + rb[d, candidate])
        else:
            recalled = (reset * h) @ r[d, candidate].T + rb[d, candidate]
        return ((1 - update) * g(wx[:, candidate] + recalled) + update * h,)

    return _unroll(op, cell, x, w, wb, lengths, [initial_h])


@register_forward(LSTM, "reference", FLOATS)
def lstm(
    op: LSTM,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    peepholes: Array | None = None,
    *,
    recall: Function = np.asarray,
) -> tuple[Array, ...]:
    """`recall` is what the hidden state goes through on its way back in, such as quantization."""
    functions, (wb, rb), n = _functions(op), _biases(op, x, w, r, b), r.shape[-1]
    squash = [_function(direction[2], None) for direction in op.functions()]  # only gates are clipped, not the cell
    expect_shape("P", peepholes, (op.directions, 3 * n))

    def cell(d: int, wx: Array, h: Array, c: Array) -> tuple[Array, Array]:
        f, g, _ = functions[d]
        sums = (wx + recall(h) @ r[d].T).reshape(len(h), 4, n)

        def gate(k: int, c: Array) -> Array:
            return f(sums[:, k] if peepholes is None else sums[:, k] + peepholes[d, k * n : (k + 1) * n] * c)

        admit = gate(0, c)
        c = (1 - admit if op.input_forget else gate(2, c)) * c + admit * g(sums[:, 3])
        return gate(1, c) * squash[d](c), c

    return _unroll(op, cell, x, w, wb + rb, lengths, [initial_h, initial_c])


@register_forward(DynamicQuantizeLSTM, "reference", [FLOAT32])
def dynamic_quantize_lstm(
    op: DynamicQuantizeLSTM,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None,
    lengths: Array | None,
    initial_h: Array | None,
    initial_c: Array | None,
    peepholes: Array | None,
    w_scale: Array,
    w_zero: Array,
    r_scale: Array,
    r_zero: Array,
) -> tuple[Array, ...]:
    # In float64, so that codes which cancel exactly do so at any scale.
    def real(weights: Array, scale: Array, zero: Array) -> Array:
        """The parameters are by direction, or by direction and column."""
        scale, zero = (p.reshape(len(weights), 1, -1).astype(np.float64) for p in (scale, zero))
        return np.asarray((weights - zero) * scale).mT

    def rounded(x: Array) -> Array:
        codes, scale, zero = dynamic_quantize_linear(DynamicQuantizeLinear(), x.astype(FLOAT32))
        return np.asarray((codes - zero.astype(np.float64)) * scale)

    w, r = real(w, w_scale, w_zero), real(r, r_scale, r_zero)
    x = np.concatenate([rounded(x[: (read := len(x) if lengths is None else lengths.max(initial=0))]), x[read:]])
    return tuple(
        y.astype(FLOAT32) for y in lstm(op, x, w, r, b, lengths, initial_h, initial_c, peepholes, recall=rounded)
    )
