"""Tolerances along nodes whose results the other side does not show."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.oracle.session import OrtCannotLoad, OrtCannotRun
from aidge_onnx.check.verdict.difference import Bound, dense, errors, is_float, magnitude, numeric
from aidge_onnx.check.verdict.judge import Judge
from aidge_onnx.check.verdict.tolerance.probing import MANY
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.types import Data

_MARGIN = 32
"""How many times the error that was measured is allowed."""
_HARMLESS = 2.5e-4
"""A bound below this share of its element is left as it is."""


class Span:
    """The worst case grows with each node until it allows anything, since it has all errors pull one way.

    So a shadow of each tensor is computed too, with errors of random signs. The worst case says how the bound is
    spread over the elements, and the shadow how much of it really arrives.
    """

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self.bounds: dict[str, Bound] = {}
        self._shadows: dict[str, Data] = {}
        self._random = np.random.default_rng(0)

    def advance(self, evaluation: Evaluation) -> dict[str, Bound]:
        """How far each result may be off. That is carried on until it is forgotten."""
        own = self._judge.bounds_after(evaluation, {}, MANY)
        uncertain = [name for name in evaluation.inputs if np.any(self.bounds.get(name, 0))]
        worst = self._judge.bounds_after(evaluation, self.bounds, MANY) if uncertain else own
        shadows = self._shadows_after(evaluation) if uncertain else evaluation.outputs
        for name, y in evaluation.outputs.items():
            bound, shadow = worst[name], shadows[name] if shadows else None
            if not is_float(x := dense(y)):  # a truth value may flip, and a code may be one step off
                bound = np.minimum(np.ceil(bound), 1.0) if x.itemsize <= 2 else bound
            elif is_float(y) and (shadow is None or np.shape(shadow) != y.shape):
                self._shadows[name] = self._moved(y, bound)
            elif is_float(y) and shadow is not None:
                bound = _arriving(y, shadow, own[name], bound) if uncertain else bound
                self._shadows[name] = self._moved(shadow, own[name] / _MARGIN, at_least_a_step=True)
            self.bounds[name] = bound
        return {name: self.bounds[name] for name in evaluation.outputs}

    def blur(self, name: str, data: Data, by: Bound) -> None:
        """A tensor that both sides show is known only this well."""
        if np.any(by):
            self.bounds[name], self._shadows[name] = by, self._moved(data, by / 4)

    def forget(self, name: str) -> None:
        self.bounds.pop(name, None)
        self._shadows.pop(name, None)

    def _shadows_after(self, evaluation: Evaluation) -> Mapping[str, Data]:
        """There are none after a tie, whose effect arrives whole."""
        if all(name in self._shadows or not np.any(self.bounds.get(name, 0)) for name in evaluation.inputs):
            with suppress(OrtCannotLoad, OrtCannotRun):
                return evaluation.rerun(
                    {name: self._shadows[name] for name in evaluation.inputs if name in self._shadows}
                )
        return {}

    def _moved(self, y: Array, by: Bound, at_least_a_step: bool = False) -> Array:
        if not np.any(by):
            return y
        with np.errstate(all="ignore"):
            if at_least_a_step:
                by = np.maximum(by, np.minimum(by * _MARGIN, magnitude(np.asarray(np.spacing(np.abs(y))))))
            signs = 2 * self._random.integers(0, 2, y.shape, np.int8) - 1
            return np.asarray(numeric(y) + magnitude(np.asarray(by)) * signs).astype(y.dtype)


def _arriving(y: Array, shadow: Array, own: Bound, worst: Bound) -> Bound:
    with np.errstate(all="ignore"):
        worst = np.broadcast_to(worst, y.shape)
        counted = (worst > 0) & np.isfinite(worst) & (y != 0)
        if not counted.any():
            return worst
        moved = magnitude(errors(shadow, y))
        share = _MARGIN * float(np.minimum(moved[counted] / worst[counted], 1).mean())
        if share >= 1:
            return worst
        likely = own + np.where(np.isfinite(worst), share * worst, worst)
        return np.asarray(np.minimum(worst, np.maximum(likely, np.maximum(_HARMLESS * magnitude(y), 4 * moved))))
