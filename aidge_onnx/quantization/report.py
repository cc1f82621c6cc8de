"""What quantizing has cost: at the outputs, and layer by layer."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.reference.fixed_point import ROUNDING
from aidge_onnx.backends.registry import REFERENCE
from aidge_onnx.core.dtypes import FLOATS, INT8
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.printing import labels
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.ops.fixed_point import CODES, REARRANGING, Encoding, FixedPoint
from aidge_onnx.quantization.calibration import as_read
from aidge_onnx.quantization.harm import own_harm
from aidge_onnx.quantization.noise import FloatOutputs, Output, Tally, as_in_float
from aidge_onnx.quantization.samples import Probe, checked_samples
from aidge_onnx.quantization.selection import PRODUCTS, Scheme, data_inputs, fragile, obstacle


@dataclass(frozen=True)
class Culprit:
    label: str
    op_type: str
    snr_db: float
    """Of the worst output, if only this layer's inputs, weights and result are rounded."""


@dataclass(frozen=True)
class Layer:
    label: str
    op_type: str
    tensor: str
    exponent: int | None
    """None for a layer that stays in float, and under the scheme "affine"."""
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
    """Worst first, as are the outputs and the culprits."""
    in_float: tuple[FloatNode, ...]
    rounding: str = ROUNDING
    outputs: tuple[Output, ...] = ()
    culprits: tuple[Culprit, ...] = ()
    held_out: bool = False
    """The samples are known to have been kept out of the calibration."""
    advice: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        def finite(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: None if key == "snr_db" and not math.isfinite(x) else x for key, x in pairs}

        return {"version": 1, **asdict(self, dict_factory=finite)}


def measure(original: Graph, quantized: Graph, samples: Iterable[Mapping[str, Any]]) -> QuantizationReport:
    """Run both on `samples`, and compare the tensors that have the same name."""
    feeds, original, names = checked_samples(original, samples), original.clone(), labels(quantized)
    infer_types(original)
    ours = [v for node in quantized.nodes for v in node.results if _is_computed_float(original, v.name)]
    theirs, encodings = [original.value(value.name) for value in ours], _encodings(quantized)
    tallies = {value: Tally() for value in ours}
    sides = Probe(original, theirs, REFERENCE).over(feeds), Probe(quantized, ours, REFERENCE).over(feeds)
    for expected, actual in zip(*sides, strict=True):
        for value, twin in zip(theirs, ours, strict=True):
            y = as_in_float(twin, actual[twin], encodings.get(twin))
            tallies[twin].add(as_read(value, expected[value]), as_read(value, y))
    scheme: Scheme = "pow2" if any(value.exponent is not None for value in encodings) else "affine"
    dtype = next((encoding.dtype for encoding in encodings.values()), INT8)
    layers, in_float = [], {}
    dangers = {value.name: why for node, why in fragile(original).items() for value in node.results}
    for value, tally in tallies.items():
        node, source = _source(value, original)
        layers.append(Layer(names[node], _op_type(node), value.name, source.exponent, tally.snr_db))
        if source not in encodings:
            reason = obstacle(node, scheme, dtype) or _reason(node, tally, dangers.get(value.name))
            in_float[node] = FloatNode(names[node], _op_type(node), reason)
    kinds = {label: _op_type(node) for node, label in names.items()}
    return QuantizationReport(
        tuple(sorted(layers, key=lambda layer: layer.snr_db)),
        tuple(in_float.values()),
        outputs=tuple(FloatOutputs(original, feeds).outputs(quantized)),
        culprits=tuple(Culprit(label, kinds[label], db) for label, db in own_harm(original, quantized, feeds).items()),
    )


def _encodings(graph: Graph) -> dict[Value, Encoding]:
    found = {}
    for node in graph.nodes:
        if isinstance(node.op, FixedPoint):
            found[node.results[0]] = node.op.result
        elif isinstance(node.op, REARRANGING) and node.inputs[0] in found:
            found |= dict.fromkeys(node.results, found[next(node.reads())])
        elif isinstance(node.op, ops.QuantizeLinear | ops.DequantizeLinear):
            scale, zero = (*(value.fixed if value else None for value in node.inputs[1:]), None)[:2]
            codes = node.results[0] if isinstance(node.op, ops.QuantizeLinear) else next(node.reads())
            if scale is not None and scale.size == 1 and zero is not None and zero.dtype in CODES:
                found[codes] = Encoding.of(zero.dtype, scale, zero)
    return found


def _op_type(node: Node) -> str:
    return node.op.inner.op_type if isinstance(node.op, FixedPoint) else node.op_type


def _is_computed_float(graph: Graph, name: str) -> bool:
    return name in graph and graph.value(name).dtype in FLOATS and graph.value(name).constant is None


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


def _reason(node: Node, tally: Tally, danger: str | None) -> str:
    """Why a node that has an integer form was left in float."""
    if not all(np.isfinite(value.constant).all() for value in data_inputs(node) if value.constant is not None):
        return "a weight is not finite"
    if not tally.is_coverable:
        return "its result is not finite, or too large"
    return danger or ("kept" if isinstance(node.op, PRODUCTS) else "kept, or floats around it")
