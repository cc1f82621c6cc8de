"""Normalisations. ONNX's own bodies take the variance as E[x^2] - E[x]^2, which loses it where the mean is large."""

from aidge_onnx.core.dtypes import FLOAT32, HALVES, DType
from aidge_onnx.core.limits import MOST_AXES
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.elementwise import Add, Div, Mul, Pow, Reciprocal, Sqrt, Sub
from aidge_onnx.ops.experimental import SimplifiedLayerNormalization
from aidge_onnx.ops.movement import Concat, Flatten, Reshape, Shape, Transpose
from aidge_onnx.ops.normalization import (
    BatchNormalization,
    GroupNormalization,
    LayerNormalization,
    MeanVarianceNormalization,
    RMSNormalization,
    RowWise,
)
from aidge_onnx.ops.reduction import ReduceMean
from aidge_onnx.transforms.opsets.rewrites import Draft, Results, dtype_of, rewrite, shape_of


def _working_dtype(x: Value | None, stash_type: DType) -> DType:
    return max(dtype_of(x), FLOAT32 if stash_type in HALVES else stash_type, key=lambda dtype: dtype.itemsize)


def _axes_from(axis: int, x: Value | None) -> list[int]:
    if axis < -MOST_AXES:
        raise ValueError(f"no tensor has an axis {axis}")
    return list(range(axis if axis < 0 else axis - len(shape_of(x)), 0))


def _standardise(b: Draft, x: Value, axes: list[int], epsilon: float) -> tuple[Value, Value, Value]:
    """`x` at mean 0 and variance 1, its mean and its deviation, in the pattern that runtimes fuse again."""
    mean = b(ReduceMean(), x, axes)
    centred = b(Sub(), x, mean)
    variance = b(ReduceMean(), b(Pow(), centred, 2), axes)
    deviation = b(Sqrt(), b(Add(), variance, epsilon))
    return b(Div(), centred, deviation), mean, deviation


@rewrite(LayerNormalization)
def layer_normalization(op: LayerNormalization, node: Node, b: Draft) -> Results:
    (x, scale, bias), (_, wants_mean, wants_inverse) = operands(node.inputs, 3), operands(node.outputs, 3)
    y, mean, deviation = _standardise(
        b, b.cast(x, _working_dtype(x, op.stash_type)), _axes_from(op.axis, x), op.epsilon
    )
    y = b(Mul(), b.cast(y, dtype_of(x)), scale)
    return [
        b(Add(), y, bias) if bias else y,
        wants_mean and b.cast(mean, op.stash_type),
        wants_inverse and b.cast(b(Reciprocal(), deviation), op.stash_type),
    ]


@rewrite(RMSNormalization, SimplifiedLayerNormalization)
def rms_normalization(op: RMSNormalization | SimplifiedLayerNormalization, node: Node, b: Draft) -> Results:
    (x, scale), (_, wants_inverse) = node.inputs, operands(node.outputs, 2)
    wide = b.cast(x, _working_dtype(x, op.stash_type))
    mean_square = b(ReduceMean(), b(Pow(), wide, 2), _axes_from(op.axis, x))
    deviation = b(Sqrt(), b(Add(), mean_square, op.epsilon))
    y = b(Mul(), b.cast(b(Div(), wide, deviation), dtype_of(scale)), scale)
    return [y, b.cast(b(Reciprocal(), deviation), op.stash_type)] if wants_inverse else [y]


@rewrite(GroupNormalization)
def group_normalization(op: GroupNormalization, node: Node, b: Draft) -> Value:
    x, scale, bias = node.inputs
    groups = b(Reshape(), b.cast(x, _working_dtype(x, op.stash_type)), [0, op.num_groups, -1])
    y = b.cast(_standardise(b, groups, [-1], op.epsilon)[0], dtype_of(x))
    if not op.per_group:
        y = b(Reshape(), y, b(Concat(0), [0], b.dim(x, 1), [-1]))
    y = b(Add(), b(Mul(), y, b(Reshape(), scale, [-1, 1])), b(Reshape(), bias, [-1, 1]))
    return b(Reshape(), y, b(Shape(), x))


@rewrite(MeanVarianceNormalization)
def mean_variance_normalization(op: MeanVarianceNormalization, node: Node, b: Draft) -> Value:
    x, axes = b.cast(node.inputs[0], _working_dtype(node.inputs[0], FLOAT32)), op.axes or None
    centred = b(Sub(), x, b(ReduceMean(), x, axes))
    deviation = b(Sqrt(), b(ReduceMean(), b(Pow(), centred, 2), axes))
    return b.cast(b(Div(), centred, b(Add(), deviation, op.epsilon)), dtype_of(node.inputs[0]))


@rewrite(BatchNormalization)
def statistics_per_element(op: BatchNormalization, node: Node, b: Draft) -> Results | Value | None:
    x, scale, bias, mean, variance = node.inputs
    if op.spatial or op.training_mode:
        return None
    if len(shape_of(mean)) == 1:
        return b.again(node, spatial=True)
    factor = b(Div(), scale, b(Sqrt(), b(Add(), variance, op.epsilon)))
    return b(Add(), b(Mul(), b(Sub(), x, mean), factor), bias)


# Before opset 13 a row spanned all the axes from `axis` on, and since then it spans one.
@rewrite(*RowWise.__subclasses__())
def rows_of_a_matrix(op: RowWise, node: Node, b: Draft) -> Value | None:
    (x,) = node.inputs
    if not op.flatten:
        return None
    rows = b(op.replace(axis=-1, flatten=False), b(Flatten(op.axis), x))
    return b(Reshape(allowzero=b.opset >= 14), rows, b(Shape(), x))


@rewrite(*RowWise.__subclasses__())
def axis_moved_to_the_end(op: RowWise, node: Node, b: Draft) -> Value | None:
    (x,) = node.inputs
    order = list(range(len(shape_of(x))))
    if op.flatten or op.axis in (-1, len(order) - 1) or not -len(order) <= op.axis < len(order):
        return None
    order[op.axis], order[-1] = order[-1], order[op.axis]
    swap = Transpose(tuple(order))
    return b(swap, b(op.replace(axis=-1), b(swap, x)))
