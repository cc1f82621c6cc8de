"""The quantized operators that onnxruntime's tools add. A quantized input is three: codes, scale and zero point."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from aidge_onnx.core.accuracy import ARITHMETIC, QUANTIZED, THRESHOLD
from aidge_onnx.core.dtypes import FLOAT32, UINT8
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType
from aidge_onnx.ops.cast import Cast
from aidge_onnx.ops.composite import MICROSOFT, Composite, rank
from aidge_onnx.ops.convolution import Convolution
from aidge_onnx.ops.elementwise import Add, Div, Floor, LeakyReLU, Mul, Reciprocal, Sigmoid, Where
from aidge_onnx.ops.fused import expect_plain_auto_pad, plus
from aidge_onnx.ops.movement import Concat, Reshape, Shape, Slice, Transpose
from aidge_onnx.ops.normalization import Softmax
from aidge_onnx.ops.pooling import AveragePool, GlobalAveragePool, MaxPool, Pool
from aidge_onnx.ops.quantize import DequantizeLinear, DynamicQuantizeLinear, MatMulInteger, QLinearConv, QuantizeLinear
from aidge_onnx.ops.reduction import ReduceMean
from aidge_onnx.ops.window import AutoPad

PoolOp = TypeVar("PoolOp", bound=Pool)


def _reals(g: Graph, triples: Sequence[Value | None]) -> list[Value]:
    return [g.add(DequantizeLinear(), *triples[i : i + 3]) for i in range(0, len(triples), 3)]


def _codes(g: Graph, y: Value, scale: Value, zero: Value | None, source: Value) -> Value:
    """`y`, quantized to the dtype of `source`."""
    return g.add(QuantizeLinear(output_dtype=source.dtype), y, scale, zero)


def _apply(g: Graph, function: Callable[[Value], Value], x: Value, axes: int) -> Value:
    """`function` of `x`. With `axes`, x and the result have that rank and their channels last."""
    if not axes:
        return function(x)
    y = function(g.add(Transpose(perm=(0, axes - 1, *range(1, axes - 1))), x))
    return g.add(Transpose(perm=(0, *range(2, axes), 1)), y)


def _pool(op: Composite, pool_class: type[PoolOp]) -> PoolOp:
    """The standard pool with the windows of `op`, for which `ceil_mode` also holds with auto_pad VALID."""
    pool = op.recast(pool_class)
    return pool.replace(auto_pad="NOTSET", pads=None) if pool.auto_pad == "VALID" else pool


class _Quantized(Composite):
    accuracy = QUANTIZED
    rounded_outputs = ()  # the precision of quantizing is part of its meaning


class _Unary(_Quantized):
    """A standard operator between a DequantizeLinear and a QuantizeLinear."""

    standard: ClassVar[type[Operator]]

    def real(self, g: Graph, x: Value) -> Value:
        return g.add(self.recast(self.standard), x)

    def define(
        self, g: Graph, x: Value, scale: Value, zero: Value | None, y_scale: Value, y_zero: Value | None = None
    ) -> Value:
        axes = rank(x) if getattr(self, "channels_last", False) else 0
        return _codes(g, _apply(g, partial(self.real, g), _reals(g, [x, scale, zero])[0], axes), y_scale, y_zero, x)


@operator(domain=MICROSOFT)
class QLinearSigmoid(_Unary):
    """Sigmoid."""

    standard = Sigmoid


@operator(domain=MICROSOFT)
class QLinearLeakyRelu(_Unary):
    """LeakyRelu."""

    alpha: float = 0.01

    def real(self, g: Graph, x: Value) -> Value:
        return g.add(LeakyReLU(self.alpha), x)


@operator(domain=MICROSOFT)
class QLinearSoftmax(_Quantized):
    """Softmax, as it is at `opset`. A probability of 1 is a whole number of steps: 1 / y_scale, rounded down."""

    opset: int
    axis: int = -1

    def define(
        self, g: Graph, x: Value, scale: Value, zero: Value | None, y_scale: Value, y_zero: Value | None = None
    ) -> Value:
        y = g.add(Softmax(axis=self.axis, flatten=self.opset < 13), *_reals(g, [x, scale, zero]))
        steps = g.add(Mul(), y, g.add(Floor(), g.add(Reciprocal(), y_scale)))
        return _codes(g, steps, g.literal(np.float32(1)), y_zero, x)


@operator(domain=MICROSOFT)
class QLinearReduceMean(_Unary):
    """ReduceMean."""

    standard = ReduceMean
    axes: Ints
    keepdims: bool


@operator(domain=MICROSOFT)
class QLinearGlobalAveragePool(_Unary):
    """GlobalAveragePool."""

    standard = GlobalAveragePool
    channels_last: bool = False


@operator(domain=MICROSOFT)
class QLinearAveragePool(_Unary):
    """AveragePool. With `count_include_pad`, what `ceil_mode` adds beyond the pads counts too."""

    kernel_shape: Ints
    strides: Ints | None = None
    pads: Ints | None = None
    auto_pad: AutoPad = "NOTSET"
    ceil_mode: bool = False
    count_include_pad: bool = False
    channels_last: bool = False

    def define(self, g: Graph, x: Value, *rest: Any) -> Value:
        expect_plain_auto_pad(self.recast(AveragePool), x, self.kernel_shape, self.channels_last)
        return super().define(g, x, *rest)

    def real(self, g: Graph, x: Value) -> Value:
        pool, axes = _pool(self, AveragePool), len(self.kernel_shape)
        y = g.add(pool, x)
        if not (pool.ceil_mode and pool.count_include_pad and pool.strides) or "SAME" in pool.auto_pad:
            return y
        # Padding for any overhang may make room for one more window, so `y` tells how many to keep.
        pads = np.add(pool.pads or 0, (0,) * axes + tuple(stride - 1 for stride in pool.strides))
        padded = g.add(pool.replace(pads=pads, ceil_mode=False), x)
        return g.add(Slice(), padded, [0] * (axes + 2), g.add(Shape(), y))


class _Binary(_Quantized):
    real: ClassVar[Operator]

    def define(self, g: Graph, a: Value, *rest: Any) -> Value:
        scale, zero = rest[5], rest[6] if rest[6:] else None
        return _codes(g, g.add(self.real, *_reals(g, [a, *rest[:5]])), scale, zero, a)


@operator(domain=MICROSOFT)
class QLinearAdd(_Binary):
    """Add."""

    real = Add()


@operator(domain=MICROSOFT)
class QLinearMul(_Binary):
    """Mul."""

    real = Mul()


@operator(domain=MICROSOFT)
class QLinearWhere(_Quantized):
    """Where."""

    def define(self, g: Graph, condition: Value, *rest: Value) -> Value:
        *choices, scale, zero = rest
        return _codes(g, g.add(Where(), condition, *_reals(g, choices)), scale, zero, zero)


@operator(domain=MICROSOFT)
class QLinearConcat(_Quantized):
    """Concat. The output's scale and zero point come first."""

    axis: int

    def define(self, g: Graph, scale: Value, zero: Value, *parts: Value) -> Value:
        return _codes(g, g.add(Concat(axis=self.axis), *_reals(g, parts)), scale, zero, zero)


