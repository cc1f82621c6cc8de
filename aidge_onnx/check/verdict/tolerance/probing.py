"""Learning about a node's arithmetic by running it again on changed inputs.

onnxruntime does the running, so that a wrong kernel of ours cannot widen its own tolerance.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce

import numpy as np
from onnx import NodeProto, numpy_helper

from aidge_onnx import ops
from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.oracle.session import OrtCannotLoad, OrtCannotRun
from aidge_onnx.check.verdict.difference import Bound, dense, errors, is_float, magnitude, numeric
from aidge_onnx.core.dtypes import BOOL, FLOAT32, HALVES, Array
from aidge_onnx.core.types import Data

FEW, SOME, MANY = 2, 8, 10
"""How many random probes are run at first, next, and before a result is called wrong: a few may cancel by chance.

Only with MANY are the graphs inside a node run with noise, and is another runtime given its leeway.
"""
Changes = dict[str, Bound]
"""How far each element of each output has moved."""
_SUMMED_ATTRIBUTES = "coefficients", "intercepts", "rho", "_weights", "base_values"


def sum_of_magnitudes(evaluation: Evaluation, changed: Mapping[str, Array] | None = None) -> dict[str, Array]:
    """What a sum would give if none of its terms cancelled. `changed` replaces the magnitudes of some inputs."""
    stored = evaluation.proto
    linear = NodeProto(op_type=stored.op_type, domain=stored.domain, input=stored.input, output=stored.output)
    linear.attribute.extend(item for item in stored.attribute if not item.name.startswith("activation"))
    for factor in linear.attribute:
        if factor.f < 0:
            factor.f = -factor.f
    if isinstance(evaluation.op, ops.FusedGemm):
        linear.op_type, linear.domain = ops.Gemm.onnx_name, ops.Gemm.onnx_domain
    inputs = {name: magnitude(x) for name, x in evaluation.inputs.items() if is_float(x)}
    sums = evaluation.rerun({**inputs, **(changed or {})}, linear)
    return {name: np.asarray(np.nan_to_num(np.abs(y))) for name, y in sums.items()}


def widened(evaluation: Evaluation) -> Evaluation:
    """In float32 where it has 16-bit floats, which are too coarse to show a slight change. As it is if it cannot be."""
    wide = {name: x.astype(FLOAT32) for name, x in evaluation.inputs.items() if is_float(x) and x.dtype in HALVES}
    if wide:
        with suppress(OrtCannotLoad, OrtCannotRun):
            return replace(evaluation, inputs={**evaluation.inputs, **wide}, outputs=evaluation.rerun(wide))
    return evaluation


def pushed(evaluation: Evaluation, bounds: Mapping[str, Bound]) -> Changes:
    """As one input after another goes to the ends of its bound.

    It is infinite where that makes a result finite or not, as at the logarithm of what may be 0.
    """
    moved: Changes = dict.fromkeys(evaluation.outputs, 0.0)
    for name, bound in bounds.items():
        offsets, x = [bound, -bound], evaluation.inputs[name]
        if isinstance(evaluation.op, ops.Div | ops.Pow | ops.Reciprocal) and is_float(x):  # a pole may lie between
            offsets.append(np.where(magnitude(x) <= bound, -x, 0))
        most = _largest(_changes(evaluation, {name: offset}) for offset in offsets)
        moved = {key: total + most[key] for key, total in moved.items()}
    return moved


def shaken(evaluation: Evaluation, bounds: Mapping[str, Bound], probes: int) -> Changes:
    """The most, as each element of the inputs goes to a random point near an end of its bound."""
    random = np.random.default_rng(0)
    shapes = {name: np.shape(dense(evaluation.inputs[name])) for name in bounds}
    return _largest(
        _changes(evaluation, {name: bound * jitter(random, shapes[name]) for name, bound in bounds.items()})
        for _ in range(probes)
    )


def with_shaken_attributes(evaluation: Evaluation, share: float, probes: int) -> Changes:
    """The most, as the numbers that a fitted model adds up are off by about this share of themselves."""
    random = np.random.default_rng(0)

    def shake(numbers: Array) -> Array:
        return np.asarray(numbers * (1 + share * jitter(random, numbers.shape)), numbers.dtype)

    return _largest(_changes(evaluation, {}, _with_attributes(evaluation.proto, shake)) for _ in range(probes))


def jitter(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Of either sign, and from 1 to 2 in size. Equal sizes would often cancel exactly."""
    uniform = np.asarray(random.random(shape, np.float32) * 2 - 1)
    return np.asarray(uniform + np.copysign(np.float32(1), uniform))


def _with_attributes(node: NodeProto, change: Callable[[Array], Array]) -> NodeProto:
    variant = NodeProto()
    variant.CopyFrom(node)
    for item in variant.attribute:
        if item.name.endswith(_SUMMED_ATTRIBUTES) and item.floats:
            item.floats[:] = change(np.array(item.floats))
        elif item.name.removesuffix("_as_tensor").endswith(_SUMMED_ATTRIBUTES) and item.HasField("t"):
            item.t.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(item.t))))
    return variant


def _largest(probes: Iterable[Changes]) -> Changes:
    return reduce(lambda most, probe: {name: np.maximum(most[name], probe[name]) for name in most}, probes)


def _changes(evaluation: Evaluation, offsets: Mapping[str, Bound], proto: NodeProto | None = None) -> Changes:
    changes: Changes = dict.fromkeys(evaluation.outputs, 0.0)
    tensors = {name: x for name in offsets if isinstance(x := evaluation.inputs[name], np.ndarray)}
    try:
        results = evaluation.rerun({name: offset_by(x, offsets[name]) for name, x in tensors.items()}, proto)
        baseline: Mapping[str, Data] = evaluation.baseline
    except (OrtCannotLoad, OrtCannotRun):  # an index was pushed out of range, say
        return changes
    for name, data in evaluation.outputs.items():
        if (after := dense(results[name])).shape == (before := dense(baseline[name])).shape == dense(data).shape:
            changes[name] = errors(after, before)
    return changes


def offset_by(x: Array, offset: Bound) -> Array:
    if x.dtype == BOOL:
        return np.asarray(x ^ (np.abs(offset) >= 1))
    with np.errstate(all="ignore"):
        if is_float(x):
            return np.asarray(numeric(x) + offset).astype(x.dtype)
        return np.asarray(x + np.asarray(offset).astype(np.int64).astype(x.dtype), x.dtype)
