"""Normalisations. ONNX's own bodies take the variance as E[x^2] - E[x]^2, which loses it where the mean is large."""

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT32, HALVES, DType
from aidge_onnx.core.limits import MOST_AXES
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.normalization import RowWise
from aidge_onnx.transforms.opsets.rewrites import Draft, Results, dtype_of, rewrite, shape_of


def _working_dtype(x: Value | None, stash_type: DType) -> DType:
    return max(dtype_of(x), FLOAT32 if stash_type in HALVES else stash_type, key=lambda dtype: dtype.itemsize)


def _axes_from(axis: int, x: Value | None) -> list[int]:
    if axis < -MOST_AXES:
        raise ValueError(f"no tensor has an axis {axis}")
    return list(range(axis if axis < 0 else axis - len(shape_of(x)), 0))


def _standardise(b: Draft, x: Value, axes: list[int], epsilon: float) -> tuple[Value, Value, Value]:
    """`x` at mean 0 and variance 1, its mean and its deviation, in the pattern that runtimes fuse again."""
    mean = b(ops.ReduceMean(), x, axes)
    centred = b(ops.Sub(), x, mean)
    variance = b(ops.ReduceMean(), b(ops.Pow(), centred, 2), axes)
    deviation = b(ops.Sqrt(), b(ops.Add(), variance, epsilon))
    return b(ops.Div(), centred, deviation), mean, deviation


@rewrite(ops.LayerNormalization)
def layer_normalization(op: ops.LayerNormalization, node: Node, b: Draft) -> Results:
    (x, scale, bias), (_, wants_mean, wants_inverse) = operands(node.inputs, 3), operands(node.outputs, 3)
    y, mean, deviation = _standardise(
        b, b.cast(x, _working_dtype(x, op.stash_type)), _axes_from(op.axis, x), op.epsilon
    )
    y = b(ops.Mul(), b.cast(y, dtype_of(x)), scale)
    return [
        b(ops.Add(), y, bias) if bias else y,
        wants_mean and b.cast(mean, op.stash_type),
        wants_inverse and b.cast(b(ops.Reciprocal(), deviation), op.stash_type),
    ]


@rewrite(ops.RMSNormalization, ops.SimplifiedLayerNormalization)
def rms_normalization(op: ops.RMSNormalization | ops.SimplifiedLayerNormalization, node: Node, b: Draft) -> Results:
    (x, scale), (_, wants_inverse) = node.inputs, operands(node.outputs, 2)
    wide = b.cast(x, _working_dtype(x, op.stash_type))
    mean_square = b(ops.ReduceMean(), b(ops.Pow(), wide, 2), _axes_from(op.axis, x))
    deviation = b(ops.Sqrt(), b(ops.Add(), mean_square, op.epsilon))
    y = b(ops.Mul(), b.cast(b(ops.Div(), wide, deviation), dtype_of(scale)), scale)
    return [y, b.cast(b(ops.Reciprocal(), deviation), op.stash_type)] if wants_inverse else [y]


@rewrite(ops.GroupNormalization)
def group_normalization(op: ops.GroupNormalization, node: Node, b: Draft) -> Value:
    x, scale, bias = node.inputs
    groups = b(ops.Reshape(), b.cast(x, _working_dtype(x, op.stash_type)), [0, op.num_groups, -1])
    y = b.cast(_standardise(b, groups, [-1], op.epsilon)[0], dtype_of(x))
    if not op.per_group:
        y = b(ops.Reshape(), y, b(ops.Concat(0), [0], b.dim(x, 1), [-1]))
    y = b(ops.Add(), b(ops.Mul(), y, b(ops.Reshape(), scale, [-1, 1])), b(ops.Reshape(), bias, [-1, 1]))
    return b(ops.Reshape(), y, b(ops.Shape(), x))


@rewrite(ops.MeanVarianceNormalization)
def mean_variance_normalization(op: ops.MeanVarianceNormalization, node: Node, b: Draft) -> Value:
    x, axes = b.cast(node.inputs[0], _working_dtype(node.inputs[0], FLOAT32)), op.axes or None
    centred = b(ops.Sub(), x, b(ops.ReduceMean(), x, axes))
    deviation = b(ops.Sqrt(), b(ops.ReduceMean(), b(ops.Pow(), centred, 2), axes))
    return b.cast(b(ops.Div(), centred, b(ops.Add(), deviation, op.epsilon)), dtype_of(node.inputs[0]))


@rewrite(ops.BatchNormalization)
def statistics_per_element(op: ops.BatchNormalization, node: Node, b: Draft) -> Results | Value | None:
    x, scale, bias, mean, variance = node.inputs
    if op.spatial or op.training_mode:
        return None
    if len(shape_of(mean)) == 1:
        return b.again(node, spatial=True)
    factor = b(ops.Div(), scale, b(ops.Sqrt(), b(ops.Add(), variance, op.epsilon)))
    return b(ops.Add(), b(ops.Mul(), b(ops.Sub(), x, mean), factor), bias)


# Before opset 13 a row spanned all the axes from `axis` on, and since then it spans one.
@rewrite(*RowWise.__subclasses__())
def rows_of_a_matrix(op: RowWise, node: Node, b: Draft) -> Value | None:
    (x,) = node.inputs
    if not op.flatten:
        return None
    rows = b(op.replace(axis=-1, flatten=False), b(ops.Flatten(op.axis), x))
    return b(ops.Reshape(allowzero=b.opset >= 14), rows, b(ops.Shape(), x))


@rewrite(*RowWise.__subclasses__())
def axis_moved_to_the_end(op: RowWise, node: Node, b: Draft) -> Value | None:
    (x,) = node.inputs
    order = list(range(len(shape_of(x))))
    if op.flatten or op.axis in (-1, len(order) - 1) or not -len(order) <= op.axis < len(order):
        return None
    order[op.axis], order[-1] = order[-1], order[op.axis]
    swap = ops.Transpose(tuple(order))
    return b(swap, b(op.replace(axis=-1), b(swap, x)))
