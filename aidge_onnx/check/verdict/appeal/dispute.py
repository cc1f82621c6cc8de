"""One result on which the two sides differ, and which of our elements another value bears out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.verdict.appeal.witnesses import Witness, built_in
from aidge_onnx.check.verdict.difference import Bound, dense, errors, is_float, measure, peak
from aidge_onnx.check.verdict.tolerance.bounds import bounds_after
from aidge_onnx.check.verdict.tolerance.probing import MANY
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.types import Data

Elements: TypeAlias = Array | None
"""Some of the elements of our result, as a mask. None where not even its type and shape are borne out."""


@dataclass(frozen=True)
class Dispute:
    evaluations: Sequence[Evaluation]
    """Nodes that ran in a row. The result is the last one's."""
    name: str
    ours: Data
    allowed: Bound
    fixed_tolerance: bool
    """`allowed` is the user's, and no other may take its place."""

    @property
    def evaluation(self) -> Evaluation:
        return self.evaluations[-1]

    @property
    def theirs(self) -> Data:
        return self.evaluation.outputs[self.name]

    @property
    def position(self) -> int:
        """Among the outputs in the file."""
        return list(self.evaluation.proto.output).index(self.name)

    def input(self, position: int) -> Data:
        return self.evaluation.input(position)

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.evaluation.attribute(name, default)

    @cached_property
    def undisputed(self) -> Elements:
        return self.near(self.theirs)

    @cached_property
    def built_in(self) -> Witness:
        return built_in(self.evaluation)

    @cached_property
    def _alike(self) -> bool:
        return _alike(self.ours, self.theirs)

    def near(self, value: Data, tolerance: Bound = 0.0) -> Elements:
        """Where ours is `value`, within what is allowed or within `tolerance`."""
        if not _alike(self.ours, value):
            return None
        with np.errstate(all="ignore"):
            bound = np.fmax(self.allowed if self._alike else 0.0, tolerance)
        return np.asarray(errors(dense(self.ours), dense(value)) <= bound)

    def confirmed(self, witness: Evaluation) -> Elements:
        """Where ours is the witness's result."""
        value = witness.outputs[self.name]
        near = self.near(value)
        return near if near is None or near.all() else self.near(value, self.tolerance_of(witness))

    def tolerance_of(self, witness: Evaluation) -> Bound:
        """What is allowed follows from onnxruntime's result, and says little where that is wrong."""
        value = dense(witness.outputs[self.name])
        if value.shape != dense(self.ours).shape or (self.fixed_tolerance and self._alike and is_float(value)):
            return 0.0
        bound = bounds_after(witness, {}, MANY)[self.name]
        # An ill-conditioned node may have any tolerance, and then a match would prove nothing.
        return np.fmin(bound, peak(value) / 64) if is_float(value) else bound

    def between(self, low: Array, high: Array) -> Elements:
        """Where ours lies from `low` to `high`, which may be of any dtype."""
        if not self._alike or not np.shape(self.ours) == low.shape == high.shape:
            return None
        ours = self.ours.astype(np.float64)
        return np.asarray(((low <= ours) & (ours <= high)) | (np.isnan(ours) & (np.isnan(low) | np.isnan(high))))

    def whole_rows(self, elements: Elements) -> Elements:
        """Where one choice decides a whole row, a row that is half of one answer and half of another is neither."""
        op = self.evaluation.op
        if elements is None or not isinstance(op, ops.Hardmax | ops.TopK):
            return elements
        axes = tuple(op.row_axes(elements.ndim)) if isinstance(op, ops.Hardmax) else op.axis
        return np.broadcast_to(elements.all(axes, keepdims=True), elements.shape)


def _alike(ours: Data, other: Data) -> bool:
    return not measure("", ours, other).mismatch


def only(elements: Elements, where: Elements) -> Elements:
    return None if elements is None or where is None else np.asarray(elements & where)


def either(*choices: Elements) -> Elements:
    masks = [elements for elements in choices if elements is not None]
    return np.asarray(np.logical_or.reduce(masks)) if masks else None


def settles(elements: Elements) -> bool:
    return elements is not None and bool(elements.all())
