"""What the rounding of each layer alone does to the outputs."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.reference.fixed_point import encode
from aidge_onnx.backends.registry import FORWARD, REFERENCE
from aidge_onnx.backends.steps import Step
from aidge_onnx.core.dtypes import FLOAT32, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.printing import labels
from aidge_onnx.core.types import Data
from aidge_onnx.ops.fixed_point import FixedPoint, FixedPointProduct
from aidge_onnx.quantization.noise import FloatOutputs, as_in_float
from aidge_onnx.quantization.samples import Probe, Sample
from aidge_onnx.runtime.scheduler import Scheduler, watched

_ELEMENTS_FOR_HARM = 1e9
"""About how many the runs that blame layers may calculate in all, beyond one sample."""
_MOST_SAMPLES_FOR_HARM = 8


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
    baseline, names = FloatOutputs(original, samples), labels(quantized)
    harms = {names[node]: baseline.compare(each)[0].snr_db for node, each in results.items()}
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
    return as_in_float(node.results[0], codes, node.op.result)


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
