"""The quantized matrix products that onnxruntime's quantizer and optimiser write."""

from typing import Literal

import numpy as np

from aidge_onnx.core.accuracy import GENERAL, QUANTIZED, Accuracy
from aidge_onnx.core.dtypes import FLOAT32, UINT8
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import operator
from aidge_onnx.core.types import TensorType
from aidge_onnx.ops.cast import Cast, CastLike
from aidge_onnx.ops.composite import MICROSOFT, ON_ONNXRUNTIME, Composite
from aidge_onnx.ops.elementwise import Div, Mul, Sub
from aidge_onnx.ops.fused import plus
from aidge_onnx.ops.matrix import MatMul
from aidge_onnx.ops.movement import Reshape, Shape, Slice, Transpose
from aidge_onnx.ops.packed import Unpack
from aidge_onnx.ops.quantize import DynamicQuantizeLinear, MatMulInteger, QuantizeLinear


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

    accuracy = Accuracy("quantizing")

    def define(
        self, g: Graph, a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
    ) -> Value:
        codes, scale, zero = g.add_node(DynamicQuantizeLinear(), [a], 3).results
        codes.type, scale.type = TensorType(UINT8, a.shape), TensorType(FLOAT32, ())
        return MatMulIntegerToFloat().define(g, codes, b, scale, b_scale, zero, b_zero, bias)


@operator(domain=MICROSOFT)
class QGemm(Composite):
    """alpha * (a b + c), where c is int32 in the scale of the product. Without y_zero_point it gives float32."""

    accuracy = QUANTIZED
    rounded_outputs = ()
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


@operator(domain=MICROSOFT)
class MatMulNBits(Composite):
    """a times the transpose of an N x K matrix of packed codes, with a scale for each block of a row, plus a bias."""

    K: int
    N: int
    block_size: int
    bits: Literal[2, 4, 8] = 4
    accuracy_level: int = 0
    """The least precision that `a` may be rounded to. It is never rounded here."""
    weight_prepacked: Literal[0] = 0

    def define(
        self,
        g: Graph,
        a: Value,
        b: Value,
        scales: Value,
        zeros: Value | None = None,
        groups: Value | None = None,
        bias: Value | None = None,
    ) -> Value:
        if groups:
            raise ValueError(f"the deprecated input g_idx is not supported. Quantize without it, or {ON_ONNXRUNTIME}")
        if 0 in (b.shape or ()):  # it stands for a projection that is left out
            nothing = g.add(Slice(starts=[0], ends=[0], axes=[-1]), a)
            return plus(g, g.add(MatMul(), nothing, np.zeros((0, self.N), a.tensor.dtype)), bias)
        blocks = -(-self.K // self.block_size)

        def unpacked(x: Value, count: int) -> Value:
            return g.add(Unpack(bits=self.bits), g.add(Reshape(), x, [self.N, -1]), np.array(count))

        def by_block(x: Value) -> Value:
            return g.add(Reshape(), g.add(CastLike(), x, scales), [self.N, blocks, -1])

        if zeros is None:
            zero = g.add(CastLike(), np.array(2 ** (self.bits - 1)), scales)
        else:
            zero = by_block(unpacked(zeros, blocks) if zeros.dtype == UINT8 else zeros)
        w = g.add(Mul(), g.add(Sub(), by_block(unpacked(b, blocks * self.block_size)), zero), by_block(scales))
        w = g.add(Slice(starts=[0], ends=[self.K], axes=[1]), g.add(Reshape(), w, [self.N, -1]))
        return plus(g, g.add(MatMul(), a, g.add(Transpose(perm=(1, 0)), w)), bias)

    @property
    def accuracy(self) -> Accuracy:
        return Accuracy("quantizing") if self.accuracy_level == 4 else GENERAL
