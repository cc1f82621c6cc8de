"""Where onnxruntime is known to differ from the specification, which we follow, or where that leaves a result open.

Each entry says which elements it excuses, as narrowly as it can, so that it does not hide a fault beside them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from types import UnionType
from typing import TypeAlias

import ml_dtypes
import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.verdict.difference import errors, is_float
from aidge_onnx.core.dtypes import FLOAT8S, FLOAT64, INT32, INTEGERS, NARROW_INTEGERS, STRING, Array
from aidge_onnx.core.types import Data
from aidge_onnx.ops.pooling import Pool

Excuse: TypeAlias = Callable[[Evaluation, Data, Data], Array | bool]
"""From the node, our result and onnxruntime's: the elements that may differ, or True if even the shape may."""

_KNOWN: list[tuple[type | UnionType, str, Excuse]] = []


def known_differences(evaluation: Evaluation, ours: Data, theirs: Data) -> Iterator[tuple[str, Array | bool]]:
    """The reasons that apply, each with the elements that it excuses."""
    for classes, reason, excuse in _KNOWN:
        if isinstance(evaluation.op, classes):
            with np.errstate(all="ignore"):
                excused = excuse(evaluation, ours, theirs)
            if np.any(excused):
                yield reason, excused


def _known(classes: type | UnionType, reason: str) -> Callable[[Excuse], Excuse]:
    def add(excuse: Excuse) -> Excuse:
        _KNOWN.append((classes, reason, excuse))
        return excuse

    return add


