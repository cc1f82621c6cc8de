import math
from collections.abc import Sequence

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT32, INT64
from aidge_onnx.export_c.builder import Builder, rule
from aidge_onnx.export_c.calls import Out
from aidge_onnx.export_c.rules.cast import convert
from aidge_onnx.export_c.rules.reduction import find_extreme, mean, reduce, row_walks
from aidge_onnx.export_c.syntax import Refused
from aidge_onnx.export_c.tensors import Tensor
from aidge_onnx.ops.axes import axes_of, axis_of
from aidge_onnx.ops.normalization import RowWise


def rows_of(b: Builder, op: RowWise, x: Tensor) -> tuple[Tensor, int, Tensor, Tensor]:
    """The input with its row as one axis, that axis, a new result in the same shape, and that result in its own."""
    first, *others = op.row_axes(x.rank)
    if not others:
        y = b.result(x)
        return x, first, y, y
    y, shape = b.result(order=tuple(range(x.rank))), (*x.shape[:first], math.prod(x.shape[first:]))
    return b.reshape(x, shape), first, y.viewed(*shape), y


@rule(ops.Softmax, ops.LogSoftmax, wish="as its result")
def softmax(b: Builder, op: RowWise, x: Tensor) -> Tensor:
    x, axis, rows, y = rows_of(b, op, x)
    kernel = "softmax_f32" if isinstance(op, ops.Softmax) else "log_softmax_f32"
    b.call(kernel, *row_walks(x, axis, rows), x, Out(rows), overwrites=True)
    return y


@rule(ops.Hardmax)
def hardmax(b: Builder, op: RowWise, x: Tensor) -> Tensor:
    x, axis, rows, y = rows_of(b, op, x)
    positions = b.constant(np.arange(x.shape[axis]).reshape(-1, *[1] * (x.rank - axis - 1)), "positions", INT64)
    chosen = b.each(
        "compare_equal_s64", Tensor.new(np.dtype(bool), x.shape), find_extreme(b, "max", x, axis), positions
    )
    convert(b, chosen, rows)
    return y


def _by_channel(x: Tensor, parameter: Tensor) -> Tensor:
    return parameter.viewed(x.shape[1] if x.rank > 1 else 1, *[1] * (x.rank - 2))


@rule(ops.BatchNormalization, wish="as its result")
def batch_normalization(b: Builder, op: ops.BatchNormalization, x: Tensor, *parameters: Tensor) -> Tensor:
    if op.training_mode or len(b.nodes[0].results) > 1:
        raise Refused("it is in training mode")
    per_element = not op.spatial and all(each.shape == x.shape[1:] for each in parameters)
    scale, bias, centre, variance = parameters if per_element else (_by_channel(x, each) for each in parameters)
    if scale.is_constant and variance.is_constant:
        with np.errstate(all="ignore"):
            factor = b.constant(scale.array / np.sqrt(variance.array + op.epsilon), "factors", FLOAT32)
    else:
        factor = b.apply("div", scale, _deviation(b, variance, op.epsilon))
    y = b.apply("sub", x, centre, to=b.result(x))
    return b.apply("muladd", y, factor, bias, to=y)


def _deviation(b: Builder, variance: Tensor, epsilon: float) -> Tensor:
    return b.apply("sqrt", b.apply("add", variance, epsilon))


def _standardise(b: Builder, x: Tensor, axes: Sequence[int], epsilon: float, y: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the mean and the standard deviation."""
    centre = mean(b, "same", x, axes)
    deviation = _deviation(b, mean(b, "square", b.apply("sub", x, centre, to=y), axes), epsilon)
    b.apply("div", y, deviation, to=y)
    return centre, deviation


@rule(ops.InstanceNormalization, ops.GroupNormalization, wish="as its result")
def group_normalization(
    b: Builder, op: ops.InstanceNormalization | ops.GroupNormalization, x: Tensor, *parameters: Tensor
) -> Tensor:
    y, (batch, channels, *sizes) = b.result(x), x.shape
    groups = op.num_groups if isinstance(op, ops.GroupNormalization) else channels
    if channels % groups:
        raise ValueError(f"num_groups={groups} does not divide the channels of the shape {list(x.shape)}")
    shape = batch, groups, channels // groups, *sizes
    grouped, members = y.viewed(*shape), 1 if getattr(op, "per_group", False) else channels // groups
    _standardise(b, x.viewed(*shape), range(2, len(shape)), op.epsilon, grouped)
    b.apply("muladd", grouped, *(each.viewed(groups, members, *[1] * len(sizes)) for each in parameters), to=grouped)
    return y


@rule(ops.LayerNormalization, wish="as its result")
def layer_normalization(
    b: Builder, op: ops.LayerNormalization, x: Tensor, scale: Tensor, bias: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor | None]:
    if op.stash_type != FLOAT32 and (b.wants(1) or b.wants(2)):
        raise Refused("it gives its statistics only as float32")
    y = b.result(x)
    centre, deviation = _standardise(b, x, range(axis_of(op.axis, x.rank), x.rank), op.epsilon, y)
    b.apply("muladd", y, scale, bias or 0, to=y)
    return y, centre, b.apply("reciprocal", deviation) if b.wants(2) else None


@rule(ops.RMSNormalization, wish="as its result")
def rms_normalization(b: Builder, op: ops.RMSNormalization, x: Tensor, scale: Tensor) -> Tensor:
    root = _deviation(b, mean(b, "square", x, range(axis_of(op.axis, x.rank), x.rank)), op.epsilon)
    return b.apply("mul", b.apply("div", x, root), scale, to=b.result(x))


@rule(ops.MeanVarianceNormalization, wish="as its result")
def mean_variance_normalization(b: Builder, op: ops.MeanVarianceNormalization, x: Tensor) -> Tensor:
    axes = axes_of(op.axes or range(x.rank), x.rank)
    y = b.apply("sub", x, mean(b, "same", x, axes), to=b.result(x))
    return b.apply("div", y, b.apply("add", b.apply("sqrt", mean(b, "square", y, axes)), op.epsilon), to=y)


@rule(ops.LpNormalization, wish="as its result")
def lp_normalization(b: Builder, op: ops.LpNormalization, x: Tensor) -> Tensor:
    norm = reduce(b, "add", "abs" if op.p == 1 else "square", x, [axis_of(op.axis, x.rank)])
    return b.apply("share", x, norm if op.p == 1 else b.apply("sqrt", norm), to=b.result(x))


@rule(ops.LRN, wish="as its result")
def lrn(b: Builder, op: ops.LRN, x: Tensor) -> Tensor:
    total, channels = b.apply("square", x), x.shape[1]
    for shift in range(max(-((op.size - 1) // 2), 1 - channels), min(op.size // 2 + 1, channels)):
        if shift:
            part, neighbours = (t.part(1, max(s, 0), channels - abs(s)) for t, s in ((total, -shift), (x, shift)))
            b.apply("muladd", neighbours, neighbours, part, to=part)
    divisor = b.apply("pow", b.apply("muladd", total, op.alpha / op.size, op.bias), op.beta)
    return b.apply("div", x, divisor, to=b.result(x))
