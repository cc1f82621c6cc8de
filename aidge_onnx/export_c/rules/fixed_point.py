"""The integer graph, in integers alone. Each ratio of scales becomes a multiplier of 31 bits and a shift."""

import math
from dataclasses import dataclass

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.reference.fixed_point import decode, encode
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, Array
from aidge_onnx.export_c import products
from aidge_onnx.export_c.builder import Builder, rule
from aidge_onnx.export_c.calls import Out, Struct, Table
from aidge_onnx.export_c.rules import movement, pooling, reduction, resize
from aidge_onnx.export_c.rules.convolution import filters_of
from aidge_onnx.export_c.rules.elementwise import aligned
from aidge_onnx.export_c.rules.lookup import look_up
from aidge_onnx.export_c.rules.matrix import Factors
from aidge_onnx.export_c.rules.normalization import rows_of
from aidge_onnx.export_c.rules.window import images, window_fields
from aidge_onnx.export_c.syntax import Refused
from aidge_onnx.export_c.tensors import Tensor
from aidge_onnx.ops import fixed_point
from aidge_onnx.ops.convolution import conv_window
from aidge_onnx.ops.fixed_point import CODES, WIDEST_SHIFT, FixedPoint, FixedPointProduct

_LONGEST_SHIFT = 62
_WORST_SUM = 1 / 16
"""How many steps of its result the rounding of its multipliers may move a sum."""
_BIAS_FRACTION = 16


def factor(ratio: float, longest_shift: int = _LONGEST_SHIFT) -> tuple[int, int]:
    """A ratio too large for the shortest shift saturates every result but 0, as does the one given for it."""
    mantissa, exponent = math.frexp(ratio)
    multiplier, shift = int(np.clip(round(mantissa * 2**31), 1 - 2**31, 2**31 - 1)), 31 - exponent
    return (0, _LONGEST_SHIFT) if shift > longest_shift else (multiplier, max(shift, 1))


def _wide_factor(ratio: float) -> tuple[int, int]:
    """For `requantize_wide`, whose sums have 63 bits."""
    return factor(ratio, _LONGEST_SHIFT + 32)


def _coding(op: FixedPoint) -> dict[str, int]:
    return {"zero": op.result.zeros[0], "low": op.limits[0], "high": op.limits[1]}


def _ratio(op: FixedPoint, position: int = 0) -> float:
    return op.encoding(position).scales[0] / op.result.scales[0]


def _rescale(b: Builder, op: FixedPoint, x: Tensor, y: Tensor, position: int = 0, slope: float = 1) -> Tensor:
    source, ratio = op.encoding(position), _ratio(op, position)
    if _keeps_codes(op, position) and slope == 1:
        return b.copy(x, y)
    fields = {"x_zero": source.zeros[0], "positive": factor(ratio), "negative": factor(ratio * slope), "y": _coding(op)}
    return b.each(f"rescale_{x.word}_{y.word}", y, x, settings=[Struct("rescale_params", fields)])


def _keeps_codes(op: FixedPoint, position: int = 0) -> bool:
    return op.encoding(position) == op.result and op.limits == op.result.limits


def _rescaled(b: Builder, op: FixedPoint, x: Tensor) -> Tensor:
    return x if _keeps_codes(op) else _rescale(b, op, x, b.result(x))


@rule(fixed_point.FixedPointRescale, dtypes=CODES, wish="as its result")
def rescale(b: Builder, op: FixedPoint, x: Tensor, *bounds: Tensor | None) -> Tensor:
    return _rescaled(b, op, x)


@rule(fixed_point.FixedPointLeakyReLU, dtypes=CODES, wish="as its result")
def leaky_relu(b: Builder, op: FixedPoint, x: Tensor) -> Tensor:
    assert isinstance(op.inner, ops.LeakyReLU)
    if not math.isfinite(op.inner.negative_slope):
        raise Refused("its slope is not finite")
    return _rescale(b, op, x, b.result(x), slope=op.inner.negative_slope)


