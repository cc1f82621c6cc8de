from collections.abc import Sequence

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT16, FLOAT32, INTEGERS, DType
from aidge_onnx.core.operator import Operator
from aidge_onnx.export_c.builder import ANY, Builder, Rule, rule
from aidge_onnx.export_c.tensors import Tensor


@rule(ops.Cast, ops.CastLike, dtypes=ANY, wish="as its result")
def cast(b: Builder, op: Operator, x: Tensor, like: Tensor | None = None) -> Tensor:
    y = b.result(x)
    return x if x.dtype == y.dtype else convert(b, x, y)


def widened(b: Builder, rule: Rule, op: Operator, inputs: Sequence[Tensor | None]) -> list[Tensor | None]:
    """The results of a node of float16, which is computed in float32."""

    def cast_to(dtype: DType, x: Tensor) -> Tensor:
        return b.constant(x.array, dtype=dtype) if x.is_constant else convert(b, x, Tensor.new(dtype, x.shape, x.order))

    b.widens = True
    results = rule.results(b, op, [cast_to(FLOAT32, x) if x and x.dtype == FLOAT16 else x for x in inputs])
    pairs = zip(results, b.nodes[-1].outputs, strict=False)
    return [cast_to(FLOAT16, y) if y and value and value.dtype == FLOAT16 else y for y, value in pairs]


def convert(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == FLOAT16:
        wide = b.each("widen_half", y if y.dtype == FLOAT32 else Tensor.new(FLOAT32, y.shape, y.order), x)
        return y if wide is y else convert(b, wide, y)
    if y.dtype == FLOAT16:
        return b.each(f"halve_{x.word}", y, x)
    truncates = x.dtype.kind == "f" and y.dtype in INTEGERS
    return b.each(f"{'truncate' if truncates else 'cast'}_{x.word}_{y.word}", y, x)
