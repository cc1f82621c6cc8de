from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT16, FLOAT32, INTEGERS
from aidge_onnx.core.operator import Operator
from aidge_onnx.export_c.builder import ANY, Builder, rule
from aidge_onnx.export_c.tensors import Tensor


@rule(ops.Cast, ops.CastLike, dtypes=ANY, wish="as its result")
def cast(b: Builder, op: Operator, x: Tensor, like: Tensor | None = None) -> Tensor:
    y = b.result(x)
    return x if x.dtype == y.dtype else convert(b, x, y)


def convert(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == FLOAT16:
        wide = b.each("widen_half", y if y.dtype == FLOAT32 else Tensor.new(FLOAT32, y.shape, y.order), x)
        return y if wide is y else convert(b, wide, y)
    if y.dtype == FLOAT16:
        return b.each(f"halve_{x.word}", y, x)
    truncates = x.dtype.kind == "f" and y.dtype in INTEGERS
    return b.each(f"{'truncate' if truncates else 'cast'}_{x.word}_{y.word}", y, x)
