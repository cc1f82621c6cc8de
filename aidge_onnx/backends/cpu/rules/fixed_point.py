from __future__ import annotations

import numpy as np

from aidge_onnx.backends.cpu.builder import Builder
from aidge_onnx.backends.cpu.loops.tensor import Tensor, apply
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.casts import cast
from aidge_onnx.backends.cpu.native.code import Reg, where
from aidge_onnx.backends.cpu.rulebook import rule
from aidge_onnx.core.dtypes import INT8, INT16, INT32, INT64
from aidge_onnx.ops.fixed_point import WIDEST_SHIFT, QuantizedLeakyReLU


@rule(QuantizedLeakyReLU, dtypes=frozenset({INT8, INT16}), elementwise=True)
def quantized_leaky_relu(b: Builder, op: QuantizedLeakyReLU, x: Tensor) -> Tensor:
    shift, limits = min(abs(op.exponent), WIDEST_SHIFT), np.iinfo(x.dtype)

    def leaky(x: Reg) -> Reg:
        scaled = cast(x, INT64) * op.alpha << shift if op.exponent > 0 else cast(x, INT32) * op.alpha >> shift
        return where(x < 0, cast(m.clip(scaled, limits.min, limits.max), x.dtype), x)

    return apply(leaky, x)
