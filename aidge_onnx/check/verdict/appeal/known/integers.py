"""Known differences of integer and quantized arithmetic."""

from __future__ import annotations

import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.factors import FACTORS
from aidge_onnx.check.verdict.appeal.dispute import Dispute, Elements, only, settles
from aidge_onnx.check.verdict.appeal.known.entries import known
from aidge_onnx.check.verdict.appeal.witnesses import respelled
from aidge_onnx.check.verdict.difference import is_float, magnitude, peak
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, INT8, INT32, INTEGERS, UINT8, Array


@known("onnxruntime leaves a sum of no products unset", *FACTORS)
def _no_products(dispute: Dispute) -> Elements:
    return None if dispute.input(0).size else dispute.confirmed(dispute.built_in)


@known("onnxruntime's sums wrap at 32 bits", ops.QLinearMatMul, ops.QLinearConv, ops.MicrosoftQLinearConv)
def _wrapped_sums(dispute: Dispute) -> Elements:
    w, bias = dispute.input(3), dispute.input(8)
    count = dispute.input(0).shape[-1] if isinstance(dispute.evaluation.op, ops.QLinearMatMul) else w[0].size
    largest = count * 255 * 255 + (0 if bias is None else peak(bias))
    return dispute.confirmed(dispute.built_in) if largest >= 2**31 else None


@known("onnxruntime wraps a result of 2^31 steps or more before it saturates it", ops.QLinearAdd, ops.QLinearMul)
def _wrapped_result(dispute: Dispute) -> Elements:
    def real(first: int) -> Array:
        codes, scale, zero = map(dispute.input, range(first, first + 3))
        return np.asarray((codes.astype(FLOAT64) - (0 if zero is None else zero)) * scale)

    result = real(0) * real(3) if isinstance(dispute.evaluation.op, ops.QLinearMul) else real(0) + real(3)
    return only(dispute.confirmed(dispute.built_in), np.abs(result / dispute.input(6)) > 2**31 - 2**10)


@known(
    "on x86 without VNNI, onnxruntime saturates pairs of products with int8 at 16 bits, "
    "which quantizing with reduce_range=True avoids",
    *FACTORS,
)
def _saturation(dispute: Dispute) -> Elements:
    """Its products of uint8 by uint8 are exact, and adding 128 to a factor and to its zero point changes nothing."""
    op, theirs = dispute.evaluation.op, dispute.theirs
    changed: dict[int, Array] = {}
    for factor, zero in FACTORS[type(op)].items():
        if dispute.input(factor).dtype == INT8:
            given = np.zeros((), INT8) if dispute.input(zero) is None else dispute.input(zero)
            changed |= {
                factor: _unsigned(dispute.input(factor)),
                zero: _unsigned(given),
            }
    if not changed:
        return None
    if theirs.dtype == INT8:
        zero = 8 if isinstance(op, ops.QGemm) else 7
        changed[zero] = _unsigned(dispute.input(zero))
    exact = respelled(dispute.evaluation, changed)
    if theirs.dtype != INT8:
        return dispute.confirmed(exact)
    return dispute.near((exact.outputs[dispute.name].astype(INT32) - 128).astype(INT8), dispute.tolerance_of(exact))


def _unsigned(x: Array) -> Array:
    return np.asarray(x.astype(INT32) + 128, UINT8)


@known("with accuracy_level 4, either side may round the first input to 8 bits", ops.MatMulNBits)
def _rounded_activations(dispute: Dispute) -> Elements:
    if dispute.attribute("accuracy_level") != 4:
        return None
    if settles(exact := dispute.confirmed(respelled(dispute.evaluation, accuracy_level=None))):
        return exact
    wide = {i: x.astype(FLOAT32) for i in range(1, 6) if is_float(x := dispute.input(i))}
    wide[0] = _in_8_bits(dispute.input(0).astype(FLOAT32), dispute.attribute("block_size"))
    rounded = respelled(dispute.evaluation, wide, accuracy_level=None).outputs[dispute.name]
    return dispute.near(rounded.astype(dispute.theirs.dtype))


@known("for weights in blocks, onnxruntime may round the rows that pass through experts to 8 bits", ops.QMoE)
def _rounded_rows(dispute: Dispute) -> Elements:
    if not (isinstance(op := dispute.evaluation.op, ops.QMoE) and op.may_round):
        return None
    return only(dispute.confirmed(dispute.built_in), dispute.near(dispute.theirs, peak(dispute.theirs) / 16))


def _in_8_bits(x: Array, block_size: int) -> Array:
    """Each block of its rows, in steps of 1/127 of its largest magnitude."""
    starts = np.arange(0, x.shape[-1], block_size)
    peaks = np.maximum.reduceat(np.abs(x), starts, -1).repeat(block_size, -1)[..., : x.shape[-1]]
    with np.errstate(all="ignore"):
        return np.where(peaks == 0, 0, np.rint(x * (127 / peaks)) * (peaks / 127))


@known(
    "onnxruntime takes integers through float64",
    *(ops.Pow, ops.ReduceL1, ops.ReduceL2, ops.ReduceMean, ops.ReduceProd, ops.ReduceSum, ops.ReduceSumSquare),
)
def _through_float64(dispute: Dispute) -> Elements:
    theirs = dispute.theirs
    if theirs.dtype not in INTEGERS or dispute.undisputed is None:
        return None
    limits = np.iinfo(theirs.dtype)
    saturated = (theirs == limits.max) | ((theirs == limits.min) & (limits.min < 0))
    large = (magnitude(theirs) >= 2**53) | (magnitude(dispute.input(0)).sum() >= 2**53)
    return only(dispute.confirmed(dispute.built_in), saturated | large)


@known("the specification does not say how a logarithm is rounded to an integer", ops.ReduceLogSum, ops.ReduceLogSumExp)
def _integer_logarithm(dispute: Dispute) -> Elements:
    if dispute.theirs.dtype not in INTEGERS:
        return None
    real = respelled(dispute.evaluation, {0: dispute.input(0).astype(FLOAT64)}).outputs[dispute.name]
    return dispute.between(np.floor(real), np.ceil(real))
