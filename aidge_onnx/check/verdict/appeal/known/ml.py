"""Known differences of the classical estimators."""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.verdict.appeal.dispute import Dispute, Elements, only
from aidge_onnx.check.verdict.appeal.known.entries import known
from aidge_onnx.check.verdict.appeal.witnesses import respelled
from aidge_onnx.check.verdict.difference import is_float, magnitude
from aidge_onnx.check.verdict.tolerance.bounds import bounds_after
from aidge_onnx.check.verdict.tolerance.terms import epsilon
from aidge_onnx.core.dtypes import FLOAT64

_REGRESSORS = ops.LinearRegressor, ops.SVMRegressor, ops.TreeEnsembleRegressor
_CLASSIFIERS = ops.LinearClassifier, ops.SVMClassifier, ops.TreeEnsembleClassifier


@known("onnxruntime leaves out the base value of a target that no leaf votes for", ops.TreeEnsembleRegressor)
def _base_value(dispute: Dispute) -> Elements:
    op = dispute.evaluation.op
    if not isinstance(op, ops.TreeEnsembleRegressor) or not len(op.base):
        return None
    bare = respelled(dispute.evaluation, post_transform=None, base_values=None, base_values_as_tensor=None)
    votes = bare.outputs[dispute.name]
    if dispute.attribute("post_transform", "NONE") == "NONE":
        return only(dispute.near((votes + op.base).astype(votes.dtype)), votes == 0)
    return only(dispute.confirmed(dispute.built_in), (votes == 0).any(-1, keepdims=True))


@known("onnxruntime only approximates the transform PROBIT", *_CLASSIFIERS, *_REGRESSORS, ops.TreeEnsemble)
def _probit(dispute: Dispute) -> Elements:
    if dispute.attribute("post_transform") not in ("PROBIT", 4) or not is_float(dispute.theirs):
        return None
    if isinstance(dispute.evaluation.op, _CLASSIFIERS):  # with two classes, the transform decides what the scores are
        return dispute.confirmed(dispute.built_in)
    bare = respelled(dispute.evaluation, post_transform=None)
    scores, slack = bare.outputs[dispute.name].astype(FLOAT64), bounds_after(bare, {})[dispute.name]
    low, high = (np.vectorize(_quantile, [float])(scores + way * slack) for way in (-1, 1))
    return dispute.between(
        low - epsilon(dispute.theirs) * magnitude(low), high + epsilon(dispute.theirs) * magnitude(high)
    )


def _quantile(p: float) -> float:
    return NormalDist().inv_cdf(p) if 0 < p < 1 else math.nan if math.isnan(p) else math.copysign(math.inf, p - 0.5)


@known("onnxruntime skips some transforms where there is a single score", *_CLASSIFIERS, *_REGRESSORS, ops.TreeEnsemble)
def _single_score(dispute: Dispute) -> Elements:
    theirs, op = dispute.theirs, dispute.evaluation.op
    if dispute.attribute("post_transform") in (None, "NONE", 0) or not is_float(theirs):
        return None
    single = theirs.shape[-1] <= (2 if isinstance(op, _CLASSIFIERS) else 1)
    return dispute.confirmed(dispute.built_in) if single else None


@known(
    "of two classes, onnxruntime compares one score with 0 or 0.5 instead of picking the higher",
    ops.TreeEnsembleClassifier,
)
def _two_classes(dispute: Dispute) -> Elements:
    labels = dispute.attribute("classlabels_int64s") or dispute.attribute("classlabels_strings")
    return dispute.confirmed(dispute.built_in) if len(labels) == 2 else None
