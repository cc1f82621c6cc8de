"""Overflow and underflow in 16-bit floats, which onnxruntime's sessions hide by keeping float32 between nodes."""

from __future__ import annotations

import numpy as np

from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.verdict.difference import errors, is_float, magnitude
from aidge_onnx.core.dtypes import FLOAT32, HALVES
from aidge_onnx.core.types import Data
from aidge_onnx.errors import AidgeError

OVERFLOW = "its result overflows 16 bits, which onnxruntime hides by calculating in float32; keep it in float32"
UNDERFLOW = OVERFLOW.replace("overflows", "underflows")
_LEAST_NORMAL = float(np.finfo(np.float16).tiny)


def overflows(evaluation: Evaluation) -> bool:
    halves = (y for y in evaluation.outputs.values() if is_float(y) and y.dtype in HALVES)
    return any(np.isinf(y).any() for y in halves) and all(map(is_finite, evaluation.inputs.values()))


def underflows(evaluation: Evaluation) -> bool:
    """Whether a result is so near 0 that float16 loses over a hundredth of what float32 gives."""
    inputs = evaluation.inputs
    try:
        wide = evaluation.rerun({n: x.astype(FLOAT32) for n, x in inputs.items() if is_float(x) and x.dtype in HALVES})
    except AidgeError:
        return False
    return any(
        (errors(y, wide[name]) > magnitude(wide[name]) / 100)[magnitude(wide[name]) < _LEAST_NORMAL].any()
        for name, y in evaluation.outputs.items()
        if is_faint(y) and y.shape == wide[name].shape
    )


def is_faint(data: Data) -> bool:
    """Whether it holds what an underflow of float16 leaves."""
    return is_float(data) and data.dtype == np.float16 and bool((magnitude(data) < _LEAST_NORMAL).any())


def is_finite(data: Data) -> bool:
    return not is_float(data) or bool(np.isfinite(data).all())
