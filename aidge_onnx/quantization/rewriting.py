"""Rewriting a float graph to compute in integers, once its scales are chosen."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass

from aidge_onnx import ops
from aidge_onnx.backends.reference.fixed_point import clamp_for, in_float, tabulate
from aidge_onnx.core.dtypes import FLOAT32
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.ops.fixed_point import INTEGER_FORMS, REARRANGING, Encoding, FixedPointTable, bounds_of, coded_inputs
from aidge_onnx.quantization.calibration import Format
from aidge_onnx.quantization.selection import PRODUCTS, keeps_encoding, select
from aidge_onnx.quantization.tuning.weights import Coded, round_bias, round_constant

_SLOPE_BITS = 15


@dataclass(frozen=True)
class Recipe:
    graph: Graph
    format: Format
    nodes: Container[str]
    """Those that can be integer."""
    encodings: Mapping[str, Encoding]
    layers: Mapping[str, tuple[Coded, Coded | None]]
    """The weights and the bias of each product that has filters."""

    def build(self, kept: Container[str]) -> Graph | None:
        """With these nodes in float. None if that leaves nothing."""
        graph = self.graph.clone()
        nodes = [node for node in select(graph, self.format.scheme, self.format.dtype, kept) if node.name in self.nodes]
        rewriter = _Rewriter(graph, self)
        for node in nodes:
            rewriter.make_integer(node)
        graph.prune()
        infer_types(graph)
        return graph if nodes else None


class _Rewriter:
    def __init__(self, graph: Graph, recipe: Recipe) -> None:
        self.graph, self.recipe = graph, recipe
        self._planned = {graph.value(name): encoding for name, encoding in recipe.encodings.items()}
        self._integers: dict[tuple[Value, Encoding | None], Value] = {}
        self._encodings: dict[Value, Encoding] = {}

    def make_integer(self, node: Node) -> None:
        """Its results become integers and keep their names. Their readers get floats, until it is their turn."""
        op, inputs = node.op, self._inputs(node)
        encodings = tuple(self._encodings.get(value) if value else None for value in inputs)
        assert encodings[0]
        result = encodings[0] if keeps_encoding(node) else self._planned[node.results[0]]
        if not isinstance(op, REARRANGING):
            bounds, inner = bounds_of(op, node.inputs), _representable(op)
            op = INTEGER_FORMS[type(op)](inner, encodings, result, clamp_for(bounds, result) if bounds else None)
            if isinstance(op, FixedPointTable):
                op = op.replace(table=tabulate(lambda x: in_float(inner, x), encodings[0], result))
        self.graph.replace(node, op, inputs)
        for value in node.results:
            self._dequantize(value, result)

    def _inputs(self, node: Node) -> list[Value | None]:
        coded = coded_inputs(node.op, node.inputs)
        rest = node.inputs[len(coded) :]
        if node.name in self.recipe.layers:
            weights, bias = self.recipe.layers[node.name]
            inputs = [self._integer(coded[0]), self._weight(coded[1], weights)]
            if bias:
                return [*inputs, self._weight(rest[0] if any(rest) else None, bias, f"{coded[1].name}_bias")]
        else:
            inputs = [self._integer(value) for value in coded]
        if isinstance(node.op, PRODUCTS) and rest and (given := rest[0]):
            if given.constant is None:
                return [*inputs, self._integer(given)]
            x, w = map(self._encodings.__getitem__, inputs)
            return [*inputs, self._weight(given, round_bias(given.constant, x, w, self.recipe.format))]
        return [*inputs, *(self._setting(node, value) for value in rest)]

    def _setting(self, node: Node, value: Value | None) -> Value | None:
        """Between its DequantizeLinear and its QuantizeLinear, a node computes in float32."""
        if (
            value
            and value.fixed is not None
            and isinstance(node.op, ops.Clip | ops.Pad)
            and value.fixed.dtype.kind != "i"
        ):
            return value if value.dtype == FLOAT32 else self.graph.literal(value.fixed.astype(FLOAT32), value.name)
        return value

    def _integer(self, value: Value) -> Value:
        if (value, None) not in self._integers:
            if value.constant is not None:
                codes = self._weight(value, round_constant(value.constant, self.recipe.format))
            else:
                single = value if value.dtype == FLOAT32 else self.graph.add(ops.Cast(FLOAT32), value)
                name, encoding = self.graph.fresh_name(f"{value.name}_quantized"), self._planned[value]
                codes = self.graph.add(ops.QuantizeLinear(), single, *encoding.scale_and_zero(), name=name, output=name)
                self._note(codes, encoding)
                codes.gain = value.gain
            self._integers[value, None] = codes
        return self._integers[value, None]

    def _weight(self, value: Value | None, coded: Coded, stem: str = "") -> Value:
        if value and coded.is_nearest and (value, coded.encoding) in self._integers:
            return self._integers[value, coded.encoding]
        # A checker takes "w_quantized" for the nearest codes to "w".
        name = f"{value.name if value else stem}_{'quantized' if coded.is_nearest else 'tuned'}"
        weight = self.graph.add_weight(self.graph.fresh_name(name), coded.codes)
        self._note(weight, coded.encoding)
        if value and coded.is_nearest:
            self._integers[value, coded.encoding] = weight
        return weight

    def _note(self, codes: Value, encoding: Encoding) -> None:
        self._encodings[codes] = encoding
        codes.exponent = encoding.exponent if self.recipe.format.scheme == "pow2" else None

    def _dequantize(self, value: Value, encoding: Encoding) -> None:
        graph, dtype, name = self.graph, value.tensor.dtype, self.graph.fresh_name(f"{value.name}_dequantized")
        (result,) = graph.insert(value, ops.DequantizeLinear(), *encoding.scale_and_zero(), name=name).results
        if dtype != FLOAT32:
            (result,) = graph.insert(result, ops.Cast(dtype)).results
        result.type, result.gain, value.declared = value.type, value.gain, None
        self._note(value, encoding)
        self._integers[result, None] = value


def _representable(op: Operator) -> Operator:
    """With a slope that a device can hold in 16 bits, so that the export says the same."""
    if isinstance(op, ops.Gemm):
        return op.replace(beta=1)  # it may have had another if it had no bias, but tuning gives it one
    if not isinstance(op, ops.LeakyReLU):
        return op
    mantissa, exponent = math.frexp(op.negative_slope)
    return ops.LeakyReLU(math.ldexp(round(math.ldexp(mantissa, _SLOPE_BITS)), exponent - _SLOPE_BITS))
