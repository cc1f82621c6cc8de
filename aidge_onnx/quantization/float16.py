"""`to_float16`: half the size, but for the nodes that need float32."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.registry import REFERENCE
from aidge_onnx.core.dtypes import FLOAT16, FLOAT32, FLOATS, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import Data, TensorType
from aidge_onnx.errors import UnsupportedError
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.inference.node import SMALL, infer_node
from aidge_onnx.quantization.preparing import name_nodes, named_nodes
from aidge_onnx.quantization.samples import Probe, Sample, checked_samples
from aidge_onnx.quantization.selection import COUNTING, counting, fewest
from aidge_onnx.runtime.scheduler import Scheduler
from aidge_onnx.runtime.single_node import run_node
from aidge_onnx.transforms.surgery import freeze_weights
from aidge_onnx.transforms.widths import cast_back, type_variables

TOLERANCE = 5e-3
"""Of an output's largest magnitude. That is half of what `convert` allows, since other inputs will come."""
_LARGEST, _HEADROOM = 65504.0, 4
_MASK, _HALF_MASK = -1e8, -32768
"""A constant below the first stands for minus infinity. The second leaves room for what is added to it."""
_PRECISE = ops.QuantizeLinear, ops.DequantizeLinear, ops.CastLike


@dataclass(frozen=True)
class Halved:
    graph: Graph
    kept: dict[str, str]
    """Why nodes stay in float32, by their labels."""


def to_float16(graph: Graph, samples: Iterable[Mapping[str, Any]], *, keep: Iterable[str] = ()) -> Graph:
    """A new graph that stores and computes in float16, between the same inputs and outputs.

    The nodes in `keep` stay in float32, and so do those that would overflow on `samples` or spoil the outputs.
    """
    return halve(graph, samples, keep).graph


def halve(graph: Graph, samples: Iterable[Mapping[str, Any]], keep: Iterable[str] = ()) -> Halved:
    Scheduler(graph)  # the model's own faults come first
    feeds, graph = checked_samples(graph, samples), graph.clone()
    name_nodes(graph)
    kept = {node.name: "it was to be kept" for node in named_nodes(graph, keep)}
    freeze_weights(graph)
    infer_types(graph)
    nodes = _candidates(graph)
    kept |= {node.name: "it has no float16 form" for node in nodes if not _positions(node)}
    kept |= {node.name: COUNTING for node in counting(graph).intersection(nodes)}
    nodes = [node for node in nodes if node.name not in kept]
    if not nodes:
        raise UnsupportedError(
            "Nothing in the model can become float16. That takes float32 tensors, outside subgraphs."
        )
    probe = Probe(graph, [v for node in nodes for v in (*node.reads(), *node.results) if v.constant is None], REFERENCE)
    unfit = _out_of_range(nodes, probe, feeds)
    names, expected = {node.name for node in nodes}, list(map(Scheduler(graph, REFERENCE).forward, feeds))

    def build(more: Sequence[str]) -> Graph:
        return _rewritten(graph, names - {*unfit, *more}, unfit.keys() - set(more))

    def suffice(more: Sequence[str]) -> bool:
        try:
            pairs = zip(expected, map(Scheduler(build(more), REFERENCE).forward, feeds), strict=True)
            return all(_error(x[name], y[name]) <= TOLERANCE for x, y in pairs for name in x)
        except NodeError:  # the rounding has moved an index or a shape
            return False

    more: list[str] = []
    if not any(node.op.is_random(node.inputs) for node in graph.all_nodes()) and not suffice([]):
        more = fewest(_suspects(nodes, probe, feeds), suffice)
    kept |= dict.fromkeys(more, "rounding it would spoil the outputs") | unfit
    return Halved(build(more), {node.name: kept[node.name] for node in graph.nodes if node.name in kept})


def _candidates(graph: Graph) -> list[Node]:
    """Those that read float32 data or weights. Arithmetic on sizes is left alone, since other sizes will come."""
    data = {*graph.inputs, *(v for v in graph.values if v.constant is not None and v.constant.size > SMALL)}
    nodes = []
    for node in graph.nodes:
        if not node.op.type_inputs or isinstance(node.op, ops.CastLike):
            if not data.isdisjoint(node.reads()):
                data.update(node.results)
                if any(value.dtype == FLOAT32 for value in node.reads()):
                    nodes.append(node)
        elif any(value in data and value.dtype == FLOAT32 for value in node.reads()):
            nodes.append(node)
    return nodes


def _positions(node: Node) -> list[int]:
    """Of the inputs that become float16."""
    if isinstance(node.op, _PRECISE) or not all(value.dtype is not None for value in (*node.reads(), *node.results)):
        return []
    variables = type_variables(node, "float16")[0][: 1 if isinstance(node.op, ops.Resize) else None]
    return [
        i for i, (name, v) in enumerate(zip(variables, node.inputs, strict=False)) if name and v and v.dtype == FLOAT32
    ]


def _peak(x: Data, masks: bool) -> float:
    if not isinstance(x, np.ndarray) or x.dtype != FLOAT32:
        return 0
    counted = np.isfinite(x) & (x > _MASK) if masks else np.isfinite(x)
    return float(np.abs(x).max(initial=0, where=counted))


