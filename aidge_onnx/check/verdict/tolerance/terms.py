"""The size of the terms that each element of a result is made of. Rounding is a share of that, not of the result."""

from __future__ import annotations

import math
from functools import cached_property

import ml_dtypes
import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.verdict.difference import Bound, dense, is_float, magnitude, peak
from aidge_onnx.check.verdict.tolerance.probing import (
    Changes,
    shaken,
    sum_of_magnitudes,
    widened,
    with_shaken_attributes,
)
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, Array

FLOAT32_EPSILON = float(np.finfo(FLOAT32).eps)
SHAKE = 256
"""By how many machine epsilons a probe moves an input: far above rounding, and far below a fault."""
_COORDINATE_SHAKE = 4
_QUANTIZING_SHAKE = 32
"""A larger probe would flip many codes that no rounding reaches."""
_ROOMY = 1e25
_MOST_SMOOTH = 16
"""A result that moves by more than this many times what its inputs did has jumped."""


class Terms:
    """Of one node, found when they are first asked for."""

    def __init__(self, evaluation: Evaluation, probes: int) -> None:
        self.evaluation, self.op, self._probes = evaluation, evaluation.op, probes
        floats = [
            x for data in (*evaluation.inputs.values(), *evaluation.outputs.values()) if is_float(x := dense(data))
        ]
        self.unit = float(np.finfo(FLOAT64).eps) if all(x.dtype == FLOAT64 for x in floats) else FLOAT32_EPSILON
        """The machine epsilon of its arithmetic. Narrow floats are calculated in float32."""

    def result(self, name: str) -> Array:
        return _with_room(magnitude(dense(self.evaluation.outputs[name])))

    def summed(self, name: str) -> Array:
        """For a node that only adds and multiplies: the sum of their magnitudes."""
        return _with_room(sum_of_magnitudes(self.evaluation)[name])

    def probed(self, name: str) -> Bound:
        """For any node: about the root of the sum of their squares, from what a slight change of them does."""
        moved = self._moved[name]
        return _with_room(np.where(np.isfinite(moved), moved, 0)) / (SHAKE * self.unit)

    @cached_property
    def _moved(self) -> Changes:
        kind = self.op.accuracy.kind
        share = (_QUANTIZING_SHAKE if kind == "quantizing" else SHAKE) * self.unit
        if kind == "fitted":
            return with_shaken_attributes(self.evaluation, SHAKE * FLOAT32_EPSILON, self._probes)
        evaluation = widened(self.evaluation)
        floats = {name: x for name, x in evaluation.inputs.items() if is_float(x)}
        bounds: dict[str, Bound] = {name: max(share, epsilon(x)) * magnitude(x) for name, x in floats.items()}
        if kind == "interpolation":  # its other inputs are coordinates, which round against the size of the image
            for name in floats.keys() - evaluation.proto.input[:1]:
                bounds[name] = _COORDINATE_SHAKE * epsilon(floats[name]) * (1 + magnitude(floats[name]))
        if isinstance(self.op, ops.MoE | ops.QMoE):  # equal logits stay equal: both sides break that tie alike
            bounds[evaluation.proto.input[1]] *= _is_alone_in_row(evaluation.input(1))
        if isinstance(self.op, ops.Attention) and is_float(mask := self.evaluation.input(3)):
            bounds[evaluation.proto.input[3]] *= ~is_least(mask)  # onnxruntime takes that very number for infinity
        moved = shaken(evaluation, bounds, self._probes)
        if kind == "quantizing" and is_float(evaluation.input(0)) and self._jumped(moved):
            # One flip at a tie brings on others, so that any operand may be a step off.
            x = magnitude(evaluation.input(0))
            bounds[evaluation.proto.input[0]] = np.broadcast_to(x.max(initial=0) / 255, x.shape)
            stepped = shaken(evaluation, bounds, self._probes)
            return {name: np.maximum(moved[name], stepped[name]) for name in moved}
        return moved

    def _jumped(self, moved: Changes) -> bool:
        smooth = _MOST_SMOOTH * SHAKE * self.unit
        results = {name: y for name, y in self.evaluation.outputs.items() if is_float(y)}
        return any(np.any(moved[name] > smooth * peak(y)) for name, y in results.items())


def _with_room(sizes: Array) -> Array:
    """A tolerance that overflowed would allow anything."""
    return sizes.astype(FLOAT64) if sizes.max(initial=0) > _ROOMY else sizes


def is_least(x: Array) -> Array:
    return np.asarray(x == ml_dtypes.finfo(x.dtype).min)


def _is_alone_in_row(x: Array) -> Array:
    return np.asarray((x[..., None] == x[..., None, :]).sum(-1) == 1)


def epsilon(array: Array) -> float:
    return float(ml_dtypes.finfo(array.dtype).eps)


def cancelling(length: float) -> float:
    """The error of a sum, in machine epsilons of the sum of its terms' magnitudes."""
    return 8 + min(math.sqrt(length), 64)


def piling_up(length: float) -> float:
    """Its error in machine epsilons of the result: partial sums grow where little cancels, and equal terms round alike.

    A sum that drifts by more than a thousandth is wrong, however long it is.
    """
    return min(2 * math.sqrt(length) + length / 16, 8192)
