"""Matrix products and normalisations."""

from aidge_onnx import ops
from aidge_onnx.aidge.lowering import Lowering, dims, rule
from aidge_onnx.aidge.rules.movement import reshaped, sliced
from aidge_onnx.core.dtypes import FLOAT32, FLOATS
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.axes import axis_of, operands
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.transforms.opsets.rewrites import dtype_of


@rule(ops.MatMul)
def matmul(op: ops.MatMul, node: Node, b: Lowering) -> Value:
    x, y = node.inputs
    x = x if len(dims(x)) > 1 else reshaped(b, x, [1, -1])
    y = y if len(dims(y)) > 1 else reshaped(b, y, [-1, 1])
    return reshaped(b, b.native(op, x, y), dims(node.outputs[0]))


@rule(ops.Gemm)
def gemm(op: ops.Gemm, node: Node, b: Lowering) -> Value:
    x, w, c = operands(node.inputs, 3)
    if dtype_of(x) not in FLOATS:
        raise Inexpressible("Aidge has no exact kernel for integers")
    x = b(ops.Transpose(), x) if op.transA else x
    w = w if op.transB else b(ops.Transpose(), w)
    if c and op.beta != 1:
        c = b(ops.Mul(), c, op.beta) if op.beta else None
    columns = dims(w)[0]
    if op.alpha == 1 and (c is None or dims(c) in ((columns,), (1, columns))):
        return b.native(ops.Gemm(transB=True), x, w, c and reshaped(b, c, [columns]))
    y = b.native(ops.Gemm(transB=True), x, w)
    y = y if op.alpha == 1 else b(ops.Mul(), y, op.alpha)
    return b(ops.Add(), y, c) if c else y


@rule(ops.BatchNormalization)
def batch_normalization(op: ops.BatchNormalization, node: Node, b: Lowering) -> Value | None:
    x, *statistics = node.inputs
    if op.training_mode:
        raise Inexpressible("Aidge updates the statistics of training in another way")
    if not op.spatial:
        return None
    statistics = [b.cast(value, dtype_of(x)) for value in statistics]
    if len(dims(x)) == 4 and dtype_of(x) == FLOAT32:
        return b.native(op, x, *statistics)
    scale, bias, mean, variance = (reshaped(b, value, [-1] + [1] * (len(dims(x)) - 2)) for value in statistics)
    factor = b(ops.Div(), scale, b(ops.Sqrt(), b(ops.Add(), variance, op.epsilon)))
    return b(ops.Add(), b(ops.Mul(), b(ops.Sub(), x, mean), factor), bias)


@rule(ops.Softmax, ops.LogSoftmax)
def softmax(op: ops.Softmax | ops.LogSoftmax, node: Node, b: Lowering) -> Value:
    (x,) = node.inputs
    rank = len(dims(x))
    axis = axis_of(op.axis, rank)
    return b.native(op.replace(axis=axis, flatten=op.flatten and axis < rank - 1), x)


@rule(ops.LRN)
def local_response_normalization(op: ops.LRN, node: Node, b: Lowering) -> Value:
    (x,) = node.inputs
    squares = b(ops.Pad(), b(ops.Mul(), x, x), [(op.size - 1) // 2, op.size // 2], None, [1])
    total = b(ops.Sum(), *(sliced(b, squares, 1, start, start + dims(x)[1]) for start in range(op.size)))
    return b(ops.Div(), x, b(ops.Pow(), b(ops.Add(), b(ops.Mul(), total, op.alpha / op.size), op.bias), op.beta))
