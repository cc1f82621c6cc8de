"""How large the sums get that a recurrent layer hands to its activations."""

import numpy as np

from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.verdict.difference import Bound
from aidge_onnx.core.dtypes import FLOAT64, Array
from aidge_onnx.ops.recurrent import GRU, LSTM, Recurrent

_BOUNDED = {"sigmoid", "tanh", "softsign", "scaledtanh", "hardsigmoid"}


def largest_sums(evaluation: Evaluation) -> Array:
    """[step, direction, batch]: of the inputs' share in them, up to that step."""
    op, x, w = evaluation.op, evaluation.input(0).astype(FLOAT64), evaluation.input(1).astype(FLOAT64)
    assert isinstance(op, Recurrent)
    sums = (x.swapaxes(0, 1) if op.layout else x)[:, None] @ w.swapaxes(1, 2)
    if (bias := evaluation.input(3)) is not None:
        sums += bias.astype(FLOAT64).reshape(len(w), 2, 1, -1).sum(1)
    largest: Array = np.abs(np.where(np.isfinite(sums), sums, 0)).max(-1, initial=0)
    for d in range(op.directions):
        in_order = largest[:: -1 if d or op.direction == "reverse" else 1, d]
        in_order[...] = np.maximum.accumulate(in_order)
    return largest


def behind_gates(evaluation: Evaluation, name: str) -> Bound:
    """For each element of a result, the most that its gates hold back, where no activation keeps that below 1."""
    op = evaluation.op
    if not isinstance(op, GRU | LSTM) or evaluation.input(1).dtype.kind in "iu":
        return 0.0
    if all(function.name in _BOUNDED for own in op.functions() for function in own):
        return 0.0
    largest = np.minimum(largest_sums(evaluation), op.clip or np.inf)
    largest = largest if evaluation.outputs[name].ndim == 4 else largest.max(0, initial=0)
    return (np.moveaxis(largest, -1, 0) if op.layout else largest)[..., None]
