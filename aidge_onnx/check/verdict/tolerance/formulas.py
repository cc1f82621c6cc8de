"""How far two right kernels may be apart on equal inputs: a formula for each kind of an operator's `accuracy`.

Each gives the error of every element in machine epsilons, from the terms that this element reads.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import ml_dtypes
import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.oracle.session import OrtCannotLoad, OrtCannotRun
from aidge_onnx.check.verdict.difference import Bound, dense, is_float, magnitude, peak
from aidge_onnx.check.verdict.tolerance.normalization import NORMALIZATIONS, normalization
from aidge_onnx.check.verdict.tolerance.probing import FEW
from aidge_onnx.check.verdict.tolerance.recurrent import behind_gates
from aidge_onnx.check.verdict.tolerance.terms import FLOAT32_EPSILON, SHAKE, Terms, cancelling, piling_up
from aidge_onnx.core.accuracy import Kind
from aidge_onnx.core.dtypes import FLOAT64, Array
from aidge_onnx.core.types import Data
from aidge_onnx.ops.convolution import Convolution
from aidge_onnx.ops.resize import samplings

Formula: TypeAlias = Callable[[Terms, str], Bound]
_WINOGRAD_CONTRAST = 16
_EXACT_AT_ZERO = "Clip", "HardSwish", "LeakyRelu", "ScaledTanh", "Softsign", "Tanh", "ThresholdedRelu"
"""The activations that do not go by way of numbers near 1."""
_LINEAR_ABOVE_ZERO = "Celu", "Elu", "Selu"
_BIASED = ops.BiasGelu | ops.FastGelu
_MULTIPLIED = ops.GeGLU | ops.SwiGLU


def rounding(evaluation: Evaluation, probes: int = FEW) -> dict[str, Bound]:
    """For each output. Whatever is not a float is exact."""
    floats = {name: y for name, data in evaluation.outputs.items() if is_float(y := dense(data)) and y.size}
    bounds: dict[str, Bound] = dict.fromkeys(evaluation.outputs, 0.0)
    if floats and evaluation.op.accuracy.kind != "exact":
        terms = Terms(evaluation, probes)
        with np.errstate(all="ignore"):
            bounds |= {name: _bound(terms, name, y) for name, y in floats.items()}
    return bounds


def _bound(terms: Terms, name: str, y: Array) -> Bound:
    try:
        error = terms.unit * _formula(terms, y)(terms, name)
    except (OrtCannotLoad, OrtCannotRun):
        error = terms.unit * _general(terms, name)
    own = ml_dtypes.finfo(y.dtype)
    if y.itemsize >= 4:  # a kernel may flush what is below the smallest normal number to zero
        return error + float(own.tiny)
    return error + float(own.eps) * magnitude(y) + float(own.smallest_subnormal)  # a narrow float is rounded once


def _formula(terms: Terms, y: Array) -> Formula:
    """That of its kind, unless a plugin's operator has other inputs than the formula reads."""
    op, kind, x = terms.op, terms.op.accuracy.kind, terms.evaluation.input(0)
    inputs = list(terms.evaluation.inputs.values())
    one_to_one = len(inputs) == 1 and is_float(x) and x.shape == y.shape
    match kind:
        case "sum":
            suits = is_float(x) and all(is_float(each) or _is_index(each) for each in inputs)
        case "product":
            suits = is_float(x) and all(map(is_float, inputs))
        case "gated":
            suits = one_to_one or isinstance(op, _BIASED | _MULTIPLIED)
        case "periodic" | "softmax":
            suits = one_to_one
        case "logarithm":
            suits = is_float(x)
        case "normalization":
            suits = isinstance(op, NORMALIZATIONS)
        case _:
            suits = True
    return _FORMULAS[kind] if suits else _general


def _is_index(data: Data) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind == "i" and data.ndim < 2


def _general(terms: Terms, name: str) -> Bound:
    coarse = terms.op.accuracy.kind in ("interpolation", "quantizing")  # their probes are no larger than their errors
    probed = terms.probed(name)
    if isinstance(terms.op, ops.DFT | ops.STFT) and np.ndim(probed):  # an FFT mixes the parts of a complex number
        probed = np.max(probed, -1, keepdims=True)
    return SHAKE * (terms.result(name) + (2 if coarse else 0.5) * probed) + terms.op.accuracy.floor


def _elementwise(terms: Terms, name: str) -> Bound:
    accuracy, x, y = terms.op.accuracy, terms.evaluation.input(0), terms.result(name)
    alone = accuracy.floor and len(terms.evaluation.inputs) == 1 and is_float(x) and x.shape == y.shape
    return accuracy.ulps * y + np.float32(accuracy.floor) * (x < 0 if alone else 1)


def _gated(terms: Terms, name: str) -> Bound:
    """The gate is off by a few epsilons of 1, until it is shut or open for good. It holds for whole periods too."""
    x, other = terms.evaluation.input(0), terms.evaluation.input(1)
    if other is not None and isinstance(terms.op, _BIASED):
        x, other = x + other, None
    return 8 * (terms.result(name) + np.minimum(magnitude(x), 16) * (1 if other is None else magnitude(other)))


