"""Reductions."""

from aidge_onnx import ops
from aidge_onnx.aidge.lowering import Lowering, dims, rule
from aidge_onnx.aidge.rules.movement import reshaped
from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.dtypes import FLOATS, INT32
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.axes import axis_of, operands, scalar
from aidge_onnx.ops.movement import Slice
from aidge_onnx.ops.reduction import Reduction
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.transforms.opsets.rewrites import END, dtype_of


def _axes(op: Reduction, node: Node, b: Lowering) -> list[int]:
    x, axes = operands(node.inputs, 2)
    return list(op.reduced_axes(len(dims(x)), *b.settings([axes])))


@rule(ops.ReduceSum, ops.ReduceMean, ops.ReduceMax, ops.ReduceMin)
def reduction(op: Reduction, node: Node, b: Lowering) -> Value:
    """Aidge reduces to a vector of one where ONNX gives a scalar."""
    x, shape = node.inputs[0], dims(node.outputs[0])
    if not (axes := _axes(op, node, b)):
        return b(Identity(), x)
    return reshaped(b, b.native(type(op)(keepdims=op.keepdims or not shape), x, axes), shape)


@rule(ops.ReduceLogSumExp)
def log_sum_exp(op: ops.ReduceLogSumExp, node: Node, b: Lowering) -> Value:
    """ONNX's own body overflows. The Clip keeps an infinite peak from being subtracted."""
    x, axes, kept = node.inputs[0], _axes(op, node, b), {"keepdims": True, "noop_with_empty_axes": True}
    if dtype_of(x) not in FLOATS:
        raise Inexpressible("Aidge has no logarithm of integers")
    peak = b(ops.Clip(), b(ops.ReduceMax().replace(**kept), x, axes))
    total = b(ops.ReduceSum().replace(**kept), b(ops.Exp(), b(ops.Sub(), x, peak)), axes)
    return reshaped(b, b(ops.Add(), b(ops.Log(), total), peak), dims(node.outputs[0]))


@rule(ops.ArgMax, ops.ArgMin)
def position_of_extreme(op: ops.ArgMax | ops.ArgMin, node: Node, b: Lowering) -> Value:
    """Aidge's ArgMax writes nothing for a row of the lowest value, so it is given only ones and zeros."""
    (x,) = node.inputs
    axis = axis_of(op.axis, len(dims(x)))
    extreme = b(ops.ReduceMax() if isinstance(op, ops.ArgMax) else ops.ReduceMin(), x, [axis])
    y = b.native(ops.ArgMax(axis, True, op.select_last_index), b.cast(b(ops.Equal(), x, extreme), INT32))
    return reshaped(b, y, dims(node.outputs[0]))


@rule(ops.CumSum)
def running_sum(op: ops.CumSum, node: Node, b: Lowering) -> Value:
    """Each step adds what lies twice as far back as in the step before."""
    x, given = node.inputs
    axis = axis_of(int(scalar(b.settings([given])[0], "axis")), len(dims(x)))

    def shifted(y: Value | None, by: int) -> Value:
        start, end, pads = (by, END, [0, by]) if op.reverse else (0, -by, [by, 0])
        longer = b(ops.Pad(), y, pads, None, [axis])
        return b(Slice(), longer, [start], [end], [axis])

    y = shifted(x, 1) if op.exclusive else b(Identity(), x)
    for power in range((dims(x)[axis] - 1).bit_length()):
        y = b(ops.Add(), y, shifted(y, 1 << power))
    return y
