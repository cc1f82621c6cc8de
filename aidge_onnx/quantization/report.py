"""What quantizing has cost, layer by layer."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.reference.fixed_point import ROUNDING
from aidge_onnx.core.dtypes import FLOATS
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.printing import labels
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.ops.fixed_point import FixedPoint
from aidge_onnx.quantization.calibration import as_read, observe
from aidge_onnx.quantization.samples import checked_samples
from aidge_onnx.quantization.selection import obstacle, operands


@dataclass(frozen=True)
class Layer:
    label: str
    op_type: str
    tensor: str
    exponent: int | None
    """None for a layer that stays in float."""
    snr_db: float
    """The float model's signal over all the noise up to here. It is infinite where there is none."""


@dataclass(frozen=True)
class FloatNode:
    label: str
    op_type: str
    reason: str


@dataclass(frozen=True)
class QuantizationReport:
    layers: tuple[Layer, ...]
    """Worst first."""
    in_float: tuple[FloatNode, ...]
    rounding: str = ROUNDING

    def to_json(self) -> dict[str, Any]:
        layers = [asdict(layer) | ({} if math.isfinite(layer.snr_db) else {"snr_db": None}) for layer in self.layers]
        return {"version": 1, **asdict(self), "layers": layers}


def measure(original: Graph, quantized: Graph, samples: Iterable[Mapping[str, Any]]) -> QuantizationReport:
    """Run both on `samples`, and compare the tensors that have the same name."""
    feeds, original, names = checked_samples(original, samples), original.clone(), labels(quantized)
    infer_types(original)
    ours = [v for node in quantized.nodes for v in node.results if _is_computed_float(original, v.name)]
    theirs = [original.value(value.name) for value in ours]
    signal, noise = np.zeros((2, len(ours)))
    for expected, actual in zip(observe(original, theirs, feeds), observe(quantized, ours, feeds), strict=True):
        for i, (value, twin) in enumerate(zip(theirs, ours, strict=True)):
            x, y = as_read(value, expected[i]), as_read(value, np.ldexp(actual[i].astype(float), twin.exponent or 0))
            finite = np.isfinite(x)
            signal[i] += np.square(x[finite]).sum()
            noise[i] += np.square(x[finite] - y[finite]).sum() if x.shape == y.shape else np.inf
    layers, in_float = [], {}
    for value, ratio in zip(ours, _decibels(signal, noise), strict=True):
        node, source = _source(value, original)
        op = node.op.inner if isinstance(node.op, FixedPoint) else node.op
        layers.append(Layer(names[node], op.op_type, value.name, source.exponent, ratio))
        if source.exponent is None:
            in_float[node] = FloatNode(names[node], op.op_type, _reason(node))
    return QuantizationReport(tuple(sorted(layers, key=lambda layer: layer.snr_db)), tuple(in_float.values()))


def _is_computed_float(graph: Graph, name: str) -> bool:
    return name in graph and graph.value(name).dtype in FLOATS and graph.value(name).constant is None


def _decibels(signal: Any, noise: Any) -> list[float]:
    with np.errstate(all="ignore"):
        ratios = np.where(noise == 0, np.inf, 10 * np.log10(signal / noise))
    return [-math.inf if math.isnan(ratio) else float(ratio) for ratio in ratios]


def _source(value: Value, original: Graph) -> tuple[Node, Value]:
    """The layer that computes a value, and its result. An output's name has gone to the node that dequantizes it."""
    while True:
        assert value.producer is not None
        node = value.producer
        if not isinstance(node.op, ops.Cast | ops.DequantizeLinear) or (before := next(node.reads())).name in original:
            return node, value
        if before.producer is None:
            return node, value
        value = before


def _reason(node: Node) -> str:
    if reason := obstacle(node):
        return reason
    weights = [value.constant for value in operands(node) if value.constant is not None]
    return "a weight is not finite" if not all(np.isfinite(w).all() for w in weights) else "floats around it"
