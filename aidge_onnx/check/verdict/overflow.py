"""Overflow in 16-bit floats, which onnxruntime's sessions hide by keeping float32 from one node to the next."""

from __future__ import annotations

import numpy as np

from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.verdict.difference import is_float
from aidge_onnx.core.dtypes import HALVES
from aidge_onnx.core.types import Data

OVERFLOW = "its result overflows 16 bits, which onnxruntime hides by calculating in float32; keep it in float32"


def overflows(evaluation: Evaluation) -> bool:
    halves = (y for y in evaluation.outputs.values() if is_float(y) and y.dtype in HALVES)
    return any(np.isinf(y).any() for y in halves) and all(map(is_finite, evaluation.inputs.values()))


def is_finite(data: Data) -> bool:
    return not is_float(data) or bool(np.isfinite(data).all())
