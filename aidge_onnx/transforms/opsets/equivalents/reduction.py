from aidge_onnx.core.dtypes import BOOL, FLOAT32, FLOAT64, HALVES
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.elementwise import Greater, Sqrt, Sub
from aidge_onnx.ops.movement import Slice, Squeeze, Unsqueeze
from aidge_onnx.ops.reduction import (
    ArgMax,
    ArgMin,
    ArgReduction,
    ReduceL2,
    ReduceMax,
    ReduceMin,
    ReduceSumSquare,
    Reduction,
)
from aidge_onnx.transforms.opsets.rewrites import END, Draft, Results, dtype_of, rewrite


@rewrite(ReduceMax, ReduceMin)
def any_and_all(op: Operator, node: Node, b: Draft) -> Value | None:
    x, axes = operands(node.inputs, 2)
    return b(Greater(), b(op, b.cast(x, FLOAT32), axes), 0) if dtype_of(x) == BOOL else None


@rewrite(*Reduction.__subclasses__())
def no_axes(op: Reduction, node: Node, b: Draft) -> Results | None:
    """Reducing no axis is reducing a new one of size 1."""
    x, axes = operands(node.inputs, 2)
    if axes and axes.shape != (0,):
        return None
    if not op.noop_with_empty_axes:
        return b.again(node, [x])
    return b.again(node, [b(Unsqueeze(), x, [0]), [0]], keepdims=False, noop_with_empty_axes=False)


@rewrite(ReduceL2)
def root_of_squares(op: ReduceL2, node: Node, b: Draft) -> Value:
    """ONNX's own body lets the squares of integers wrap around, and takes every root in float32."""
    x, axes = operands(node.inputs, 2)
    wide = b.cast(x, FLOAT32 if dtype_of(x) in (FLOAT32, *HALVES) else FLOAT64)
    return b.cast(b(Sqrt(), b(ReduceSumSquare(**op.settings()), wide, axes)), dtype_of(x))


@rewrite(ArgMax, ArgMin)
def last_index(op: ArgReduction, node: Node, b: Draft) -> Value | None:
    (x,) = node.inputs
    if not op.select_last_index:
        return None
    from_the_end = b(op.replace(select_last_index=False), b(Slice(), x, [-1], [-END], [op.axis], [-1]))
    return b(Sub(), b(Sub(), b(Squeeze(), b.dim(x, op.axis), [0]), 1), from_the_end)
