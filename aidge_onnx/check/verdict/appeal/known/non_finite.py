"""Known differences in what becomes of NaN and infinity."""

from __future__ import annotations

import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.verdict.appeal.dispute import Dispute, Elements, only
from aidge_onnx.check.verdict.appeal.known.entries import known
from aidge_onnx.check.verdict.difference import is_float


@known(
    "onnxruntime clips NaN and infinity in the gates, where the specification's formulas carry them on",
    *(ops.DynamicQuantizeLSTM, ops.GRU, ops.LSTM, ops.RNN),
)
@known(
    "next to NaN or infinity, the specification does not say whether a weight of 0 leaves its term out",
    *(ops.Conv, ops.ConvTranspose, ops.DeformConv, ops.Resize, ops.RoiAlign, ops.Upsample),
    *(ops.Attention, ops.GroupQueryAttention, ops.MicrosoftAttention, ops.MultiHeadAttention),
)
@known(
    "with NaN or infinity among the terms, the result depends on the order of evaluation, which is open",
    *(ops.BatchNormalization, ops.GroupNormalization, ops.InstanceNormalization, ops.LayerNormalization, ops.LRN),
    *(ops.SkipLayerNormalization, ops.SkipSimplifiedLayerNormalization, ops.RMSNormalization),
    *(ops.DFT, ops.Einsum, ops.LogSoftmax, ops.Softmax, ops.SoftmaxCrossEntropyLoss, ops.STFT),
)
def _by_the_formula(dispute: Dispute) -> Elements:
    """Where the result reads such a value, it may be what the specification's formula gives as it is written."""
    reached = _reached(dispute)
    return None if reached is None else only(dispute.confirmed(dispute.built_in), reached)


@known(
    "where a state overflows, the order of evaluation decides between infinity and NaN",
    *(ops.LinearAttention, ops.MicrosoftLinearAttention),
)
def _overflowed(dispute: Dispute) -> Elements:
    results = dispute.ours, dispute.theirs, dispute.built_in.outputs[dispute.name]
    return None if dispute.undisputed is None else ~np.isfinite(results).any(0) & np.isnan(results).any(0)


@known("of an infinite sample, a direct sum makes NaN where an FFT may make infinity", ops.DFT, ops.STFT)
def _infinite_sample(dispute: Dispute) -> Elements:
    reached = _reached(dispute)
    if reached is None:
        return None
    is_open = dispute.built_in.outputs[dispute.name] != dispute.theirs  # two FFTs do not agree on it
    return np.asarray(reached & is_open & np.isnan(dispute.ours) & np.isinf(dispute.theirs))


@known(
    "the specification does not say where NaN or infinity samples, nor what a weight of 0 makes of one", ops.GridSample
)
def _nowhere(dispute: Dispute) -> Elements:
    lost = ~np.isfinite(dispute.input(1)).all(-1)[:, None]
    reached = _reached(dispute)
    return None if reached is None else only(dispute.confirmed(dispute.built_in), reached | lost)


@known("the specification does not say what a roi of NaN or infinity crops", ops.Resize)
def _no_region(dispute: Dispute) -> Elements:
    crops, roi = dispute.attribute("coordinate_transformation_mode") == "tf_crop_and_resize", dispute.input(1)
    return dispute.confirmed(dispute.built_in) if crops and roi is not None and not np.isfinite(roi).all() else None


@known("the specification gives NaN and infinity no range to be quantized in", ops.DynamicQuantizeLinear)
def _no_range(dispute: Dispute) -> Elements:
    return None if np.isfinite(dispute.input(0)).all() else dispute.confirmed(dispute.built_in)


def _reached(dispute: Dispute) -> Elements:
    """The elements that read a NaN or an infinity, for us once all of those are NaN, or for onnxruntime."""
    floats = {name: x for name, x in dispute.evaluation.inputs.items() if is_float(x) and not np.isfinite(x).all()}
    if not floats or dispute.undisputed is None:
        return None
    marked = {name: np.where(np.isfinite(x), x, x.dtype.type(np.nan)) for name, x in floats.items()}
    return np.asarray(np.isnan(dispute.built_in.rerun(marked)[dispute.name]) | ~np.isfinite(dispute.theirs))