@rule(ops.QuantizedLeakyReLU, dtypes=frozenset({INT8, INT16}), wish="as its result")
def quantized_leaky_relu(b: Builder, op: ops.QuantizedLeakyReLU, x: Tensor) -> Tensor:
    exponent = max(-WIDEST_SHIFT, min(op.exponent, WIDEST_SHIFT))
    return b.each(f"shifted_leaky_{x.word}", b.result(x), x, settings=[op.alpha, exponent])


@rule(fixed_point.FixedPointTable, dtypes=CODES, wish="as its result")
def lookup(b: Builder, op: fixed_point.FixedPointTable, x: Tensor) -> Tensor:
    assert op.table is not None
    table, least, y = np.clip(op.table, *op.limits), op.encoding(0).limits[0], b.result(x)
    changes = np.flatnonzero(table[1:] != table[:-1]).tolist() or [0]
    first, last = changes[0], changes[-1] + 1
    return look_up(b, table[first : last + 1], least + first, x, y)


def _reach(x: Tensor, zero: int) -> int:
    """How far its codes may lie from their zero point."""
    return int(np.abs(x.array.astype(INT64) - zero).max(initial=0) if x.is_constant else 256**x.dtype.itemsize)


@rule(fixed_point.FixedPointBinary, dtypes=CODES, wish="as its result")
def binary(b: Builder, op: FixedPoint, *inputs: Tensor) -> Tensor:
    y, (first, second) = b.result(*inputs), aligned(op.inner, *inputs)
    zeros, words = {"a_zero": op.encoding(0).zeros[0], "b_zero": op.encoding(1).zeros[0]}, f"{first.word}_{second.word}"
    if isinstance(op.inner, ops.Mul):
        ratio = _wide_factor(_ratio(op) * op.encoding(1).scales[0])
        params = Struct("mul_params", {**zeros, "factor": ratio, "y": _coding(op)})
        return b.each(f"mul_{words}_{y.word}", y, first, second, settings=[params])
    reaches = [_reach(x, op.encoding(position).zeros[0]) for position, x in enumerate(inputs)]
    signs = 1, -1 if isinstance(op.inner, ops.Sub) else 1
    ratios = [_ratio(op, i) * signs[i] if reaches[i] else 0.0 for i in (0, 1)]  # zeros may have any scale
    shift = min(30 - math.frexp(max(map(abs, ratios)))[1], _LONGEST_SHIFT)
    missed = sum(abs(math.remainder(ratio, 2.0**-shift)) * reach for ratio, reach in zip(ratios, reaches, strict=True))
    if shift < 1 or missed > _WORST_SUM:
        raise Refused("the scale of its result is too fine for those of its inputs. Keep it in float when quantizing")
    multipliers = {f"{name}_multiplier": round(ratio * 2**shift) for name, ratio in zip("ab", ratios, strict=True)}
    params = Struct("add_params", {**zeros, **multipliers, "shift": shift, "y": _coding(op)})
    return b.each(f"add_{words}_{y.word}", y, first, second, settings=[params])


@rule(fixed_point.FixedPointConcat, dtypes=CODES, wish="as its result")
def concat(b: Builder, op: FixedPoint, *inputs: Tensor) -> Tensor:
    assert isinstance(op.inner, ops.Concat)
    y = b.result(*inputs)
    for position, part in enumerate(movement.parts(op.inner, y, inputs)):
        _rescale(b, op, inputs[position], part, position)
    return y


