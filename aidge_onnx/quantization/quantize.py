"""Rewriting a float graph to compute in fixed point."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, get_args

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.reference.fixed_point import clamp_for, encode
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, INT8, INT16, INT32, Array, DType
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import TensorType
from aidge_onnx.errors import InputError, UnsupportedError
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.ops.fixed_point import Encoding
from aidge_onnx.quantization.calibration import Method, calibrate, covering_exponent
from aidge_onnx.quantization.samples import checked_samples
from aidge_onnx.quantization.selection import LAYERS, REARRANGING, operands, select
from aidge_onnx.runtime.scheduler import Scheduler
from aidge_onnx.transforms.opsets.retarget import retarget
from aidge_onnx.transforms.simplify import simplify
from aidge_onnx.transforms.surgery import freeze_weights

_FORMATS = {8: (INT8, 13), 16: (INT16, 21)}
"""By bits: the dtype, and the opset from which QuantizeLinear gives it."""


def quantize(
    graph: Graph, samples: Iterable[Mapping[str, Any]], bits: int = 8, *, calibration: Method = "minmax"
) -> Graph:
    """A new graph that computes in int8 or int16 where it can, between float inputs and outputs.

    Each tensor gets one symmetric scale, a power of two, from what the graph computes on `samples`. With "minmax"
    it is the finest at which nothing saturates, and with "mse" the one with the least squared error.
    """
    Scheduler(graph)  # the model's own faults come first
    if not isinstance(bits, int) or bits not in _FORMATS:
        raise InputError(f"bits must be 8 or 16, not {bits!r}.")
    if calibration not in get_args(Method):
        raise InputError(f"calibration must be 'minmax' or 'mse', not {calibration!r}.")
    dtype, opset = _FORMATS[bits]
    feeds = checked_samples(graph, samples)
    graph = _prepared(graph, opset)
    nodes = select(graph)
    values = list(dict.fromkeys(value for node in nodes for value in (*operands(node), *node.results)))
    exponents = calibrate(graph, values, feeds, dtype, calibration)
    nodes = [node for node in nodes if all(value in exponents for value in (*operands(node), *node.results))]
    if not nodes:
        raise UnsupportedError(
            "Nothing in the model can be quantized. That takes finite floats in one of these, outside subgraphs: "
            f"{', '.join(op.onnx_name for op in LAYERS)}."
        )
    rewriter = _Rewriter(graph, exponents, dtype)
    for node in nodes:
        rewriter.make_integer(node)
    graph.prune()
    infer_types(graph)
    return graph


def _prepared(graph: Graph, opset: int) -> Graph:
    """A typed copy at this opset or later, with all that follows from weights folded into them."""
    graph = graph.clone()
    freeze_weights(graph)
    graph = simplify(retarget(graph, opset) if graph.model.opsets.get("", opset) < opset else graph)
    infer_types(graph)
    return graph


class _Rewriter:
    def __init__(self, graph: Graph, exponents: Mapping[Value, int], dtype: DType) -> None:
        self.graph, self.exponents, self.dtype = graph, exponents, dtype
        self._integers: dict[Value, Value] = {}

    def make_integer(self, node: Node) -> None:
        """Its results become integers and keep their names. Their readers get floats, until it is their turn."""
        floats = operands(node)
        bias = floats[2] if isinstance(node.op, ops.Conv | ops.Gemm) and len(floats) > 2 else None
        wide = bias if bias and bias.constant is not None else None
        inputs = [self._integer(value) for value in (floats[:2] if wide else floats)]
        if wide:
            inputs.append(self._bias(wide, _exponent(inputs[0]) + _exponent(inputs[1])))
        exponent = _exponent(inputs[0])
        if isinstance(node.op, REARRANGING):
            node.inputs = [*inputs, *node.inputs[1:]]
        else:
            layer = LAYERS[type(node.op)]
            exponent = (
                exponent
                if isinstance(node.op, ops.ReLU | ops.MaxPool | ops.GlobalMaxPool)
                else self.exponents[node.results[0]]
            )
            encodings = tuple(
                Encoding.of(x.constant.dtype if x.constant is not None else self.dtype, 2.0 ** _exponent(x))
                for x in inputs
            )
            result = Encoding.of(self.dtype, 2.0**exponent)
            clamp = clamp_for((0, math.inf), result) if isinstance(node.op, ops.ReLU) else None
            node.op, node.inputs = layer(_representable(node.op), encodings, result, clamp), inputs
        for value in node.results:
            self._dequantize(value, exponent)

    def _integer(self, value: Value) -> Value:
        if value not in self._integers:
            exponent = self.exponents[value]
            if value.constant is not None:
                self._integers[value] = self._weight(value, exponent, self.dtype)
            else:
                single = value if value.dtype == FLOAT32 else self.graph.add(ops.Cast(FLOAT32), value)
                name, settings = self.graph.fresh_name(f"{value.name}_quantized"), scale_and_zero(exponent, self.dtype)
                self._integers[value] = self.graph.add(ops.QuantizeLinear(), single, *settings, name=name, output=name)
                self._integers[value].exponent = exponent
        return self._integers[value]

    def _bias(self, value: Value, exponent_of_products: int) -> Value:
        assert value.constant is not None
        needed = covering_exponent(float(np.abs(value.constant).max(initial=0)), INT32)
        return self._weight(value, max(exponent_of_products, needed or 0), INT32)

    def _weight(self, value: Value, exponent: int, dtype: DType) -> Value:
        assert value.constant is not None
        name = self.graph.fresh_name(f"{value.name}_quantized")
        weight = self.graph.add_weight(name, encode(value.constant.astype(FLOAT64), Encoding.of(dtype, 2.0**exponent)))
        weight.exponent = exponent
        return weight

    def _dequantize(self, value: Value, exponent: int) -> None:
        graph, dtype, name = self.graph, value.tensor.dtype, self.graph.fresh_name(f"{value.name}_dequantized")
        (result,) = graph.insert(
            value, ops.DequantizeLinear(), *scale_and_zero(exponent, self.dtype), name=name
        ).results
        if dtype != FLOAT32:
            (result,) = graph.insert(result, ops.Cast(dtype)).results
        result.type, value.exponent, value.declared = value.type, exponent, None
        value.type = TensorType(self.dtype, value.shape)
        self._integers[result] = value


def _exponent(value: Value) -> int:
    assert value.exponent is not None
    return value.exponent


def _representable(op: Operator) -> Operator:
    """With the slope that the integer kernel uses, so that the export says the same."""
    if not isinstance(op, ops.LeakyReLU):
        return op
    mantissa, exponent = math.frexp(op.negative_slope)
    return ops.LeakyReLU(math.ldexp(round(math.ldexp(mantissa, 15)), exponent - 15))


def scale_and_zero(exponent: int, dtype: DType) -> tuple[Array, Array]:
    return Encoding.of(dtype, 2.0**exponent).scale_and_zero()
