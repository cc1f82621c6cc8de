"""Choosing exponents from what a graph computes on samples."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

import numpy as np

from aidge_onnx.backends.reference.fixed_point import decode, encode
from aidge_onnx.core.dtypes import FLOAT64, Array, DType
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.ops.elementwise import ReLU
from aidge_onnx.ops.fixed_point import Encoding
from aidge_onnx.quantization.samples import Sample
from aidge_onnx.runtime.scheduler import Scheduler

Method: TypeAlias = Literal["minmax", "mse"]

WIDEST_EXPONENT = 60
"""The product of two such scales is still a normal float32."""
_CANDIDATES = 6


def observe(graph: Graph, values: Sequence[Value], samples: Sequence[Sample]) -> Iterator[list[Array]]:
    """These values, for each sample."""
    probe = graph.clone()
    probe.outputs = [probe.value(value.name) for value in values]
    scheduler = Scheduler(probe)
    for sample in samples:
        results = scheduler.forward(sample)
        yield [results[value.name] for value in values]


def as_read(value: Value, x: Array) -> Array:
    """What the readers of a value can tell of it: if they are all ReLU, negative numbers may as well saturate."""
    rectified = not value.is_output and all(isinstance(node.op, ReLU) for node, _ in value.uses)
    return np.asarray(np.maximum(x.astype(FLOAT64), 0 if rectified else -np.inf))


def calibrate(
    graph: Graph, values: Sequence[Value], samples: Sequence[Sample], dtype: DType, method: Method
) -> dict[Value, int]:
    """An exponent for each value that some exponent can cover."""
    peaks = dict.fromkeys(values, 0.0)
    for value, x in _tensors(graph, values, samples):
        peaks[value] = float(np.abs(x).max(initial=peaks[value]))
    exponents = {value: e for value, peak in peaks.items() if (e := covering_exponent(peak, dtype)) is not None}
    if method == "minmax":
        return exponents
    errors = {value: np.zeros(_CANDIDATES) for value in exponents}
    for value, x in _tensors(graph, list(exponents), samples):
        errors[value] += [_squared_error(x, exponents[value] - finer, dtype) for finer in range(_CANDIDATES)]
    return {value: exponents[value] - int(error.argmin()) for value, error in errors.items()}


def covering_exponent(peak: float, dtype: DType) -> int | None:
    """The lowest at which nothing up to `peak` saturates."""
    largest = np.iinfo(dtype).max
    if not peak <= math.ldexp(largest, WIDEST_EXPONENT):
        return None
    return math.ceil(math.log2(max(peak / largest, 2.0**-WIDEST_EXPONENT)))


def _tensors(graph: Graph, values: Sequence[Value], samples: Sequence[Sample]) -> Iterator[tuple[Value, Array]]:
    """Each weight once, and each other value for every sample."""
    yield from ((value, as_read(value, value.constant)) for value in values if value.constant is not None)
    computed = [value for value in values if value.constant is None]
    for results in observe(graph, computed, samples):
        yield from ((value, as_read(value, x)) for value, x in zip(computed, results, strict=True))


def _squared_error(x: Array, exponent: int, dtype: DType) -> float:
    encoding = Encoding.of(dtype, 2.0**exponent)
    return float(np.square(decode(encode(x, encoding), encoding, FLOAT64) - x).sum())
