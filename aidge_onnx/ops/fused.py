"""What onnxruntime's optimiser makes of groups of standard operators."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from aidge_onnx.core.accuracy import GATED, PRODUCT
from aidge_onnx.core.fields import Floats, fields_of
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import Shape
from aidge_onnx.ops import elementwise as ew
from aidge_onnx.ops.composite import MICROSOFT, Composite, like, rank
from aidge_onnx.ops.convolution import Conv, Convolution
from aidge_onnx.ops.experimental import ParametricSoftplus, ScaledTanh, SimplifiedLayerNormalization
from aidge_onnx.ops.matrix import Gemm, MatMul
from aidge_onnx.ops.movement import Transpose
from aidge_onnx.ops.normalization import LayerNormalization
from aidge_onnx.ops.window import AutoPad

_CLAMPS = ew.ReLU, ew.LeakyReLU, ew.ThresholdedRelu, ew.Clip, ew.HardSigmoid, ew.HardSwish
_CURVES = ew.Celu, ew.Elu, ew.Selu, ew.Sigmoid, ew.Softplus, ew.Softsign, ew.Tanh, ParametricSoftplus, ScaledTanh
_ACTIVATIONS = {op.onnx_name: op for op in (*_CLAMPS, *_CURVES)}


def _parameters(activation: str | None) -> list[str]:
    """The attributes of an activation, in the order of `activation_params`."""
    if activation and activation not in _ACTIVATIONS:
        raise ValueError(f"the activation {activation!r} is not known")
    return [field.onnx for field in fields_of(_ACTIVATIONS[activation])] if activation else []


def _activated(g: Graph, x: Value, activation: str | None, attributes: Mapping[str, float | None]) -> Value:
    if not activation:
        return x
    op_class: type[Operator] = _ACTIVATIONS[activation]
    given = {f.name: attributes[f.onnx] for f in fields_of(op_class) if attributes.get(f.onnx) is not None}
    return g.add(op_class(**given), x)


def plus(g: Graph, x: Value, *terms: Value | None) -> Value:
    for term in filter(None, terms):
        x = g.add(ew.Add(), x, term)
    return x


def expect_plain_auto_pad(op: Any, x: Value, kernel: Shape | None, channels_last: bool = False) -> None:
    """Refuse the cases in which onnxruntime does not place the windows of SAME as the standard operators do."""
    if "SAME" not in op.auto_pad or not (x.shape and kernel):
        return
    ones = (1,) * len(kernel)
    sizes = x.shape[1:-1] if channels_last else x.shape[2:]
    for size, taps, stride, dilation in zip(sizes, kernel, op.strides or ones, op.dilations or ones, strict=False):
        if dilation > 1 and taps != 1:
            raise ValueError(f"auto_pad {op.auto_pad} is not supported with dilations. Give pads instead")
        unread = (size - 1) % stride + 1 - taps if not isinstance(size, str | None) and isinstance(taps, int) else 0
        if unread > (1 if op.auto_pad == "SAME_UPPER" else 2):  # onnxruntime would skip some at the start
            raise ValueError(
                f"auto_pad {op.auto_pad} is not supported with a stride of {stride} on a window of {taps}. "
                "Give pads instead"
            )


@operator(domain=MICROSOFT)
class FusedConv(Convolution, Composite):
    """activation(Conv(x, w, bias) + z)."""

    accuracy = PRODUCT
    auto_pad: AutoPad = "NOTSET"
    activation: str | None = None
    activation_params: Floats | None = None

    def validate(self) -> None:
        if len(self.activation_params or ()) < len(names := _parameters(self.activation)):
            raise ValueError(f"activation_params must give {' and '.join(names)}")

    def define(self, g: Graph, x: Value, w: Value, bias: Value | None = None, z: Value | None = None) -> Value:
        expect_plain_auto_pad(self, x, w.shape and w.shape[2:])
        attributes = dict(zip(_parameters(self.activation), self.activation_params or (), strict=False))
        return _activated(g, plus(g, g.add(self.recast(Conv), x, w, bias), z), self.activation, attributes)


@operator(domain=MICROSOFT)
class FusedGemm(Composite):
    """activation(Gemm(a, b, c))."""

    accuracy = PRODUCT
    alpha: float = 1.0
    beta: float = 1.0
    transA: bool = False
    transB: bool = False
    activation: str | None = None
    activation_alpha: float | None = None
    activation_beta: float | None = None
    activation_gamma: float | None = None

    def validate(self) -> None:
        _parameters(self.activation)

    def define(self, g: Graph, a: Value, b: Value, c: Value | None = None) -> Value:
        attributes = {"alpha": self.activation_alpha, "beta": self.activation_beta, "gamma": self.activation_gamma}
        return _activated(g, g.add(self.recast(Gemm), a, b, c), self.activation, attributes)


@operator(domain=MICROSOFT)
class FusedMatMul(Composite):
    """alpha * a b. `transBatch` moves an operand's first axis before its last, and `trans` swaps the last two."""

    accuracy = PRODUCT
    alpha: float = 1.0
    transA: bool = False
    transB: bool = False
    transBatchA: bool = False
    transBatchB: bool = False

    def define(self, g: Graph, a: Value, b: Value) -> Value:
        if self.transA and rank(a) > 1 and rank(b) == 1:  # onnxruntime leaves out the transposition
            raise ValueError("transA is not supported where B is a vector. Give B the shape [K, 1]")

        def arranged(x: Value, batch: bool, matrix: bool) -> Value:
            if not (batch or matrix) or rank(x) < 2:
                return x
            *outer, rows, columns = (*range(1, rank(x) - 1), 0, rank(x) - 1) if batch else range(rank(x))
            return g.add(Transpose(perm=(*outer, columns, rows) if matrix else (*outer, rows, columns)), x)

        y = g.add(MatMul(), arranged(a, self.transBatchA, self.transA), arranged(b, self.transBatchB, self.transB))
        return y if self.alpha == 1 else g.add(ew.Mul(), y, like(a, self.alpha))


