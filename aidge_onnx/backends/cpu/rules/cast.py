from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined
from aidge_onnx.backends.cpu.loops.tensor import Tensor
from aidge_onnx.backends.cpu.native.casts import is_castable
from aidge_onnx.backends.cpu.rulebook import rule
from aidge_onnx.core.dtypes import BOOL, NUMBERS


@rule(ops.CastLike, dtypes=NUMBERS | {BOOL})
@rule(ops.Cast, dtypes=NUMBERS | {BOOL}, elementwise=True)
def cast(b: Builder, op: ops.Cast | ops.CastLike, x: Tensor, like: Tensor | None = None) -> Tensor:
    if not is_castable(x.dtype, b.result.dtype):
        raise Declined
    return x.cast(b.result.dtype)
