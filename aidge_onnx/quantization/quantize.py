"""`quantize`: from a float graph and samples to a graph that computes in integers."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Real
from typing import Any, get_args

import numpy as np

from aidge_onnx.core.dtypes import INT8, INT16
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node
from aidge_onnx.errors import AidgeError, InputError, UnsupportedError
from aidge_onnx.quantization import calibration
from aidge_onnx.quantization.calibration import Format, Method, Sketch
from aidge_onnx.quantization.harm import own_harm
from aidge_onnx.quantization.noise import FloatOutputs
from aidge_onnx.quantization.preparing import prepared
from aidge_onnx.quantization.rewriting import Recipe
from aidge_onnx.quantization.samples import Probe, Sample, checked_samples, hold_out
from aidge_onnx.quantization.selection import (
    PRODUCTS,
    Scheme,
    data_inputs,
    fewest,
    fragile,
    is_mask,
    keeps_encoding,
    select,
)
from aidge_onnx.quantization.tuning.equalising import equalise
from aidge_onnx.quantization.tuning.weights import Filters, Moments, round_layer
from aidge_onnx.runtime.scheduler import Scheduler

_WIDTHS = {8: (INT8, 13), 16: (INT16, 21)}
"""By bits: the dtype, and the opset from which QuantizeLinear gives it."""


class OutOfReach(AidgeError):
    """The accuracy that was asked for leaves nothing to quantize."""


def quantize(
    graph: Graph,
    samples: Iterable[Mapping[str, Any]],
    bits: int = 8,
    *,
    calibration: Method = "tuned",
    scheme: Scheme = "pow2",
    keep: Iterable[str] = (),
    min_snr: float | None = None,
) -> Graph:
    """A new graph that computes in int8 or int16 where it can, between float inputs and outputs.

    Scales are learnt from `samples`. Under "pow2" each tensor has one, a power of two. Under "affine" weights have one
    for each channel, and other tensors have zero points. "minmax" takes the finest scale at which nothing saturates,
    and "mse" the one with the least squared error. "tuned" also evens out channels, and adapts weights and biases.

    The nodes in `keep` stay in float, and as few more as give each output a signal-to-noise ratio of `min_snr` dB.
    """
    Scheduler(graph)  # the model's own faults come first
    if not isinstance(bits, int) or bits not in _WIDTHS:
        raise InputError(f"bits must be 8 or 16, not {bits!r}.")
    if calibration not in get_args(Method):
        raise InputError(f"calibration must be 'tuned', 'minmax' or 'mse', not {calibration!r}.")
    if scheme not in get_args(Scheme):
        raise InputError(f"scheme must be 'pow2' or 'affine', not {scheme!r}.")
    if min_snr is not None and not (isinstance(min_snr, Real) and math.isfinite(min_snr)):
        raise InputError(f"min_snr must be a finite number of decibels, not {min_snr!r}.")
    dtype, opset = _WIDTHS[bits]
    feeds = checked_samples(graph, samples)
    holds_out = min_snr is not None and calibration == "tuned"
    learning, unseen = hold_out(graph, feeds) if holds_out else (feeds, list[Sample]())
    floats, kept = prepared(graph, opset, keep)
    recipe = _calibrate(floats.clone(), kept, learning, Format(dtype, scheme, calibration))
    if not (quantized := recipe.build(kept)):
        raise UnsupportedError(
            f"Nothing in the model can be quantized{', but for what is to be kept' if kept else ''}. That takes finite "
            "floats in a Conv, a MatMul, a Gemm or the like, outside subgraphs. Masks, divisors and indices stay "
            "in float."
        )
    if min_snr is None:
        return quantized
    baselines = [FloatOutputs(floats, part) for part in (unseen, learning) if part]
    return _reaching(min_snr, recipe, kept, list(own_harm(floats, quantized, unseen or learning)), baselines)


def _calibrate(graph: Graph, kept: Set[str], samples: Sequence[Sample], format: Format) -> Recipe:
    masks = [value for value in graph.inputs if any(is_mask(sample.get(value.name)) for sample in samples)]
    floats = fragile(graph, masks)
    nodes = [node for node in select(graph, format.scheme, format.dtype, kept) if node not in floats]
    nodes = [node for node in nodes if all(_is_coverable(value.constant) for value in data_inputs(node))]
    values = [value for node in nodes for value in (*data_inputs(node), *node.results) if value.constant is None]
    if not nodes:
        return Recipe(graph, format, (), {}, {})
    probe, is_tuned = Probe(graph, values), format.method == "tuned"
    if is_tuned:
        equalise(graph, nodes, probe, samples, format)
    layers = [filters for node in nodes if (filters := Filters.of(node))]
    moments = {each.node: Moments(each, len(samples)) for each in layers if is_tuned and each.is_tunable}
    passing = {node for node in nodes if keeps_encoding(node) and data_inputs(node)[0].constant is None}
    sketches = {value: Sketch() for value in probe.values if value.producer not in passing}
    for tensors in probe.over(samples):
        for value, x in tensors.items():
            tensors[value] = x if value.gain is None else x * value.gain
        for value, sketch in sketches.items():
            sketch.add(calibration.as_read(value, tensors[value]))
        for each in moments.values():
            with np.errstate(all="ignore"):
                each.add(tensors[each.filters.x])
    encodings = calibration.choose_encodings(nodes, sketches, format)

    def is_covered(node: Node) -> bool:
        return all(
            value.constant is not None or value.name in encodings for value in (*data_inputs(node), *node.results)
        )

    rounded = {
        each.node.name: round_layer(each, encodings[each.x.name], moments.get(each.node), format)
        for each in layers
        if is_covered(each.node)
    }
    return Recipe(graph, format, {node.name for node in filter(is_covered, nodes)}, encodings, rounded)


def _is_coverable(constant: Any) -> bool:
    return constant is None or calibration.is_coverable(float(np.abs(constant).max(initial=0)))


def _reaching(
    min_snr: float, recipe: Recipe, kept: Set[str], suspects: Sequence[str], baselines: Sequence[FloatOutputs]
) -> Graph:
    """`suspects` are the layers that round, worst first."""
    products = {node.name for node in recipe.graph.nodes if isinstance(node.op, PRODUCTS)}.intersection(suspects)

    def suffice(more: list[str]) -> bool:
        graph = recipe.build({*kept, *more})
        return graph is None or all(each.worst(graph) >= min_snr for each in baselines)

    more = fewest(suspects, suffice)
    graph = recipe.build({*kept, *more})
    if graph is None or (products and products.issubset(more)) or not suffice(more):
        ways = ["Ask for less"]
        if recipe.format.dtype == INT8:
            ways.append("try 16 bits")
        if recipe.format.scheme == "pow2":
            ways.append("try the scheme 'affine'")
        raise OutOfReach(
            f"The outputs do not reach {min_snr:g} dB with any Conv, Gemm or MatMul in {recipe.format.dtype}. "
            f"{', or '.join(ways)}."
        )
    return graph