@operator(onnx="QuantizeLinear", domain=MICROSOFT)
class MicrosoftQuantizeLinear(_Quantized):
    """QuantizeLinear, with 4-bit and 16-bit types at any opset."""

    accuracy = THRESHOLD
    axis: int = 1

    def define(self, g: Graph, x: Value, scale: Value, zero: Value | None = None) -> Value:
        return g.add(QuantizeLinear(axis=self.axis, precision=FLOAT32), x, scale, zero)


@operator(onnx="DequantizeLinear", domain=MICROSOFT)
class MicrosoftDequantizeLinear(_Quantized):
    """DequantizeLinear, with 4-bit and 16-bit types at any opset."""

    accuracy = ARITHMETIC
    axis: int = 1

    def define(self, g: Graph, x: Value, scale: Value, zero: Value | None = None) -> Value:
        return g.add(DequantizeLinear(axis=self.axis), x, scale, zero)


@operator(onnx="QLinearConv", domain=MICROSOFT)
class MicrosoftQLinearConv(Convolution, _Quantized):
    """QLinearConv, whose channels may be last."""

    auto_pad: AutoPad = "NOTSET"
    channels_last: bool = False

    def define(self, g: Graph, x: Value, *rest: Any) -> Value:
        expect_plain_auto_pad(self, x, rest[2].shape and rest[2].shape[2:], self.channels_last)
        return _apply(g, lambda x: g.add(self.recast(QLinearConv), x, *rest), x, rank(x) if self.channels_last else 0)


