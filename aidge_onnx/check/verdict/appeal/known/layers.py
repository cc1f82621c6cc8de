"""Known differences of layers of networks, and of the Fourier transform."""

from __future__ import annotations

import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.unset import PADDING_IS_UNSET, is_padding
from aidge_onnx.check.verdict.appeal.dispute import Dispute, Elements, only
from aidge_onnx.check.verdict.appeal.known.entries import known
from aidge_onnx.check.verdict.appeal.witnesses import respelled
from aidge_onnx.check.verdict.difference import is_float
from aidge_onnx.check.verdict.tolerance.recurrent import input_sums, largest_so_far
from aidge_onnx.check.verdict.tolerance.terms import epsilon, is_least
from aidge_onnx.core.dtypes import FLOAT64


@known("outside training the mask is all ones, and before opset 12 onnxruntime leaves it zero", ops.Dropout)
def _mask(dispute: Dispute) -> Elements:
    old = dispute.evaluation.original.graph.model.opsets[""] < 12
    return dispute.near(np.ones_like(dispute.theirs)) if old and dispute.position == 1 else None


@known("as the saved variance, onnxruntime gives the reciprocal of the standard deviation", ops.BatchNormalization)
def _saved_variance(dispute: Dispute) -> Elements:
    if dispute.position != 4:
        return None
    x, theirs = dispute.input(0).astype(FLOAT64), dispute.theirs
    axes = (0, *range(2, x.ndim)) if dispute.attribute("spatial", 1) else 0
    variance = x.var(axes)
    slack = 16 * epsilon(theirs) * (variance + np.sqrt(variance) * np.abs(x.mean(axes)))
    return dispute.near(variance.astype(theirs.dtype), slack)


@known(
    "onnxruntime leaves out the epsilon, which shows where little varies, and gives NaN where nothing varies",
    ops.MeanVarianceNormalization,
)
def _no_epsilon(dispute: Dispute) -> Elements:
    op, x = dispute.evaluation.op, dispute.input(0).astype(FLOAT64)
    assert isinstance(op, ops.MeanVarianceNormalization)
    deviation, is_even = x.std(op.axes or None, keepdims=True), np.ptp(x, op.axes or None, keepdims=True) == 0
    with_epsilon = np.where(is_even, 0, dispute.theirs * deviation / (deviation + op.epsilon))
    return dispute.near(with_epsilon.astype(dispute.theirs.dtype))


@known("onnxruntime does not give Affine and ThresholdedRelu their default alpha", ops.GRU, ops.LSTM, ops.RNN)
def _default_alpha(dispute: Dispute) -> Elements:
    names = [name.lower() for name in dispute.attribute("activations", ())]
    with_alpha = [name for name in names if name not in (b"relu", b"tanh", b"sigmoid", b"softsign", b"softplus")]
    lacking = with_alpha[len(dispute.attribute("activation_alpha", ())) :]
    return dispute.confirmed(dispute.built_in) if {b"affine", b"thresholdedrelu"} & set(lacking) else None


@known("as an activation, onnxruntime's Softplus overflows from 88 on", ops.GRU, ops.LSTM, ops.RNN)
def _overflowing_softplus(dispute: Dispute) -> Elements:
    if b"softplus" not in [name.lower() for name in dispute.attribute("activations", ())]:
        return None
    largest = largest_so_far(dispute.evaluation, dispute.name, input_sums(dispute.evaluation).max((3, 4))[..., None])
    return only(dispute.confirmed(dispute.built_in), (largest > 80) | ~np.isfinite(dispute.theirs))


@known("with past keys, onnxruntime's causal mask needs as many new keys as queries", ops.Attention)
def _causal_past(dispute: Dispute) -> Elements:
    if not dispute.attribute("is_causal") or dispute.input(4) is None:
        return None
    return dispute.confirmed(dispute.built_in) if dispute.input(0).shape[-2] != dispute.input(1).shape[-2] else None


@known("onnxruntime's scores are the least finite number for a key that is not seen", ops.Attention)
def _hidden_scores(dispute: Dispute) -> Elements:
    if dispute.position != 3:
        return None
    return only(dispute.confirmed(dispute.built_in), is_least(dispute.theirs))


@known("onnxruntime gives zeros to a query whose keys are all masked by the least finite number", ops.Attention)
def _least_mask(dispute: Dispute) -> Elements:
    if not (is_float(mask := dispute.input(3)) and is_least(mask).any()):
        return None
    return only(dispute.confirmed(dispute.built_in), dispute.theirs == 0)


@known("onnxruntime's inverse one-sided transform differs where dft_length cuts the spectrum short", ops.DFT)
def _short_inverse(dispute: Dispute) -> Elements:
    x, length, axis = map(dispute.input, range(3))
    if not (dispute.attribute("inverse") and dispute.attribute("onesided")) or length is None:
        return None
    axis, used = dispute.attribute("axis", -2) if axis is None else axis.item(), length.item() // 2 + 1
    return dispute.confirmed(dispute.built_in) if used < x.shape[axis] else None


@known("the results for padded queries, and the unused rows of a cache that slides, are open", ops.GroupQueryAttention)
def _unused_rows(dispute: Dispute) -> Elements:
    theirs, counts = dispute.theirs, dispute.input(16)
    if dispute.position in (1, 2) and dispute.attribute("sliding_window_cache"):
        lengths, capacity = dispute.input(5).ravel() + 1, theirs.shape[2]
        stride = capacity - dispute.attribute("local_window_size") + 1
        counts = lengths + np.minimum(capacity - lengths, 0) // stride * stride
    elif dispute.position in (1, 2) or counts is None:
        return None
    unused = np.arange(theirs.shape[-2])[:, None] >= counts.reshape(-1, *[1] * (theirs.ndim - 1))
    return only(dispute.near(np.zeros_like(theirs)), unused)


@known("onnxruntime's kernels put the window of a prompt's padding in different places", ops.GroupQueryAttention)
def _padded_window(dispute: Dispute) -> Elements:
    return _padding(dispute) if dispute.attribute("local_window_size", -1) >= 0 else None


@known("before 1.28, onnxruntime reads unset memory for the padding of a prompt", ops.GroupQueryAttention)
def _unset_padding(dispute: Dispute) -> Elements:
    return _padding(dispute) if PADDING_IS_UNSET else None


def _padding(dispute: Dispute) -> Elements:
    if dispute.position:
        return None
    return only(dispute.confirmed(dispute.built_in), is_padding(dispute.evaluation)[..., None])


@known("older releases of onnxruntime let a query see one more key than local_window_size", ops.GroupQueryAttention)
def _wider_window(dispute: Dispute) -> Elements:
    if dispute.position or (window := dispute.attribute("local_window_size", -1)) < 2:
        return None
    narrower = respelled(dispute.evaluation, local_window_size=window - 1)
    return only(dispute.confirmed(dispute.built_in), dispute.confirmed(narrower))
