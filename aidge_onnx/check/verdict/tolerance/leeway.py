"""What another runtime is entitled to on top of a kernel's tolerance: its own arithmetic, and its own precision."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.inside import holds_graphs
from aidge_onnx.check.oracle.original import Evaluation, nodes_within
from aidge_onnx.check.oracle.session import OrtCannotLoad, OrtCannotRun
from aidge_onnx.check.verdict.difference import Bound, dense, errors, is_float, magnitude
from aidge_onnx.check.verdict.tolerance.bounds import bounds_after
from aidge_onnx.check.verdict.tolerance.probing import sum_of_magnitudes
from aidge_onnx.check.verdict.tolerance.terms import FLOAT32_EPSILON
from aidge_onnx.core.accuracy import ARITHMETIC
from aidge_onnx.core.dtypes import BFLOAT16, FLOAT16, FLOAT64, FLOATS, Array
from aidge_onnx.errors import InputError, did_you_mean
from aidge_onnx.ops.convolution import Convolution

PRECISIONS = {"float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8, "tf32": 2.0**-10}
"""The most by which each rounds a number, as a share of it. TF32 may truncate."""
_STORED_AS = {"float16": FLOAT16, "bfloat16": BFLOAT16}
_FAST_RELATIVE, _FAST_ABSOLUTE = 2.0**-16, 2.0**-19
"""Of the usual polynomials for exp, and for tanh, erf and the like, whose errors are a share of 1."""
_RECIPROCAL = 2.0**-19
"""Of an estimate of 1 / x or 1 / sqrt(x) after one step of Newton's."""
_LEAST_NORMAL = 2.0**-126
"""A float32 result below it may be flushed to zero."""
_WINOGRAD, _WINOGRAD_REACH = 2.0**-16, 7
_COORDINATE = 2.0**-11
_WITHOUT_PRODUCTS = "exact", "elementwise", "gated", "periodic", "softmax", "normalization"
_RELATIVE_ONLY = ops.Exp | ops.Pow | ops.Cosh | ops.Softmax


@dataclass(frozen=True)
class Leeway:
    precision: str = "float32"

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            hint = did_you_mean(self.precision, PRECISIONS)
            raise InputError(f"There is no precision {self.precision!r}.{hint} They are {', '.join(PRECISIONS)}.")

    def bounds_after(self, evaluation: Evaluation, bounds: Mapping[str, Bound], probes: int) -> dict[str, Bound]:
        """As the plain `bounds_after`, where the node rounds its inputs and its results to this precision."""
        narrowed = self._narrowed(evaluation)
        share = PRECISIONS[self.precision] * math.sqrt(len(nodes_within(evaluation.node)))
        uncertain = {name: bounds.get(name, 0.0) + share * magnitude(x) for name, x in narrowed.items()}
        after = bounds_after(evaluation, {**bounds, **uncertain}, probes)
        out_of_range = self._range(evaluation, narrowed)
        for name, data in evaluation.outputs.items():
            after[name] = after[name] + out_of_range.get(name, 0.0)
            if is_float(y := dense(data)) and y.size:
                after[name] = after[name] + _approximation(evaluation, name, y) + self._stored(evaluation, y, share)
        return after

    def _narrowed(self, evaluation: Evaluation) -> dict[str, Array]:
        """The inputs that this precision cannot hold. TF32 is for the factors of products alone."""
        if self.precision == "tf32" and evaluation.op.accuracy.kind in _WITHOUT_PRODUCTS:
            return {}
        floats = {name: x for name, x in evaluation.inputs.items() if is_float(x) and x.dtype in FLOATS}
        if isinstance(evaluation.op, ops.Resize | ops.Upsample | ops.Range):  # their other floats decide a shape
            floats = {name: x for name, x in floats.items() if x.ndim > 1}
        return {
            name: x
            for name, x in floats.items()
            if x.dtype == FLOAT64 or self.precision not in ("float32", x.dtype.name)
        }

    def _stored(self, evaluation: Evaluation, y: Array, share: float) -> Bound:
        size, steps = magnitude(y), 1 if evaluation.op.accuracy.kind == "exact" else 2
        if self.precision not in _STORED_AS:  # float64 may lose its digits to float32, but not its range
            if y.dtype == FLOAT64:
                return steps * PRECISIONS["float32"] * size
            return np.where(size < _LEAST_NORMAL, size, 0.0)
        with np.errstate(over="ignore"):
            overflows = np.isinf(size.astype(dtype := _STORED_AS[self.precision]))
        return np.where(overflows, np.inf, steps * share * size + float(ml_dtypes.finfo(dtype).smallest_subnormal))

    def _range(self, evaluation: Evaluation, narrowed: Mapping[str, Array]) -> dict[str, Bound]:
        """What it does to the results that the inputs overflow or vanish at this precision."""
        if narrowed and self.precision in _STORED_AS:
            with suppress(OrtCannotLoad, OrtCannotRun), np.errstate(over="ignore"):
                held = {name: x.astype(_STORED_AS[self.precision]).astype(x.dtype) for name, x in narrowed.items()}
                pairs = {
                    name: (dense(y), dense(evaluation.baseline[name])) for name, y in evaluation.rerun(held).items()
                }
                return {name: errors(a, b) for name, (a, b) in pairs.items() if a.shape == b.shape}
        return {}


def _approximation(evaluation: Evaluation, name: str, y: Array) -> Bound:
    op, accuracy, size = evaluation.op, evaluation.op.accuracy, magnitude(y)
    if accuracy.kind == "exact":
        return 0.0
    if isinstance(op, Convolution) and accuracy.kind == "product" and math.prod(evaluation.input(1).shape[2:]) > 1:
        with suppress(OrtCannotLoad, OrtCannotRun):
            return _WINOGRAD * _largest_nearby(sum_of_magnitudes(evaluation)[name])
    if accuracy.kind == "interpolation":  # a coordinate that is clamped or rounded reaches the next element
        share = min(2 * max(y.shape, default=1) * FLOAT32_EPSILON, _COORDINATE)
        return max(share, _RECIPROCAL) * _largest_nearby(size)
    if accuracy == ARITHMETIC or accuracy.kind in ("sum", "product", "normalization"):
        return _RECIPROCAL * size
    if isinstance(op, _RELATIVE_ONLY) or (accuracy.kind in ("general", "fitted") and not holds_graphs(evaluation.node)):
        return _FAST_RELATIVE * size
    factor = np.minimum(magnitude(evaluation.input(0)), 16) if accuracy.kind == "gated" else 1.0
    return _FAST_RELATIVE * size + _FAST_ABSOLUTE * factor


def _largest_nearby(image: Array) -> Array:
    """Within the reach of one of Winograd's tiles."""
    for axis in range(2, image.ndim):
        padded = np.pad(image, [(_WINOGRAD_REACH,) * 2 if each == axis else (0, 0) for each in range(image.ndim)])
        image = np.lib.stride_tricks.sliding_window_view(padded, 2 * _WINOGRAD_REACH + 1, axis).max(-1)
    return image