def _sum(terms: Terms, name: str) -> Bound:
    evaluation, y = terms.evaluation, terms.result(name)
    length = max(evaluation.input(0).size // y.size, math.prod(evaluation.attribute("kernel_shape", ())))
    if isinstance(terms.op, ops.CumSum | ops.Einsum):
        length = max(length, *(max(x.shape, default=1) for x in evaluation.inputs.values()))
    length = max(length, len(evaluation.proto.input))
    return cancelling(length) * terms.summed(name) + piling_up(length) * y


def _product(terms: Terms, name: str) -> Bound:
    evaluation, y, total = terms.evaluation, terms.result(name), terms.summed(name)
    x, w = evaluation.input(0), evaluation.input(1)
    if isinstance(terms.op, Convolution):
        length = w.size // max(1, w.shape[1 if isinstance(terms.op, ops.ConvTranspose) else 0])
        if math.prod(w.shape[2:]) > 1:  # Winograd's method spreads rounding over neighbours of a like size
            total = np.minimum(total.max(tuple(range(2, y.ndim)), keepdims=True), _WINOGRAD_CONTRAST * total)
    elif isinstance(terms.op, ops.MatMul | ops.Gemm | ops.FusedGemm | ops.FusedMatMul):
        length = max(x.shape[-2:]) if evaluation.attribute("transA") else x.shape[-1]
    else:
        length = max(max(each.shape, default=1) for each in evaluation.inputs.values())
    error = cancelling(length) * total
    if (activation := evaluation.attribute("activation", "Relu")) not in ("", "Relu"):
        is_linear = activation in _LINEAR_ABOVE_ZERO and evaluation.outputs[name] > terms.unit * error
        floor = 0 if activation in _EXACT_AT_ZERO else np.where(is_linear, 0, 4)
        # Where it saturates, the terms no longer count.
        error = np.minimum(error, _general(terms, name)) + 8 * y + floor
    return error + piling_up(length) * y


def _row_length(terms: Terms, name: str) -> float:
    x, op = terms.evaluation.input(0), terms.op
    if isinstance(op, ops.Softmax | ops.LogSoftmax):
        return math.prod(x.shape[axis] for axis in op.row_axes(x.ndim))
    return float(max(x.size // terms.result(name).size, x.shape[1] if x.ndim > 1 else x.size))


def _softmax(terms: Terms, name: str) -> Bound:
    y = terms.result(name)
    bound: Bound = y * (12 + piling_up(_row_length(terms, name)) + magnitude(np.log(y)))
    return bound


def _logarithm(terms: Terms, name: str) -> Bound:
    """The relative error of its sum becomes an absolute one."""
    of_sum = piling_up(_row_length(terms, name))
    if isinstance(terms.op, ops.LogSoftmax):  # x may meet the logarithm of the sum with its largest term still in it
        offset = np.minimum(magnitude(terms.evaluation.input(0)), 128)
        return np.asarray(4 + of_sum + 8 * terms.result(name) + 2 * offset)
    return 8 + of_sum + _general(terms, name)


def _normalization(terms: Terms, name: str) -> Bound:
    return normalization(terms, name) if name == terms.evaluation.proto.output[0] else _general(terms, name)


def _interpolation(terms: Terms, name: str) -> Bound:
    """The rounding of a coordinate grows with its size, and shifts weight among the elements around it."""
    evaluation, op = terms.evaluation, terms.op
    if not isinstance(op, ops.Resize | ops.Upsample):
        return _general(terms, name)
    settings: list[Data] = [v and evaluation.inputs.get(v.name, v.constant) for v in evaluation.node.inputs[1:]]
    if isinstance(op, ops.Upsample):
        op, settings = op.as_resize, [None, *settings]
    roi, scales, sizes = (*settings, None, None, None)[:3]
    around = total = magnitude(evaluation.input(0))
    shift, exact_tables = 0.0, samplings(op, around.shape, roi, scales, sizes, FLOAT64)
    for axis, table in samplings(op, around.shape, roi, scales, sizes).items():
        # A scale such as 2 gives coordinates that no kernel has to round.
        rounded = float(np.abs(table.weights - exact_tables[axis].weights).max(initial=0)) / FLOAT32_EPSILON
        shift += min(4 * around.shape[axis], 32 * rounded)
        weights = np.abs(table.weights.T).reshape(*table.weights.T.shape, *[1] * (around.ndim - 1 - axis))
        total = np.sum([total.take(taps, axis) * w for taps, w in zip(table.indices.T, weights, strict=True)], axis=0)
        around = np.max([around.take(taps, axis) for taps in table.indices.T], axis=0)
    return 32 * total + min(shift, 4096) * around if around.shape == terms.result(name).shape else _general(terms, name)


def _recurrent(terms: Terms, name: str) -> Bound:
    """A gate that is all but shut is still off by an epsilon, and lets that much of the state through."""
    history = next(iter(terms.evaluation.outputs))  # the last state is a row of it
    state = min(1.0, max(peak(terms.result(each)) for each in (name, history)))
    return _general(terms, name) + 8 * (state + behind_gates(terms.evaluation, name))


_FORMULAS: dict[Kind, Formula] = {
    "elementwise": _elementwise,
    "gated": _gated,
    "periodic": _gated,
    "sum": _sum,
    "product": _product,
    "softmax": _softmax,
    "logarithm": _logarithm,
    "normalization": _normalization,
    "interpolation": _interpolation,
    "recurrent": _recurrent,
    "fitted": _general,
    "quantized": _general,
    "quantizing": _recurrent,
    "general": _general,
}