@operator(onnx="Gelu", domain=MICROSOFT)
class MicrosoftGelu(Composite):
    """Gelu."""

    accuracy = GATED

    def define(self, g: Graph, x: Value) -> Value:
        return g.add(ew.Gelu(), x)


@operator(domain=MICROSOFT)
class BiasGelu(Composite):
    """Gelu(x + bias)."""

    accuracy = GATED

    def define(self, g: Graph, x: Value, bias: Value) -> Value:
        return g.add(ew.Gelu(), g.add(ew.Add(), x, bias))


@operator(domain=MICROSOFT)
class FastGelu(Composite):
    """Gelu(x + bias), by the approximation with tanh."""

    accuracy = GATED

    def define(self, g: Graph, x: Value, bias: Value | None = None) -> Value:
        return g.add(ew.Gelu(approximate="tanh"), plus(g, x, bias))


@operator(domain=MICROSOFT)
class QuickGelu(Composite):
    """x * Sigmoid(alpha * x)."""

    accuracy = GATED
    alpha: float = 1.702

    def define(self, g: Graph, x: Value) -> Value:
        return g.add(ew.Swish(alpha=self.alpha), x)


@operator(domain=MICROSOFT)
class SkipLayerNormalization(Composite):
    """The three outputs of LayerNormalization(x + skip + bias), and that sum."""

    rounded_outputs = (0, 3)
    epsilon: float = 1e-12

    def define(
        self, g: Graph, x: Value, skip: Value, gamma: Value, beta: Value | None = None, bias: Value | None = None
    ) -> tuple[Value, ...]:
        total = plus(g, g.add(ew.Add(), x, skip), bias)
        norm = self.recast(LayerNormalization)
        # Two nodes, so that the statistics cost nothing when they are not wanted.
        return g.add(norm, total, gamma, beta), *g.add_node(norm, [total, gamma], 3).results[1:], total


@operator(domain=MICROSOFT)
class SkipSimplifiedLayerNormalization(Composite):
    """RMSNormalization(x + skip + bias), a mean of 0, 1 over the root mean square, and that sum."""

    rounded_outputs = (0, 3)
    epsilon: float = 1e-12

    def define(self, g: Graph, x: Value, skip: Value, gamma: Value, bias: Value | None = None) -> tuple[Value, ...]:
        total = plus(g, g.add(ew.Add(), x, skip), bias)
        y, reciprocal = SimplifiedLayerNormalization(epsilon=self.epsilon).define(g, total, gamma)
        return y, g.add(ew.Mul(), reciprocal, np.float32(0)), reciprocal, total
