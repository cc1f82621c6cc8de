"""What onnxruntime's quantizer writes beyond the standard. A quantized input is three: codes, scale and zero point."""

from collections.abc import Sequence
from typing import Any, ClassVar

from aidge_onnx.core.dtypes import FLOAT32
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.ops.activation import LeakyReLU, Sigmoid
from aidge_onnx.ops.arithmetic import Add, Mul
from aidge_onnx.ops.composite import MICROSOFT, Composite, rank
from aidge_onnx.ops.convolution import Convolution
from aidge_onnx.ops.integer import QLinearConv
from aidge_onnx.ops.logic import Where
from aidge_onnx.ops.movement import Concat
from aidge_onnx.ops.pooling import AveragePool, GlobalAveragePool, MaxPool
from aidge_onnx.ops.quantize import DequantizeLinear, QuantizeLinear
from aidge_onnx.ops.reduction import ReduceMean
from aidge_onnx.ops.shape import Transpose
from aidge_onnx.ops.softmax import Softmax
from aidge_onnx.ops.window import AutoPad


def _reals(g: Graph, triples: Sequence[Value | None]) -> list[Value]:
    return [g.add(DequantizeLinear(), *triples[i : i + 3]) for i in range(0, len(triples), 3)]


def _codes(g: Graph, y: Value, scale: Value, zero: Value | None, source: Value) -> Value:
    """`y`, quantized to the dtype of `source`."""
    return g.add(QuantizeLinear(output_dtype=source.dtype), y, scale, zero)


def _apply(g: Graph, op: Operator, x: Value, *others: Value | None, axes: int = 0) -> Value:
    """`op` on `x`. With `axes`, x and the result have that rank and their channels last."""
    if not axes:
        return g.add(op, x, *others)
    y = g.add(op, g.add(Transpose(perm=(0, axes - 1, *range(1, axes - 1))), x), *others)
    return g.add(Transpose(perm=(0, *range(2, axes), 1)), y)


class _Unary(Composite):
    """A standard operator between a DequantizeLinear and a QuantizeLinear."""

    def real(self) -> Operator:
        raise NotImplementedError

    def expand(
        self, g: Graph, x: Value, scale: Value, zero: Value | None, y_scale: Value, y_zero: Value | None = None
    ) -> Value:
        axes = rank(x) if getattr(self, "channels_last", False) else 0
        return _codes(g, _apply(g, self.real(), *_reals(g, [x, scale, zero]), axes=axes), y_scale, y_zero, x)


@operator(domain=MICROSOFT)
class QLinearSigmoid(_Unary):
    """Sigmoid."""

    def real(self) -> Operator:
        return Sigmoid()


@operator(domain=MICROSOFT)
class QLinearLeakyRelu(_Unary):
    """LeakyRelu."""

    alpha: float = 0.01

    def real(self) -> Operator:
        return LeakyReLU(self.alpha)


@operator(domain=MICROSOFT)
class QLinearSoftmax(_Unary):
    """Softmax, as it is at `opset`."""

    opset: int
    axis: int = -1

    def real(self) -> Operator:
        return Softmax(axis=self.axis, flatten=self.opset < 13)


@operator(domain=MICROSOFT)
class QLinearReduceMean(_Unary):
    """ReduceMean."""

    axes: Ints
    keepdims: bool

    def real(self) -> Operator:
        return self.recast(ReduceMean)


@operator(domain=MICROSOFT)
class QLinearGlobalAveragePool(_Unary):
    """GlobalAveragePool."""

    channels_last: bool = False

    def real(self) -> Operator:
        return GlobalAveragePool()


@operator(domain=MICROSOFT)
class QLinearAveragePool(_Unary):
    """AveragePool."""

    kernel_shape: Ints
    strides: Ints | None = None
    pads: Ints | None = None
    auto_pad: AutoPad = "NOTSET"
    ceil_mode: bool = False
    count_include_pad: bool = False
    channels_last: bool = False

    def real(self) -> Operator:
        return self.recast(AveragePool)


class _Binary(Composite):
    real: ClassVar[Operator]

    def expand(self, g: Graph, a: Value, *rest: Any) -> Value:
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
class QLinearWhere(Composite):
    """Where."""

    def expand(self, g: Graph, condition: Value, *rest: Value) -> Value:
        *choices, scale, zero = rest
        return _codes(g, g.add(Where(), condition, *_reals(g, choices)), scale, zero, zero)


@operator(domain=MICROSOFT)
class QLinearConcat(Composite):
    """Concat. The output's scale and zero point come first."""

    axis: int

    def expand(self, g: Graph, scale: Value, zero: Value, *parts: Value) -> Value:
        return _codes(g, g.add(Concat(axis=self.axis), *_reals(g, parts)), scale, zero, zero)


@operator(onnx="QuantizeLinear", domain=MICROSOFT)
class MicrosoftQuantizeLinear(Composite):
    """QuantizeLinear, with 4-bit and 16-bit types at any opset."""

    axis: int = 1

    def expand(self, g: Graph, x: Value, scale: Value, zero: Value | None = None) -> Value:
        return g.add(QuantizeLinear(axis=self.axis, precision=FLOAT32), x, scale, zero)


@operator(onnx="DequantizeLinear", domain=MICROSOFT)
class MicrosoftDequantizeLinear(Composite):
    """DequantizeLinear, with 4-bit and 16-bit types at any opset."""

    axis: int = 1

    def expand(self, g: Graph, x: Value, scale: Value, zero: Value | None = None) -> Value:
        return g.add(DequantizeLinear(axis=self.axis), x, scale, zero)


@operator(onnx="QLinearConv", domain=MICROSOFT)
class MicrosoftQLinearConv(Convolution, Composite):
    """QLinearConv, whose channels may be last."""

    auto_pad: AutoPad = "NOTSET"
    channels_last: bool = False

    def expand(self, g: Graph, x: Value, *rest: Value | None) -> Value:
        return _apply(g, self.recast(QLinearConv), x, *rest, axes=rank(x) if self.channels_last else 0)


@operator(domain=MICROSOFT)
class NhwcMaxPool(Composite):
    """MaxPool, with the channels last."""

    kernel_shape: Ints
    strides: Ints | None = None
    pads: Ints | None = None
    dilations: Ints | None = None
    auto_pad: AutoPad = "NOTSET"
    ceil_mode: bool = False

    def expand(self, g: Graph, x: Value) -> Value:
        return _apply(g, self.recast(MaxPool), x, axes=len(self.kernel_shape) + 2)
