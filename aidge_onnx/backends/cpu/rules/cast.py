from __future__ import annotations

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined
from aidge_onnx.backends.cpu.loops.tensor import Tensor
from aidge_onnx.backends.cpu.native.casts import is_castable
from aidge_onnx.backends.cpu.rulebook import rule
from aidge_onnx.backends.cpu.rules.elementwise import _BOOLS
from aidge_onnx.core.dtypes import NUMBERS


@rule(ops.Cast, dtypes=NUMBERS | _BOOLS, elementwise=True)
def cast(b: Builder, op: ops.Cast | ops.CastLike, x: Tensor) -> Tensor:
    if not is_castable(x.dtype, b.result.dtype):
        raise Declined
    return x.cast(b.result.dtype)


@rule(ops.CastLike, dtypes=NUMBERS | _BOOLS)
def cast_like(b: Builder, op: ops.CastLike, x: Tensor, like: Tensor) -> Tensor:
    return cast(b, op, x)