@operator(domain=MICROSOFT)
class NhwcMaxPool(Composite):
    """MaxPool, with the channels last."""

    kernel_shape: Ints
    strides: Ints | None = None
    pads: Ints | None = None
    dilations: Ints | None = None
    auto_pad: AutoPad = "NOTSET"
    ceil_mode: bool = False

    def define(self, g: Graph, x: Value) -> Value:
        expect_plain_auto_pad(self, x, self.kernel_shape, channels_last=True)
        return _apply(g, partial(g.add, _pool(self, MaxPool)), x, len(self.kernel_shape) + 2)


@operator(domain=MICROSOFT)
class MatMulIntegerToFloat(Composite):
    """MatMulInteger times both scales, plus a bias."""

    def define(
        self,
        g: Graph,
        a: Value,
        b: Value,
        a_scale: Value,
        b_scale: Value,
        a_zero: Value | None = None,
        b_zero: Value | None = None,
        bias: Value | None = None,
    ) -> Value:
        by_column = _by_column(a_scale, b_scale, b)
        if bias and not by_column:  # onnxruntime would scale the bias too
            raise ValueError("a bias is supported only with a scale for B's columns. Add it in a node of its own")
        sums = g.add(Cast(FLOAT32), g.add(MatMulInteger(), a, b, a_zero, b_zero))
        y = plus(g, g.add(Mul(), sums, g.add(Mul(), a_scale, b_scale)), bias)
        if by_column and len(a.shape or ()) != 1:
            return y
        return g.add(Reshape(allowzero=True), y, g.add(Shape(), sums))  # the scales must add no axes


def _by_column(a_scale: Value, b_scale: Value, b: Value) -> bool:
    """Whether, as far as is known, the scales are one number and one for each column of `b`, in either order."""
    if not (a_scale.is_static and b_scale.is_static and b.is_static):
        return True
    dims = b.tensor.dims
    columns = {1: [], 2: [dims[1:], (1, *dims[1:])]}.get(len(dims), [(*dims[:-2], 1, *dims[-1:])])
    several = [scale.shape for scale in (a_scale, b_scale) if scale.shape not in ((), (1,))]
    return not several or (len(several) == 1 and several[0] in columns)


@operator(domain=MICROSOFT)
class DynamicQuantizeMatMul(Composite):
    """DynamicQuantizeLinear, then MatMulIntegerToFloat."""

    def define(
        self, g: Graph, a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
    ) -> Value:
        codes, scale, zero = g.add_node(DynamicQuantizeLinear(), [a], 3).results
        codes.type, scale.type = TensorType(UINT8, a.shape), TensorType(FLOAT32, ())
        return MatMulIntegerToFloat().define(g, codes, b, scale, b_scale, zero, b_zero, bias)


@operator(domain=MICROSOFT)
class QGemm(_Quantized):
    """alpha * (a b + c), where c is int32 in the scale of the product. Without y_zero_point it gives float32."""

    alpha: float = 1.0
    transA: bool = False
    transB: bool = False

    def define(
        self,
        g: Graph,
        a: Value,
        a_scale: Value,
        a_zero: Value,
        b: Value,
        b_scale: Value,
        b_zero: Value,
        c: Value | None = None,
        y_scale: Value | None = None,
        y_zero: Value | None = None,
    ) -> Value:
        a, b = (g.add(Transpose(perm=(1, 0)), x) if swap else x for x, swap in ((a, self.transA), (b, self.transB)))
        sums = g.add(Cast(FLOAT32), plus(g, g.add(MatMulInteger(), a, b, a_zero, b_zero), c))
        scale = g.add(Mul(), g.add(Mul(), np.float32(self.alpha), a_scale), b_scale)
        if y_zero and not y_scale:
            raise ValueError("y_zero_point needs a y_scale")
        y = g.add(Mul(), sums, g.add(Div(), scale, y_scale) if y_scale else scale)
        return g.add(QuantizeLinear(), y, np.float32(1), y_zero) if y_zero else y
