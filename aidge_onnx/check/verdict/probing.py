"""Learning about a node's arithmetic by running it again on changed inputs.

onnxruntime does the running, so that a wrong kernel of ours cannot widen its own tolerance.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

import numpy as np
from onnx import NodeProto

from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.oracle.session import OrtCannotLoad, OrtCannotRun
from aidge_onnx.check.verdict.difference import Bound, dense, errors, is_float, magnitude, numeric, peak
from aidge_onnx.core.dtypes import BOOL, Array
from aidge_onnx.ops.elementwise import Div, Pow, Reciprocal
from aidge_onnx.ops.fused import FusedGemm
from aidge_onnx.ops.matrix import Gemm


def sum_of_magnitudes(evaluation: Evaluation, changed: Mapping[str, Array] | None = None) -> dict[str, Array]:
    """What a sum would give if none of its terms cancelled. `changed` replaces the magnitudes of some inputs."""
    stored = evaluation.proto
    linear = NodeProto(op_type=stored.op_type, domain=stored.domain, input=stored.input, output=stored.output)
    linear.attribute.extend(item for item in stored.attribute if not item.name.startswith("activation"))
    for factor in linear.attribute:
        if factor.f < 0:
            factor.f = -factor.f
    if isinstance(evaluation.op, FusedGemm):
        linear.op_type, linear.domain = Gemm.onnx_name, Gemm.onnx_domain
    inputs = {name: magnitude(x) for name, x in evaluation.inputs.items() if is_float(x)}
    return {name: magnitude(y) for name, y in evaluation.rerun({**inputs, **(changed or {})}, linear).items()}


def pushed(evaluation: Evaluation, bounds: Mapping[str, Bound]) -> dict[str, Bound]:
    """How far each element of each output moves as one input after another goes to the ends of its bound.

    It is infinite where that makes a result finite or not, as at the logarithm of what may be 0.
    """
    moved: dict[str, Bound] = dict.fromkeys(evaluation.outputs, 0.0)
    for name, bound in bounds.items():
        offsets, x = [bound, -bound], evaluation.inputs[name]
        if isinstance(evaluation.op, Div | Pow | Reciprocal) and is_float(x):  # a pole may lie between the ends
            offsets.append(np.where(magnitude(x) <= bound, -x, 0))
        probes = [_changes(evaluation, {name: offset}) for offset in offsets]
        moved = {key: total + reduce(np.maximum, (probe[key] for probe in probes)) for key, total in moved.items()}
    return moved


def shaken(evaluation: Evaluation, bounds: Mapping[str, Bound]) -> dict[str, float]:
    """The most that any element of each output moves as the inputs go to random ends of their bounds."""
    random = np.random.default_rng(0)
    offsets = {
        name: bound * (2 * random.integers(0, 2, np.shape(dense(evaluation.inputs[name])), np.int8) - 1)
        for name, bound in bounds.items()
    }
    return {name: peak(np.asarray(change)) for name, change in _changes(evaluation, offsets).items()}


def _changes(evaluation: Evaluation, offsets: Mapping[str, Bound]) -> dict[str, Bound]:
    changes: dict[str, Bound] = dict.fromkeys(evaluation.outputs, 0.0)
    tensors = {name: x for name in offsets if isinstance(x := evaluation.inputs[name], np.ndarray)}
    try:
        results = evaluation.rerun({name: _offset(x, offsets[name]) for name, x in tensors.items()})
    except (OrtCannotLoad, OrtCannotRun):  # an index was pushed out of range, say
        return changes
    for name, data in evaluation.outputs.items():
        if (after := dense(results[name])).shape == (before := dense(data)).shape:
            changes[name] = errors(after, before)
    return changes


def _offset(x: Array, offset: Bound) -> Array:
    if x.dtype == BOOL:
        return np.asarray(x ^ (np.abs(offset) >= 1))
    with np.errstate(all="ignore"):
        if is_float(x):
            return np.asarray(numeric(x) + offset).astype(x.dtype)
        return np.asarray(x + np.asarray(offset).astype(np.int64).astype(x.dtype), x.dtype)
