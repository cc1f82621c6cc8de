"""What quantizing has cost: at the outputs, and layer by layer."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.reference.fixed_point import ROUNDING, decode, encode
from aidge_onnx.backends.registry import FORWARD, REFERENCE
from aidge_onnx.backends.steps import Step
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, FLOATS, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.printing import labels
from aidge_onnx.core.types import Data
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.ops.fixed_point import CODES, REARRANGING, Encoding, FixedPoint, FixedPointProduct
from aidge_onnx.quantization.calibration import Probe, as_read, is_coverable
from aidge_onnx.quantization.samples import Sample, checked_samples
from aidge_onnx.quantization.selection import PRODUCTS, Scheme, obstacle, operands
from aidge_onnx.runtime.scheduler import Scheduler, watched

_ELEMENTS_FOR_HARM = 1e9
"""About how many the runs that blame layers may calculate in all, beyond one sample."""
_MOST_SAMPLES_FOR_HARM = 8


@dataclass(frozen=True)
class Output:
    name: str
    snr_db: float
    """The float model's signal over the noise. It is infinite where there is none."""
    top1: float | None
    """The share of rows whose greatest element stays in its place, if the output is rows of scores."""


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


class _Tally:
    """Compares a tensor with the float model's, over several samples."""

    def __init__(self) -> None:
        self.signal = self.noise = 0.0
        self.rows = self.agreeing = 0
        self.is_coverable = True

    def add(self, x: Data, y: Data) -> None:
        if not isinstance(x, np.ndarray) or x.dtype.kind == "O":
            return
        if np.shape(y) != x.shape:
            self.noise = math.inf
            return
        finite = np.isfinite(x)
        self.is_coverable &= is_coverable(float(np.abs(x).max(initial=0)))
        exact, rounded = (
            each.astype(FLOAT64).ravel() if finite.all() else each[finite].astype(FLOAT64) for each in (x, y)
        )
        with np.errstate(all="ignore"):
            self.signal += float(np.einsum("i,i", exact, exact))
            self.noise += float(np.einsum("i,i", exact - rounded, exact - rounded))

    def add_rows(self, x: Data, y: Data) -> None:
        self.add(x, y)
        if isinstance(x, np.ndarray) and x.dtype in FLOATS and x.ndim and np.shape(y) == x.shape and x.size:
            x, y = (each.reshape(each.shape[:2]) if set(x.shape[2:]) == {1} else each for each in (x, y))
            if x.ndim <= 3 and x.shape[-1] > 1:
                self.rows += x.size // x.shape[-1]
                self.agreeing += int(np.sum(x.argmax(-1) == y.argmax(-1)))

    @property
    def snr_db(self) -> float:
        ratio = self.signal / self.noise if self.noise else math.inf
        return 10 * math.log10(ratio) if ratio > 0 else -math.inf


class Yardstick:
    """The float model's outputs on some samples."""

    def __init__(self, graph: Graph, samples: Sequence[Sample]) -> None:
        self.samples, self.expected = samples, list(map(Scheduler(graph, REFERENCE).forward, samples))

    def compare(self, results: Iterable[Mapping[str, Data]]) -> list[Output]:
        tallies = {name: _Tally() for name in self.expected[0]}
        for expected, actual in zip(self.expected, results, strict=True):
            for name, tally in tallies.items():
                tally.add_rows(expected[name], actual[name])
        found = [Output(name, t.snr_db, t.agreeing / t.rows if t.rows else None) for name, t in tallies.items()]
        return sorted(found, key=lambda output: output.snr_db)

    def outputs(self, graph: Graph) -> list[Output]:
        return self.compare(map(Scheduler(graph, REFERENCE).forward, self.samples))

    def worst(self, graph: Graph) -> float:
        return self.outputs(graph)[0].snr_db


def measure(original: Graph, quantized: Graph, samples: Iterable[Mapping[str, Any]]) -> QuantizationReport:
    """Run both on `samples`, and compare the tensors that have the same name."""
    feeds, original, names = checked_samples(original, samples), original.clone(), labels(quantized)
    infer_types(original)
    ours = [v for node in quantized.nodes for v in node.results if _is_computed_float(original, v.name)]
    theirs, encodings = [original.value(value.name) for value in ours], _encodings(quantized)
    tallies = {value: _Tally() for value in ours}
    sides = Probe(original, theirs, REFERENCE).over(feeds), Probe(quantized, ours, REFERENCE).over(feeds)
    for expected, actual in zip(*sides, strict=True):
        for value, twin in zip(theirs, ours, strict=True):
            y = _as_in_float(twin, actual[twin], encodings.get(twin))
            tallies[twin].add(as_read(value, expected[value]), as_read(value, y))
    scheme: Scheme = "pow2" if any(value.exponent is not None for value in encodings) else "affine"
    layers, in_float = [], {}
    for value, tally in tallies.items():
        node, source = _source(value, original)
        layers.append(Layer(names[node], _op_type(node), value.name, source.exponent, tally.snr_db))
        if source not in encodings:
            in_float[node] = FloatNode(names[node], _op_type(node), _reason(node, scheme, tally))
    kinds = {label: _op_type(node) for node, label in names.items()}
    return QuantizationReport(
        tuple(sorted(layers, key=lambda layer: layer.snr_db)),
        tuple(in_float.values()),
        outputs=tuple(Yardstick(original, feeds).outputs(quantized)),
        culprits=tuple(Culprit(label, kinds[label], db) for label, db in own_harm(original, quantized, feeds).items()),
    )


