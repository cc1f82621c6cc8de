"""The integer layers that `quantize` makes, each of which stands for a float operator."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from aidge_onnx.core.dtypes import FLOAT32, Array, DType
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.inference.node import infer_node
from aidge_onnx.ops.quantize import DequantizeLinear, QuantizeLinear
from aidge_onnx.transforms.opsets.rewrites import Builder, dtype_of, rewrite


@operator(onnx="")
class FixedPoint(Operator):
    """`inner` of the numbers that the inputs stand for, rounded to the first input's dtype and saturated."""

    exact = True
    inner: Operator
    exponents: Ints
    """Of the inputs."""
    exponent: int

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        given, scratch = [value for value in inputs if value], Graph()
        if len(given) != len(self.exponents):
            raise ValueError(f"it has {len(self.exponents)} exponents for its inputs")
        if not all(value.type for value in given):
            return [None]
        floats = [scratch.add_input(f"x{i}", FLOAT32, value.shape) for i, value in enumerate(given)]
        (result,) = infer_node(scratch.add_node(self.inner, floats))
        return [TensorType(given[0].tensor.dtype, result.shape if isinstance(result, TensorType) else None)]


@operator(onnx="")
class FixedPointConv(FixedPoint):
    """Conv, with an int32 bias."""


@operator(onnx="")
class FixedPointMatMul(FixedPoint):
    """MatMul, or Gemm without factors and with an int32 bias."""


@operator(onnx="")
class FixedPointAdd(FixedPoint):
    """Add."""


@operator(onnx="")
class FixedPointConcat(FixedPoint):
    """Concat."""


@operator(onnx="")
class FixedPointAveragePool(FixedPoint):
    """AveragePool or GlobalAveragePool."""


@operator(onnx="")
class FixedPointMaxPool(FixedPoint):
    """MaxPool or GlobalMaxPool."""

    keeps_exponent = True


@operator(onnx="")
class FixedPointReLU(FixedPoint):
    """ReLU."""

    keeps_exponent = True


@operator(onnx="")
class FixedPointLeakyReLU(FixedPoint):
    """LeakyReLU, with a slope of 15 bits. Unlike QuantizedLeakyReLU it rounds to nearest."""


def scale_and_zero(exponent: int, dtype: DType) -> tuple[Array, Array]:
    """The last two inputs of QuantizeLinear and DequantizeLinear."""
    return np.array(2.0**exponent, FLOAT32), np.zeros((), dtype)


@rewrite(*FixedPoint.__subclasses__())
def in_float(op: FixedPoint, node: Node, b: Builder) -> Value:
    inputs = list(node.reads())
    floats = [_dequantized(b, x, exponent) for x, exponent in zip(inputs, op.exponents, strict=True)]
    return b(QuantizeLinear(), b(op.inner, *floats), *scale_and_zero(op.exponent, dtype_of(inputs[0])))


def _dequantized(b: Builder, x: Value, exponent: int) -> Value:
    """Added past the builder, which would fold a small weight back into floats."""
    name = b.graph.fresh_name(f"{x.name}_dequantized")
    node = b.graph.add_node(DequantizeLinear(), [x, *scale_and_zero(exponent, dtype_of(x))], [name], name=name)
    b.nodes.append(node)
    node.results[0].type = TensorType(FLOAT32, x.shape)
    return node.results[0]
