"""How far two right kernels may be apart on equal inputs, by the kind of the operator's `accuracy`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

import ml_dtypes
import numpy as np

from aidge_onnx.check.oracle.original import Evaluation, nodes_within
from aidge_onnx.check.oracle.session import OrtCannotLoad, OrtCannotRun
from aidge_onnx.check.verdict.difference import Bound, dense, is_float, magnitude, peak
from aidge_onnx.check.verdict.probing import shaken, sum_of_magnitudes
from aidge_onnx.core.accuracy import Kind
from aidge_onnx.core.dtypes import FLOAT32, Array
from aidge_onnx.ops.convolution import Convolution, ConvTranspose
from aidge_onnx.ops.matrix import Einsum
from aidge_onnx.ops.qlinear import MicrosoftQuantizeLinear
from aidge_onnx.ops.quantize import QuantizeLinear
from aidge_onnx.ops.reduction import CumSum

Formula: TypeAlias = Callable[[Evaluation, str], Bound]
"""The error that one output may have, in units of the machine epsilon."""
QUANTIZERS = QuantizeLinear, MicrosoftQuantizeLinear
_FLOAT32_EPSILON = float(np.finfo(FLOAT32).eps)


def rounding(evaluation: Evaluation) -> dict[str, Bound]:
    """For each output. Whatever is not a float is exact."""
    floats = {name: y for name, data in evaluation.outputs.items() if is_float(y := dense(data))}
    bounds: dict[str, Bound] = dict.fromkeys(evaluation.outputs, 0.0)
    if floats and evaluation.op.accuracy.kind != "exact":
        with np.errstate(all="ignore"):
            bounds |= {name: _bound(evaluation, name, y) for name, y in floats.items()}
    return bounds


def epsilon(array: Array) -> float:
    return float(ml_dtypes.finfo(array.dtype).eps)


def _bound(evaluation: Evaluation, name: str, y: Array) -> Bound:
    accuracy = evaluation.op.accuracy
    try:
        units = _FORMULAS[accuracy.kind](evaluation, name) + accuracy.floor
    except (OrtCannotLoad, OrtCannotRun):
        units = _general(evaluation, name)
    own = ml_dtypes.finfo(y.dtype)
    if y.itemsize >= 4:  # a kernel may flush what is below the smallest normal number to zero
        return float(own.eps) * units + float(own.tiny)
    # Narrow floats are calculated in float32, and then rounded once.
    return _FLOAT32_EPSILON * units + float(own.eps) * magnitude(y) + float(own.smallest_subnormal)


def _elementwise(evaluation: Evaluation, name: str) -> Bound:
    return evaluation.op.accuracy.ulps * magnitude(evaluation.outputs[name])


def _gated(evaluation: Evaluation, name: str) -> Bound:
    return 8 * magnitude(evaluation.input(0))


def _product(evaluation: Evaluation, name: str) -> Bound:
    x, w, y = evaluation.input(0), evaluation.input(1), evaluation.outputs[name]
    total = sum_of_magnitudes(evaluation)[name]
    if not isinstance(evaluation.op, Convolution):
        length = max(x.shape[-2:]) if evaluation.attribute("transA") else x.shape[-1]
    else:
        length = w.size // max(1, w.shape[1 if isinstance(evaluation.op, ConvTranspose) else 0])
        if math.prod(w.shape[2:]) > 1:  # Winograd's and Fourier's methods spread rounding over neighbours
            total = total.max(axis=tuple(range(2, y.ndim)), keepdims=True, initial=0)
    activation = 8 * magnitude(y) + 4 if evaluation.attribute("activation") not in (None, "Relu") else 0
    # Each addition rounds a partial sum. Those are largest where little cancels, and then the result is large too.
    bound: Bound = 8 * total + math.sqrt(length) * (total + 2 * magnitude(y)) + activation
    return bound


def _sum(evaluation: Evaluation, name: str) -> Bound:
    size, y = evaluation.input(0).size, evaluation.outputs[name]
    window = max(y.shape) if isinstance(evaluation.op, CumSum) else math.prod(evaluation.attribute("kernel_shape", ()))
    if isinstance(evaluation.op, Einsum):
        window = max(max(x.shape, default=1) for x in evaluation.inputs.values())
    length = max(window, size // max(1, y.size), len(evaluation.proto.input))
    return _growth(length) * sum_of_magnitudes(evaluation)[name]


def _growth(length: float) -> float:
    """Errors of a sum mostly cancel, but those of equal terms add up."""
    return 4 + 2 * math.sqrt(length) + length / 32


def _softmax(evaluation: Evaluation, name: str) -> Bound:
    y = magnitude(evaluation.outputs[name])
    length = y.size / max(1.0, float(y.sum()))  # each row sums to 1
    bound: Bound = y * (8 + _growth(length) + magnitude(np.log(y)))
    return bound


def _batch_normalization(evaluation: Evaluation, name: str) -> Bound:
    if len(evaluation.proto.output) > 1:  # in training
        return _general(evaluation, name)
    return 8 * sum_of_magnitudes(evaluation, {evaluation.proto.input[3]: -magnitude(evaluation.input(3))})[name]


def _interpolation(evaluation: Evaluation, name: str) -> Bound:
    """The rounding of a coordinate grows with its size, and moves the result by a share of the whole range."""
    x = evaluation.input(0)
    return (16 + 2 * int(max(x.shape[2:] or x.shape))) * peak(x)


def _quantizing(evaluation: Evaluation, name: str) -> Bound:
    """It quantizes to 8 bits on the way, where one step may flip."""
    return peak(evaluation.outputs[name]) / 128 / _FLOAT32_EPSILON


def _general(evaluation: Evaluation, name: str) -> Bound:
    """For any other node: a share of its largest result, and what it makes of rounding in its inputs."""
    y = dense(evaluation.outputs[name])
    floats: Mapping[str, Array] = {key: x for key, x in evaluation.inputs.items() if is_float(x)}
    length = min(max((x.size for x in floats.values()), default=0), 1 << 18)
    unit = min(epsilon(y), _FLOAT32_EPSILON)
    stages = math.sqrt(len(nodes_within(evaluation.node)))
    moved = shaken(evaluation, {key: epsilon(x) * magnitude(x) for key, x in floats.items()})[name]
    return stages * ((32 + math.sqrt(length) + 2 * epsilon(y) / unit) * peak(y) + 4 * moved / unit)


_FORMULAS: dict[Kind, Formula] = {
    "elementwise": _elementwise,
    "gated": _gated,
    "sum": _sum,
    "product": _product,
    "softmax": _softmax,
    "normalization": _batch_normalization,
    "interpolation": _interpolation,
    "quantized": _general,
    "quantizing": _quantizing,
    "general": _general,
}