@_known(
    ops.Cast | ops.CastLike, "the specification leaves the cast of a float that is out of an integer's range undefined"
)
def _out_of_range(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    if not (is_float(x := evaluation.input(0)) and theirs.dtype in INTEGERS | NARROW_INTEGERS):
        return False
    # A 4-bit or 2-bit integer keeps the low bits, which onnxruntime takes from an int32.
    limits, whole = np.iinfo(INT32 if theirs.dtype in NARROW_INTEGERS else theirs.dtype), np.trunc(x.astype(FLOAT64))
    return np.asarray(~((whole >= limits.min) & (whole < limits.max + 1)))


@_known(
    ops.Cast | ops.CastLike, "a tie goes to the even 4-bit or 2-bit integer, and onnxruntime rounds it away from zero"
)
def _narrow_tie(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    x = evaluation.input(0)
    return is_float(x) and theirs.dtype in NARROW_INTEGERS and np.asarray(x.astype(FLOAT64) % 1 == 0.5)


@_known(ops.Cast | ops.CastLike, "onnxruntime departs from the specification's tables beyond the largest float8")
def _beyond_float8(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    if not (is_float(x := evaluation.input(0)) and theirs.dtype in FLOAT8S):
        return False
    if evaluation.attribute("saturate", 1):
        return np.asarray(np.isinf(x.astype(FLOAT64)))
    return np.asarray(np.abs(x.astype(FLOAT64)) > float(ml_dtypes.finfo(theirs.dtype).max))


@_known(ops.Cast | ops.CastLike, "the specification does not say how many digits a float has as a string")
def _digits(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    if not (is_float(x := evaluation.input(0)) and theirs.dtype == STRING):
        return False
    try:
        return np.asarray(ours.shape == x.shape and ours.astype(FLOAT64).astype(x.dtype) == x)
    except ValueError:
        return False


@_known(ops.Slice, "with a negative step, onnxruntime reads an end of INT32_MAX or INT64_MAX as the far end")
def _end_of_time(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    ends, steps = evaluation.input(2), evaluation.input(4)
    return steps is not None and ours.size == 0 and bool((np.isin(ends, (2**31 - 1, 2**63 - 1)) & (steps < 0)).any())


@_known(ops.TopK, "with sorted=0 the specification leaves the order open")
def _unsorted(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    axis = evaluation.attribute("axis", -1)
    return not evaluation.attribute("sorted", 1) and np.array_equal(np.sort(ours, axis), np.sort(theirs, axis))


@_known(ops.Dropout, "outside training the mask is all ones, and before opset 12 onnxruntime leaves it zero")
def _mask(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    is_mask = len(evaluation.outputs) > 1 and theirs is [*evaluation.outputs.values()][1]
    return is_mask and ours.shape == theirs.shape and bool((ours == 1).all())


@_known(ops.Conv | ops.ConvTranspose | Pool, "onnxruntime gets auto_pad wrong where a stride is longer than the window")
def _long_stride(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    kernel = evaluation.attribute("kernel_shape") or evaluation.input(1).shape[2:]
    strides, dilations = (evaluation.attribute(name, [1] * len(kernel)) for name in ("strides", "dilations"))
    axes = zip(evaluation.input(0).shape[2:], kernel, strides, dilations, strict=True)
    transposed = isinstance(evaluation.op, ops.ConvTranspose)
    return "SAME" in evaluation.attribute("auto_pad", "") and any(
        (stride if transposed else size - (math.ceil(size / stride) - 1) * stride) > (taps - 1) * dilation + 1
        for size, taps, stride, dilation in axes
    )


@_known(Pool, "onnxruntime leaves dilations out of auto_pad, and out of the count of an overhanging window")
def _dilated_pool(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    counts_overhang = evaluation.attribute("ceil_mode") and evaluation.attribute("count_include_pad")
    affected = counts_overhang or "SAME" in evaluation.attribute("auto_pad", "")
    return bool(affected) and max(evaluation.attribute("dilations", [1])) > 1


@_known(Pool, "with auto_pad VALID and ceil_mode, onnxruntime adds a partial window")
def _valid_ceiling(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    affected = evaluation.attribute("auto_pad") == "VALID" and evaluation.attribute("ceil_mode")
    return bool(affected) and ours.shape != theirs.shape


@_known(ops.Resize, "onnxruntime skips an axis that keeps its size, even if it is scaled or cropped")
def _same_size(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    x, roi = evaluation.input(0), evaluation.input(1)
    if evaluation.attribute("coordinate_transformation_mode") == "tf_crop_and_resize" and roi is not None:
        axes = evaluation.attribute("axes", range(x.ndim))
        ends = zip(axes, *roi.reshape(2, -1), strict=False)
        return any(x.shape[axis] == theirs.shape[axis] and (start, end) != (0, 1) for axis, start, end in ends)
    scales = evaluation.input(2 if len(evaluation.proto.input) > 2 else 1)
    return scales is not None and bool((scales != 1).any()) and np.array_equal(x, theirs)


@_known(ops.Resize | ops.Upsample, "the specification does not say how interpolated integers are rounded")
def _integer_resize(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    if theirs.dtype not in INTEGERS or evaluation.attribute("mode", "nearest") == "nearest":
        return False
    return ours.shape == theirs.shape and np.asarray(errors(ours, theirs) <= 1 + evaluation.attribute("antialias", 0))


@_known(ops.GRU | ops.LSTM | ops.RNN, "onnxruntime does not give Affine and ThresholdedRelu their default alpha")
def _default_alpha(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    names = [name.lower() for name in evaluation.attribute("activations", ())]
    with_alpha = [name for name in names if name not in (b"relu", b"tanh", b"sigmoid", b"softsign", b"softplus")]
    return not {b"affine", b"thresholdedrelu"}.isdisjoint(
        with_alpha[len(evaluation.attribute("activation_alpha", ())) :]
    )


@_known(ops.Attention, "with past keys, onnxruntime's causal mask needs as many new keys as queries")
def _causal_past(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    if not evaluation.attribute("is_causal") or evaluation.input(4) is None:
        return False
    return bool(evaluation.input(0).shape[-2] != evaluation.input(1).shape[-2])


@_known(ops.DFT, "onnxruntime's inverse one-sided transform differs where dft_length cuts the spectrum short")
def _short_inverse(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    x, length, axis = map(evaluation.input, range(3))
    axis = evaluation.attribute("axis", -2) if axis is None else axis.item()
    affected = evaluation.attribute("inverse") and evaluation.attribute("onesided") and length is not None
    return bool(affected and length.item() // 2 + 1 < x.shape[axis])


@_known(ops.MeanVarianceNormalization, "onnxruntime leaves out the epsilon, and so gives NaN where nothing varies")
def _no_variance(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    return ours.shape == theirs.shape and np.asarray(np.isnan(theirs) & (ours == 0))


@_known(ops.Gather, "onnxruntime copies only the first string of each slice")
def _first_string(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    return theirs.dtype == STRING and ours.shape == theirs.shape and np.asarray(theirs == "")


@_known(ops.Squeeze, "onnxruntime reads an empty list of axes as all of them")
def _no_axes(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    axes = evaluation.input(1)
    return axes is not None and axes.size == 0 and np.array_equal(ours, evaluation.input(0))


@_known(ops.NonZero, "onnxruntime gives a scalar one index, where it has none")
def _scalar_index(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    return bool(evaluation.input(0).ndim == 0 and ours.shape == (0, theirs.shape[1]))


@_known(ops.OneHot, "before opset 11 a negative index is out of range, and onnxruntime counts it from the end")
def _negative_index(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    old = evaluation.original.graph.model.opsets[""] < 11
    return (
        old and ours.shape == theirs.shape and np.expand_dims(evaluation.input(0) < 0, evaluation.attribute("axis", -1))
    )


@_known(
    ops.ArgMax | ops.ArgMin | ops.Hardmax | ops.ReduceMax | ops.ReduceMin | ops.TopK | ops.Unique,
    "the specification does not say how NaN ranks",
)
def _ranked_nan(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    if not (is_float(x := evaluation.input(0)) and np.isnan(x).any()):
        return False
    if isinstance(evaluation.op, ops.ReduceMax | ops.ReduceMin):
        return np.asarray(ours.shape == theirs.shape and np.isnan(ours))
    return True


@_known(
    ops.Pow | ops.ReduceL1 | ops.ReduceL2 | ops.ReduceMean | ops.ReduceProd | ops.ReduceSum | ops.ReduceSumSquare,
    "onnxruntime takes integers through float64",
)
def _through_float64(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    if theirs.dtype not in INTEGERS or ours.shape != theirs.shape:
        return False
    limits, size = np.iinfo(theirs.dtype), np.abs(theirs.astype(FLOAT64))
    saturated = (theirs == limits.max) | ((theirs == limits.min) & (limits.min < 0))
    return np.asarray(saturated | ((size >= 2**53) & (errors(ours, theirs) <= size * 2**-48)))


@_known(
    ops.ReduceLogSum | ops.ReduceLogSumExp, "the specification does not say how a logarithm is rounded to an integer"
)
def _integer_logarithm(evaluation: Evaluation, ours: Data, theirs: Data) -> Array | bool:
    return theirs.dtype in INTEGERS and ours.shape == theirs.shape and np.asarray(errors(ours, theirs) <= 1)
