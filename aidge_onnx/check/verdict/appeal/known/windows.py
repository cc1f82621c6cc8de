"""Known differences of convolutions, pools and resizing."""

from __future__ import annotations

import math

import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.verdict.appeal.dispute import Dispute, Elements
from aidge_onnx.check.verdict.appeal.known.entries import known
from aidge_onnx.check.verdict.appeal.witnesses import respelled
from aidge_onnx.check.verdict.tolerance.bounds import bounds_after
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, INTEGERS
from aidge_onnx.errors import AidgeError

_POOLS = ops.AveragePool, ops.LpPool, ops.MaxPool
_CONVOLUTIONS = ops.Conv, ops.ConvInteger, ops.QLinearConv


@known(
    "onnxruntime gets auto_pad wrong where a stride is longer than the window",
    ops.ConvTranspose,
    *_CONVOLUTIONS,
    *_POOLS,
)
def _long_stride(dispute: Dispute) -> Elements:
    if "SAME" not in dispute.attribute("auto_pad", ""):
        return None
    if isinstance(dispute.evaluation.op, ops.ConvTranspose):
        long = any(stride > extent for _, extent, stride in _axes(dispute))
        return dispute.confirmed(dispute.built_in) if long else None
    return _with_explicit_pads(dispute) if min(_padding(dispute)) < 0 else None


@known("onnxruntime leaves a pool's dilations out of auto_pad", *_POOLS)
def _dilated_same(dispute: Dispute) -> Elements:
    return (
        _with_explicit_pads(dispute) if "SAME" in dispute.attribute("auto_pad", "") and _is_dilated(dispute) else None
    )


@known("with auto_pad VALID and ceil_mode, onnxruntime adds a partial window", *_POOLS)
def _valid_ceiling(dispute: Dispute) -> Elements:
    if dispute.attribute("auto_pad") != "VALID" or not dispute.attribute("ceil_mode"):
        return None
    return dispute.confirmed(respelled(dispute.evaluation, ceil_mode=None))


@known(
    "with ceil_mode and count_include_pad, ONNX's node cases count the overhang of a dilated window, "
    "and onnxruntime does not",
    ops.AveragePool,
)
def _dilated_overhang(dispute: Dispute) -> Elements:
    affected = dispute.attribute("ceil_mode") and dispute.attribute("count_include_pad") and _is_dilated(dispute)
    return dispute.confirmed(dispute.built_in) if affected else None


def _is_dilated(dispute: Dispute) -> bool:
    return bool(max(dispute.attribute("dilations", [1])) > 1)


def _axes(dispute: Dispute) -> list[tuple[int, int, int]]:
    """The size, the window's extent and the stride of each spatial axis."""
    weights = dispute.input(3 if isinstance(dispute.evaluation.op, ops.QLinearConv) else 1)
    kernel = dispute.attribute("kernel_shape") or weights.shape[2:]
    strides, dilations = (dispute.attribute(name) or [1] * len(kernel) for name in ("strides", "dilations"))
    extents = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)]
    return list(zip(dispute.input(0).shape[2:], extents, strides, strict=True))


def _padding(dispute: Dispute) -> list[int]:
    """What auto_pad SAME adds to each axis. It is negative where the last window ends before the axis does."""
    return [(math.ceil(size / stride) - 1) * stride + extent - size for size, extent, stride in _axes(dispute)]


def _with_explicit_pads(dispute: Dispute) -> Elements:
    totals = [max(total, 0) for total in _padding(dispute)]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    pads = less + more if dispute.attribute("auto_pad") == "SAME_UPPER" else more + less
    try:
        return dispute.confirmed(respelled(dispute.evaluation, auto_pad=None, ceil_mode=None, pads=pads))
    except AidgeError:  # it refuses a pool whose pads are as long as its kernel
        return dispute.confirmed(dispute.built_in)


@known("onnxruntime skips an axis that keeps its size, even if it is scaled or cropped", ops.Resize)
def _same_size(dispute: Dispute) -> Elements:
    x, roi, theirs = dispute.input(0), dispute.input(1), dispute.theirs
    kept = np.array([x.shape[axis] == theirs.shape[axis] for axis in dispute.attribute("axes", range(x.ndim))])
    scales = dispute.input(2 if len(dispute.evaluation.proto.input) > 2 else 1)
    scaled = scales is not None and scales.size and (kept & (scales != 1)).any()
    crops = dispute.attribute("coordinate_transformation_mode") == "tf_crop_and_resize" and roi is not None
    cropped = crops and roi.size and (kept & (roi.reshape(2, -1).T != (0, 1)).any(1)).any()
    by_ratio = dispute.attribute("keep_aspect_ratio_policy", "stretch") != "stretch" and kept.any()
    return dispute.confirmed(dispute.built_in) if scaled or cropped or by_ratio else None


@known("the specification does not say how interpolated integers are rounded", ops.Resize, ops.Upsample)
def _integer_resize(dispute: Dispute) -> Elements:
    x = dispute.input(0)
    if x.dtype not in INTEGERS or dispute.attribute("mode", "nearest") == "nearest":
        return None
    real = respelled(dispute.evaluation, {0: x.astype(FLOAT32)})
    y, slack, limits = real.outputs[dispute.name], bounds_after(real, {})[dispute.name], np.iinfo(x.dtype)
    # Truncating may drop below a whole number that was missed by rounding, but no way of rounding rises above one.
    low, high = np.floor(y - slack), np.maximum(np.ceil(y - slack), np.rint(y + slack))
    return dispute.between(*(np.clip(end.astype(FLOAT64), limits.min, limits.max) for end in (low, high)))