def _out_of_range(nodes: Sequence[Node], probe: Probe, samples: Sequence[Sample]) -> dict[str, str]:
    constants = {value: value.constant for node in nodes for value in node.reads() if value.constant is not None}
    has_masks = any(x.dtype == FLOAT32 and x.min(initial=0) <= _MASK for x in constants.values())
    peaks = {value: _peak(x, True) for value, x in constants.items()}
    for tensors in probe.over(samples):
        peaks |= {value: max(peaks.get(value, 0), _peak(x, has_masks)) for value, x in tensors.items()}
    reasons: dict[str, str] = {}
    for node in nodes:
        inputs = [value for i in _positions(node) if (value := node.inputs[i])]
        for role, value in [*(("result", v) for v in node.results), *(("input", v) for v in inputs)]:
            if peaks[value] > (_LARGEST if value in constants else _LARGEST / _HEADROOM) and not node.op.type_inputs:
                verb = "overflows" if peaks[value] > _LARGEST else "nearly overflows"
                reasons.setdefault(node.name, f"its {role} {verb} float16, at {peaks[value]:.3g}")
            elif value in constants and peaks[value] and not np.float16(peaks[value]):  # such as an epsilon
                readers = [reader for result in node.results for reader, _ in result.uses if reader in nodes]
                reasons |= {each.name: f"the constant {peaks[value]:.3g} would be 0" for each in (node, *readers)}
    return reasons


def _error(x: Data, y: Data) -> float:
    """As a share of the largest magnitude."""
    if isinstance(x, list | dict) and isinstance(y, list | dict) and len(x) == len(y):
        items = (each.values() if isinstance(each, dict) else each for each in (x, y))
        return max(map(_error, *items), default=0)
    x, y = np.asarray(x), np.asarray(y)
    if x.shape != y.shape or x.dtype not in FLOATS:
        return 0 if np.array_equal(x, y) else math.inf
    counted = np.isfinite(x) & (x.astype(FLOAT32) > _MASK if x.dtype == FLOAT32 and (y == _HALF_MASK).any() else True)
    x, y = x[counted].astype(float), y[counted].astype(float)
    difference, peak = np.abs(x - y).max(initial=0), np.abs(x).max(initial=0)
    return 0 if difference == 0 else float(difference / peak) if peak and math.isfinite(difference) else math.inf


def _suspects(nodes: Sequence[Node], probe: Probe, samples: Sequence[Sample]) -> list[str]:
    """By how much each errs alone. A node that suffers from the rounding of its input needs the one before it too."""
    errors = dict.fromkeys(nodes, 0.0)
    for tensors in probe.over(samples[:2]):
        for node in nodes:
            inputs = {value.name: tensors.get(value, value.constant) for value in node.reads()}
            narrowed = [value.name for i in _positions(node) if (value := node.inputs[i])]
            try:
                results = run_node(
                    node, inputs | {n: _halved(inputs[n]).astype(FLOAT32) for n in narrowed}, Options(REFERENCE)
                )
            except NodeError:
                errors[node] = math.inf
                continue
            for value in node.results:
                y = _halved(results[value.name]) if value.dtype == FLOAT32 else results[value.name]
                errors[node] = max(errors[node], min(_error(tensors[value], y), 1e6))
    for node in reversed(nodes):
        after = [errors.get(reader, 0) for value in node.results for reader, _ in value.uses]
        errors[node] = max(errors[node], max(after, default=0) * (1 if node.op.exact else 0.5))
    return [node.name for node in sorted(nodes, key=lambda node: -errors[node])]


def _halved(x: Data) -> Array:
    with np.errstate(over="ignore"):
        return np.where(np.isfinite(x) & (x <= _MASK), _HALF_MASK, x).astype(FLOAT16)


def _rewritten(source: Graph, names: set[str], with_small_weights: set[str]) -> Graph:
    """The nodes of `names` compute in float16. The others do not, but may store their large weights so."""
    graph, halves, widened = source.clone(), dict[Value, Value](), dict[Value, Value]()

    def half(value: Value) -> Value:
        if value not in halves:
            name = graph.fresh_name(f"{value.name}_float16")
            if value.constant is None:
                halves[value] = graph.add(ops.Cast(FLOAT16), value, output=name)
                halves[value].type = TensorType(FLOAT16, value.shape)
            else:
                halves[value] = graph.add_weight(name, _halved(value.constant))
        return halves[value]

    def stored_small(value: Value) -> Value:
        data = value.constant
        if data is None or data.size <= SMALL or not 2.0**-10 < _peak(data, False) <= _LARGEST:
            return value
        if value not in widened:
            widened[value] = graph.add(ops.Cast(FLOAT32), half(value))
        return widened[value]

    for node in graph.nodes:
        positions = _positions(node) if node.name in names or node.name in with_small_weights else []
        given = [value for i in positions if (value := node.inputs[i]) and value.constant is None]
        is_idle = not any(value.dtype == FLOAT32 for value in node.results) and not all(map(halves.__contains__, given))
        if not positions or is_idle:  # rounding its input would save nothing
            continue
        change = half if node.name in names else stored_small
        node.inputs = [change(value) if value and i in positions else value for i, value in enumerate(node.inputs)]
        if node.name in names:
            if isinstance(node.op, ops.Cast) and node.op.to == FLOAT32:
                node.op = node.op.replace(to=FLOAT16)
            for value, type in zip(node.outputs, infer_node(node), strict=True):
                if value and value.dtype == FLOAT32 and (not isinstance(type, TensorType) or type.dtype == FLOAT16):
                    halves[cast_back(value, FLOAT16)] = value
    graph.prune()
    for value, narrow in halves.items():
        if value.constant is not None and value.name not in graph and narrow.name in graph:
            narrow.name = value.name
    infer_types(graph)
    return graph
