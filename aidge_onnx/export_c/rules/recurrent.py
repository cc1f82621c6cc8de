import math

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT32
from aidge_onnx.export_c.builder import Builder, rule
from aidge_onnx.export_c.calls import Out, Struct
from aidge_onnx.export_c.syntax import Refused
from aidge_onnx.export_c.tensors import Tensor
from aidge_onnx.ops.recurrent import Activation, Recurrent

_KINDS = [
    "sigmoid",
    "tanh",
    "relu",
    "softsign",
    "softplus",
    "leakyrelu",
    "thresholdedrelu",
    "elu",
    "affine",
    "scaledtanh",
    "hardsigmoid",
]
"""In the order of `activate` in kernels/recurrent.c."""


@rule(ops.RNN, ops.GRU, ops.LSTM)
def recurrent(
    b: Builder, op: Recurrent, x: Tensor, w: Tensor, r: Tensor, *others: Tensor | None
) -> list[Tensor | None]:
    bias, lengths, first_h, first_c, peepholes = [*others, *[None] * 5][:5]
    if not x.size:
        raise Refused("its input is empty")

    def swapped(tensor: Tensor) -> Tensor:
        return tensor.permuted([1, 0, 2]) if op.layout else tensor

    x = swapped(x if x.strides[2] == (x.shape[2] > 1) else b.packed(x))
    (steps, batch, inputs), hidden, directions = x.shape, op.hidden_size or r.shape[-1], op.directions
    rows = op.gates * hidden
    w = b.packed(_expect("W", w, directions, rows, inputs), role="weights")
    r = b.packed(_expect("R", r, directions, rows, hidden), role="recurrence")
    bias = bias or b.constant(np.zeros((directions, 2 * rows), FLOAT32))
    bias = b.packed(_expect("B", bias, directions, 2 * rows), role="bias")
    peepholes = peepholes and b.packed(_expect("P", peepholes, directions, 3 * hidden), role="peepholes")
    lengths = lengths and b.packed(_expect("sequence_lens", lengths, batch), role="lengths")
    shape = (batch, directions, hidden) if op.layout else (directions, batch, hidden)
    firsts = [first_h, first_c][: 1 + isinstance(op, ops.LSTM)]
    given = [_expect("initial state", each, *shape) if each else b.constant(0, dtype=FLOAT32) for each in firsts]
    states = [b.copy(each, Tensor.new(FLOAT32, shape)) for each in given]
    y = b.result(order=(0, 1, 2, 3)) if b.wants(0) else None
    every = y.permuted([1, 2, 0, 3]) if y and op.layout else y  # [step, direction, batch, hidden]
    b.count(directions * steps * batch * rows * (inputs + hidden))
    for d, functions in enumerate(op.functions()):
        fields = {
            **{"steps": steps, "batch": batch, "inputs": inputs, "hidden": hidden, "gates": op.gates},
            "backwards": bool(d) or op.direction == "reverse",
            **{"x_step": x.strides[0], "x_batch": x.strides[1]},
            **({"y_step": every.strides[0], "y_batch": every.strides[2]} if every else {}),
            "state_batch": swapped(states[0]).strides[1],
            "variant": getattr(op, "input_forget", False) or getattr(op, "linear_before_reset", False),
            **{
                name: _activation(each, None if name == "h" else op.clip)
                for name, each in zip("fgh", functions, strict=False)
            },
        }
        weights = [each and each.part(0, d) for each in (w, r, bias, peepholes)]
        h, c = [*(Out(swapped(state).part(0, d)) for state in states), None][:2]
        arguments = *weights, lengths, x, h, c, every and Out(every.part(1, d)), b.scratch(4 * 4 * hidden)
        b.call(f"recurrent_{op.op_type.lower()}", Struct("recurrent_params", fields), *arguments, can_fail=True)
    return [y, *states]


def _expect(what: str, x: Tensor, *shape: int) -> Tensor:
    if x.shape != shape:
        raise ValueError(f"its {what} must have the shape {list(shape)}, not {list(x.shape)}")
    return x


def _activation(function: Activation, clip: float | None) -> tuple[float, ...]:
    alpha, beta = [*map(float, function.parameters), 0.0, 0.0][:2]
    return _KINDS.index(function.name), alpha, beta, float(clip or math.inf)
