"""Known differences of casts."""

from __future__ import annotations

import math
import re

import ml_dtypes
import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.verdict.appeal.dispute import Dispute, Elements, only
from aidge_onnx.check.verdict.appeal.known.entries import known
from aidge_onnx.check.verdict.difference import is_float
from aidge_onnx.core.dtypes import BOOL, FLOAT8S, FLOAT64, INT32, INTEGERS, NARROW_INTEGERS, STRING, Array

_CASTS = ops.Cast, ops.CastLike


@known("the specification leaves the cast of a float that is out of an integer's range undefined", *_CASTS)
def _out_of_range(dispute: Dispute) -> Elements:
    x, dtype = dispute.input(0), dispute.theirs.dtype
    if not (is_float(x) and dtype in INTEGERS | NARROW_INTEGERS) or dispute.undisputed is None:
        return None
    # A 4-bit or 2-bit integer keeps the low bits, which onnxruntime takes from an int32.
    limits, whole = np.iinfo(INT32 if dtype in NARROW_INTEGERS else dtype), np.trunc(x.astype(FLOAT64))
    return np.asarray(~((whole >= limits.min) & (whole < limits.max + 1)))


@known("a tie goes to the even 4-bit or 2-bit integer, and onnxruntime rounds it away from zero", *_CASTS)
def _narrow_tie(dispute: Dispute) -> Elements:
    x, dtype = dispute.input(0), dispute.theirs.dtype
    if not (is_float(x) and dtype in NARROW_INTEGERS) or dispute.undisputed is None:
        return None
    x, wrap = x.astype(FLOAT64), 2 ** ml_dtypes.iinfo(dtype).bits
    return np.asarray((x % 1 == 0.5) & ((dispute.ours.astype(FLOAT64) - np.rint(x)) % wrap == 0))


@known("onnxruntime departs from the specification's tables beyond the largest float8", *_CASTS)
def _beyond_float8(dispute: Dispute) -> Elements:
    x, dtype = dispute.input(0), dispute.theirs.dtype
    if not (is_float(x) and dtype in FLOAT8S):
        return None
    return only(dispute.confirmed(dispute.built_in), np.abs(x.astype(FLOAT64)) > float(ml_dtypes.finfo(dtype).max))


@known("the specification does not say how many digits a float has as a string", *_CASTS)
def _digits(dispute: Dispute) -> Elements:
    x = dispute.input(0)
    if not (is_float(x) and dispute.theirs.dtype == STRING) or dispute.undisputed is None:
        return None
    return np.asarray(_numbers(dispute.ours).astype(x.dtype) == x)


@known("the specification does not say what a string that is no plain integer is as an integer or a boolean", *_CASTS)
def _no_plain_integer(dispute: Dispute) -> Elements:
    """Either its number is cast, or only its leading digits are, as onnxruntime does."""
    x, dtype = dispute.input(0), dispute.theirs.dtype
    if x.dtype != STRING or dtype not in INTEGERS | NARROW_INTEGERS | {BOOL}:
        return None
    plain = np.array([bool(re.fullmatch(r"[+-]?\d+", text)) for text in x.flat], BOOL).reshape(x.shape)
    return only(dispute.confirmed(dispute.built_in), ~plain)


def _numbers(texts: Array) -> Array:
    def number(text: str) -> float:
        try:
            return float(text)
        except ValueError:
            return math.nan

    return np.array(list(map(number, texts.flat)), FLOAT64).reshape(texts.shape)