@rule(fixed_point.FixedPointPad, dtypes=CODES, wish="as its result")
def pad(
    b: Builder, op: FixedPoint, x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    assert isinstance(op.inner, ops.Pad)
    fill = encode(value.array if value and value.size else np.zeros((), FLOAT32), op.result, op.limits)
    if not _keeps_codes(op):
        x = _rescale(b, op, x, Tensor.new(op.result.dtype, x.shape, x.order))
    return movement.pad(b, op.inner, x, pads, b.constant(fill, "fill"), axes)


@rule(fixed_point.FixedPointMaxPool, dtypes=CODES, wish="channels last")
def max_pool(b: Builder, op: FixedPoint, x: Tensor) -> Tensor:
    if isinstance(op.inner, ops.MaxPool):
        return _rescaled(b, op, pooling.max_pool(b, op.inner, x))
    return _rescaled(b, op, reduction.reduce(b, "max", "same", x, range(2, x.rank)))


def _mean_params(op: FixedPoint) -> Struct:
    fields = {"x_zero": op.encoding(0).zeros[0], "factor": _wide_factor(_ratio(op)), "y": _coding(op)}
    return Struct("mean_params", fields)


@rule(fixed_point.FixedPointMean, dtypes=CODES)
def mean(b: Builder, op: FixedPoint, x: Tensor, given: Tensor | None = None) -> Tensor:
    is_pool = isinstance(op.inner, ops.AveragePool)
    count = math.prod(x.shape[2:]) if is_pool else x.size // math.prod(b.shape)
    if count * 256**x.dtype.itemsize >= 2**38:
        raise Refused("its sums are too long for 64 bits")
    if isinstance(op.inner, ops.AveragePool):
        x, y = images(b, x)
        b.call(f"average_pool_{x.word}_{y.word}", *pooling.averaging(b, op.inner, x, y), _mean_params(op), x, Out(y))
        return y
    y = b.result(x)
    walks = reduction.reduction_walks(x, reduction.reduced_axes(op.inner, x, given), y)
    b.call(f"mean_{x.word}_{y.word}", *walks, count, _mean_params(op), x, Out(y))
    return y


@rule(fixed_point.FixedPointResize, dtypes=CODES, wish="as its result")
def resized(b: Builder, op: FixedPoint, x: Tensor, *settings: Tensor | None) -> Tensor:
    assert isinstance(op.inner, ops.Resize)
    tables = resize.tables_of(op.inner, x, *settings)
    if op.inner.mode == "nearest" or not tables:
        return _rescaled(b, op, resize.nearest(b, x, tables))
    y = b.result(x)
    b.call(f"interpolate_{x.word}_{y.word}", *resize.fixed_interpolation(x, tables, y), _mean_params(op), x, Out(y))
    return y


@rule(fixed_point.FixedPointSoftmax, dtypes=CODES, wish="as its result")
def softmax(b: Builder, op: FixedPoint, x: Tensor) -> Tensor:
    assert isinstance(op.inner, ops.Softmax)
    x, axis, rows, y = rows_of(b, op.inner, x)
    steps = np.outer(16 ** np.arange(2 * x.dtype.itemsize), np.arange(16))
    table = b.constant(np.rint(2**30 * np.exp(-op.encoding(0).scales[0] * steps)), "table", INT32)
    params = Struct("softmax_params", {"factor": _wide_factor(1 / op.result.scales[0]), "y": _coding(op)})
    arguments = *reduction.row_walks(x, axis, rows), table, params, x, Out(rows)
    b.call(f"softmax_{x.word}_{y.word}", *arguments, overwrites=True)
    return y


@dataclass(frozen=True)
class _Sums:
    """What a product adds to its sums, and how it scales them."""

    op: FixedPointProduct
    bias: Array
    """In units of the sums. It broadcasts against [..., channel]."""

    @classmethod
    def of(cls, op: FixedPointProduct, bias: Tensor | None) -> "_Sums":
        if bias is None or op.bias_is_in_sums:
            return cls(op, np.asarray(bias.array if bias else 0, FLOAT64))
        real = decode(bias.array, op.encoding(2), op.precision) if op.encodings[2] else bias.array
        sums = real.astype(FLOAT64) / (op.sum_scales if op.sum_scales.size > 1 else op.sum_scales[0])
        if not (np.abs(sums) < 2.0**61).all():
            raise Refused("its bias is too large for the scale of its sums")
        return cls(op, sums)

    def tuned(self, x: Tensor, w: Array | None) -> products.IntegerProduct | None:
        """If the tuned kernels take it. The channels come first in `w`."""
        op = self.op
        if w is None or x.dtype != op.result.dtype or x.dtype.itemsize != 1:
            return None
        w = (w.T.astype(INT32) - op.encoding(1).zeros).T
        if w.min() < -128 or w.max() > 127:
            return None
        if self.bias.size not in (1, len(w)) or self.bias.shape[-1:] not in ((), (self.bias.size,)):
            return None
        bias = np.broadcast_to(self.bias.ravel(), len(w))
        reach = np.abs(bias) + 255 * np.abs(w.reshape(len(w), -1).astype(INT64)).sum(axis=1)
        if (bias % 1).any() or reach.max() >= 2**31:
            return None
        factors = [factor(ratio) for ratio in op.multipliers.tolist()]
        return products.IntegerProduct(
            w.astype(INT8), op.encoding(0).zeros[0], bias.astype(INT32), factors, _coding(op)
        )

    def general(self, b: Builder, depth: int, channels: int = 1) -> tuple[Struct, Table, Tensor]:
        """The parameters, and the channels and their biases in one shape, with at least this many."""
        op = self.op
        bias, zeros, ratios, _ = np.broadcast_arrays(
            self.bias, np.squeeze(op.encoding(1).zeros), np.squeeze(op.multipliers), np.squeeze(np.zeros(channels))
        )
        reach = np.abs(bias).max() + depth * 2.0 ** (
            8 * (op.encoding(0).dtype.itemsize + op.encoding(1).dtype.itemsize)
        )
        fraction = min(_BIAS_FRACTION, 62 - math.ceil(math.log2(reach))) if (bias % 1).any() else 0
        params = Struct("product_params", {"x_zero": op.encoding(0).zeros[0], "fraction": fraction, "y": _coding(op)})
        rows = list(zip(zeros.ravel().tolist(), map(_wide_factor, ratios.ravel().tolist()), strict=True))
        return params, Table("channel", rows, "channels"), b.constant(np.rint(bias * 2**fraction), "bias", INT64)


@rule(fixed_point.FixedPointConv, dtypes=CODES, wish="channels last")
def conv(b: Builder, op: FixedPointProduct, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    assert isinstance(op.inner, ops.Conv)
    window, groups, sums = conv_window(op.inner, x.shape, w.shape), op.inner.group, _Sums.of(op, bias)
    (x, y), w, depth = images(b, x), filters_of(w), w.size // w.shape[0]
    fields = window_fields(window, x, y)
    b.count(y.size * depth)
    tuned = sums.tuned(x, w.array if w.is_constant else None)
    if tuned and (groups == 1 or groups == x.shape[1] == y.shape[1]):
        (products.conv_integer if groups == 1 else products.depthwise_integer)(b, fields, tuned, x, y)
    else:
        settings = Struct("window", fields, "window"), groups, *sums.general(b, depth, y.shape[1])
        b.call(f"grouped_conv_{x.word}_{w.word}_{y.word}", *settings, b.packed(w, role="weights"), x, Out(y))
    return y


@rule(fixed_point.FixedPointMatMul, dtypes=CODES)
def matmul(b: Builder, op: FixedPointProduct, a: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    factors, sums = Factors.of(b, op.inner, a, w), _Sums.of(op, bias)
    if tuned := sums.tuned(a, factors.columns(b)):
        rows, x, y = factors.rows(b)
        products.dense_integer(b, rows, tuned, x, y)
        return y
    y, (params, channels, biases) = b.result(), sums.general(b, factors.depth)
    settings = *factors.walks(y, biases), params, channels, biases
    b.call(f"matmul_{a.word}_{w.word}_{y.word}", *settings, factors.a, factors.w, Out(y))
    return y
