"""Normalisations. ONNX's own bodies take the variance as E[x^2] - E[x]^2, which loses it where the mean is large."""

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT32, HALVES, DType
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.axes import operands
from aidge_onnx.transforms.rules import Builder, Results, dtype_of, rewrite, shape_of


def _working_dtype(x: Value | None, stash_type: DType) -> DType:
    return max(dtype_of(x), FLOAT32 if stash_type in HALVES else stash_type, key=lambda dtype: dtype.itemsize)


def _axes_from(axis: int, x: Value | None) -> list[int]:
    return list(range(axis if axis < 0 else axis - len(shape_of(x)), 0))


def _standardise(b: Builder, x: Value, axes: list[int], epsilon: float) -> tuple[Value, Value, Value]:
    """`x` at mean 0 and variance 1, its mean and its deviation, in the pattern that runtimes fuse again."""
    mean = b(ops.ReduceMean(), x, axes)
    centred = b(ops.Sub(), x, mean)
    variance = b(ops.ReduceMean(), b(ops.Pow(), centred, 2), axes)
    deviation = b(ops.Sqrt(), b(ops.Add(), variance, epsilon))
    return b(ops.Div(), centred, deviation), mean, deviation


@rewrite(ops.LayerNormalization)
def layer_normalization(node: Node, b: Builder) -> Results:
    assert isinstance(op := node.op, ops.LayerNormalization)
    (x, scale, bias), (_, wants_mean, wants_inverse) = operands(node.inputs, 3), operands(node.outputs, 3)
    y, mean, deviation = _standardise(b, b.cast(x, _working_dtype(x, op.stash_type)), _axes_from(op.axis, x), op.epsilon)
    y = b(ops.Mul(), b.cast(y, dtype_of(x)), scale)
    return [
        b(ops.Add(), y, bias) if bias else y,
        wants_mean and b.cast(mean, op.stash_type),
        wants_inverse and b.cast(b(ops.Reciprocal(), deviation), op.stash_type),
    ]


@rewrite(ops.RMSNormalization, ops.SimplifiedLayerNormalization)
def rms_normalization(node: Node, b: Builder) -> Value:
    assert isinstance(op := node.op, ops.RMSNormalization | ops.SimplifiedLayerNormalization)
    x, scale = node.inputs
    wide = b.cast(x, _working_dtype(x, op.stash_type))
    mean_square = b(ops.ReduceMean(), b(ops.Pow(), wide, 2), _axes_from(op.axis, x))
    y = b(ops.Div(), wide, b(ops.Sqrt(), b(ops.Add(), mean_square, op.epsilon)))
    return b(ops.Mul(), b.cast(y, dtype_of(scale)), scale)


@rewrite(ops.GroupNormalization)
def group_normalization(node: Node, b: Builder) -> Value:
    assert isinstance(op := node.op, ops.GroupNormalization)
    x, scale, bias = node.inputs
    groups = b(ops.Reshape(), b.cast(x, _working_dtype(x, op.stash_type)), [0, op.num_groups, -1])
    y = b.cast(_standardise(b, groups, [-1], op.epsilon)[0], dtype_of(x))
    if not op.per_group:
        y = b(ops.Reshape(), y, b(ops.Concat(0), [0], b.dim(x, 1), [-1]))
    y = b(ops.Add(), b(ops.Mul(), y, b(ops.Reshape(), scale, [-1, 1])), b(ops.Reshape(), bias, [-1, 1]))
    return b(ops.Reshape(), y, b(ops.Shape(), x))


@rewrite(ops.BatchNormalization)
def statistics_per_element(node: Node, b: Builder) -> Results | Value | None:
    assert isinstance(op := node.op, ops.BatchNormalization)
    x, scale, bias, mean, variance = node.inputs
    if op.spatial or op.training_mode:
        return None
    if len(shape_of(mean)) == 1:
        return b.again(node, spatial=True)
    factor = b(ops.Div(), scale, b(ops.Sqrt(), b(ops.Add(), variance, op.epsilon)))
    return b(ops.Add(), b(ops.Mul(), b(ops.Sub(), x, mean), factor), bias)


@rewrite(ops.Dropout)
def dropout_that_drops_nothing(node: Node, b: Builder) -> Results | None:
    (x, ratio), (_, mask) = operands(node.inputs, 2), operands(node.outputs, 2)
    if node.op.is_random(node.inputs):
        return None
    y = b(ops.Dropout(), x, ratio if b.data(ratio) is not None else None)
    return [y, b(ops.Expand(), b.constant(1, dtype_of(mask)), b(ops.Shape(), x))] if mask and mask.is_used else [y]
