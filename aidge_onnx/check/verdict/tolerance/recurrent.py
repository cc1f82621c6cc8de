"""How large the sums get that a recurrent layer hands to its activations."""

import numpy as np

from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.verdict.difference import Bound
from aidge_onnx.core.dtypes import FLOAT64, Array
from aidge_onnx.ops.recurrent import GRU, LSTM, Activation, Recurrent


def input_sums(evaluation: Evaluation) -> Array:
    """[step, direction, batch, gate, unit]: what the inputs and the biases give. 0 where that is not finite."""
    op, x, w = evaluation.op, evaluation.input(0).astype(FLOAT64), evaluation.input(1).astype(FLOAT64)
    assert isinstance(op, Recurrent)
    sums = (x.swapaxes(0, 1) if op.layout else x)[:, None] @ w.swapaxes(1, 2)
    if (bias := evaluation.input(3)) is not None:
        sums += bias.astype(FLOAT64).reshape(len(w), 2, 1, -1).sum(1)
    limit = op.clip or np.inf
    return (
        np.where(np.isfinite(sums), sums, 0)
        .clip(-limit, limit)
        .reshape(*sums.shape[:3], op.gates, w.shape[1] // op.gates)
    )


def largest_so_far(evaluation: Evaluation, name: str, sizes: Array) -> Array:
    """Of [step, direction, batch, unit], for each element of a result."""
    op, largest = evaluation.op, sizes.copy()
    assert isinstance(op, Recurrent)
    for d in range(op.directions):
        in_order = largest[:: -1 if d or op.direction == "reverse" else 1, d]
        in_order[...] = np.maximum.accumulate(in_order)
    largest = largest if evaluation.outputs[name].ndim == 4 else largest.max(0, initial=0)
    return np.moveaxis(largest, -2, 0) if op.layout else largest


def behind_gates(evaluation: Evaluation, name: str) -> Bound:
    """The largest candidate that the gates of each unit have held back, where no activation keeps it below 1."""
    op = evaluation.op
    if not isinstance(op, GRU | LSTM) or evaluation.input(1).dtype.kind in "iu":
        return 0.0
    slopes = np.array([_slopes(functions[1]) for functions in op.functions()])
    if not slopes.any():
        return 0.0
    sums = input_sums(evaluation)[..., -1, :]
    below, above = slopes.T[..., None, None]
    return largest_so_far(evaluation, name, np.abs(sums * np.where(sums < 0, below, above)))


def _slopes(function: Activation) -> tuple[float, float]:
    """Far below 0, and far above."""
    match function.name:
        case "relu" | "thresholdedrelu" | "elu" | "softplus":
            return 0, 1
        case "leakyrelu":
            return function.parameters[0], 1
        case "affine":
            return function.parameters[0], function.parameters[0]
    return 0, 0