def own_harm(original: Graph, quantized: Graph, samples: Sequence[Sample]) -> dict[str, float]:
    """By label and worst first: the worst output's ratio, when one integer layer takes its place in the float model."""
    layers = [node for node in quantized.nodes if _rounds(node)]
    twins = {value: _twin(value, original) for node in layers for value in (*node.reads(), *node.results)}
    layers = [
        node for node in layers if all(twins[v] or v.constant is not None for v in (*node.reads(), *node.results))
    ]
    if not layers:
        return {}
    probe = Probe(original, [twin for value, twin in twins.items() if twin and value.constant is None], REFERENCE)
    size = sum(x.size for x in next(probe.over(samples)).values()) + sum(w.size for w in original.weights.values())
    samples = samples[: int(np.clip(_ELEMENTS_FOR_HARM / (1 + size * len(layers)), 1, _MOST_SAMPLES_FOR_HARM))]
    scheduler, results = Scheduler(original, REFERENCE), {node: list[Mapping[str, Data]]() for node in layers}
    for sample, tensors in zip(samples, probe.over(samples), strict=True):
        for node in layers:
            target = twins[node.results[0]]
            y = _alone(
                node, {value: tensors[twin] for value in node.reads() if (twin := twins[value]) in tensors and twin}
            )
            try:
                results[node].append(watched(scheduler, sample, partial(_putting, target, y)))
            except NodeError:  # the rounding has moved an index or a shape
                results[node].append(dict.fromkeys(value.name for value in original.outputs))
    yardstick, names = Yardstick(original, samples), labels(quantized)
    harms = {names[node]: yardstick.compare(each)[0].snr_db for node, each in results.items()}
    return dict(sorted(harms.items(), key=lambda item: item[1]))


def _putting(target: Value | None, y: Array, step: Step, shown: dict[Value, Data]) -> dict[Value, Data]:
    return {target: y} if target and target in shown else {}


def _rounds(node: Node) -> bool:
    op = node.op
    is_passing = isinstance(op, FixedPoint) and isinstance(op.inner, ops.ReLU | ops.MaxPool | ops.GlobalMaxPool)
    return isinstance(op, FixedPointProduct) or (isinstance(op, FixedPoint) and not is_passing)


def _alone(node: Node, floats: Mapping[Value, Array]) -> Array:
    """An integer node's result for the float model's inputs, in the float model's terms."""
    assert isinstance(node.op, FixedPoint)
    inputs = []
    for value, encoding in zip(node.inputs, node.op.encodings, strict=True):
        x = floats.get(value, value.constant) if value else None
        if value and encoding and x is not None and value.constant is None:
            x = encode(x.astype(FLOAT32) * (1 if value.gain is None else value.gain), encoding)
        inputs.append(x)
    (codes,) = FORWARD.find(node, REFERENCE).run(node, inputs)
    return _as_in_float(node.results[0], codes, node.op.result)


def _as_in_float(value: Value, x: Array, encoding: Encoding | None) -> Array:
    x = decode(x, encoding) if encoding else x
    return x if value.gain is None else x / value.gain


def _twin(value: Value, original: Graph) -> Value | None:
    """The float model's value for one of the integer graph, which may be a conversion away from its name."""
    form = value
    while form.name not in original and form.producer and isinstance(form.producer.op, ops.QuantizeLinear | ops.Cast):
        form = next(form.producer.reads())
    while form.name not in original:
        readers = [node for node, _ in form.uses if isinstance(node.op, ops.DequantizeLinear | ops.Cast)]
        if not readers:
            return None
        form = readers[0].results[0]
    return original.value(form.name)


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


def _reason(node: Node, scheme: Scheme, tally: _Tally) -> str:
    if reason := obstacle(node, scheme):
        return reason
    if not all(np.isfinite(value.constant).all() for value in operands(node) if value.constant is not None):
        return "a weight is not finite"
    if not tally.is_coverable:
        return "its result is not finite, or too large"
    return "kept" if isinstance(node.op, PRODUCTS) else "kept, or floats around it"
