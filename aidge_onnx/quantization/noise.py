"""How far a quantized graph's tensors are from the float model's."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aidge_onnx.backends.reference.fixed_point import decode
from aidge_onnx.backends.registry import REFERENCE
from aidge_onnx.core.dtypes import FLOAT64, FLOATS, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data
from aidge_onnx.ops.fixed_point import Encoding
from aidge_onnx.quantization.calibration import is_coverable
from aidge_onnx.quantization.samples import Sample
from aidge_onnx.runtime.scheduler import Scheduler


@dataclass(frozen=True)
class Output:
    name: str
    snr_db: float
    """The float model's signal over the noise. It is infinite where there is none."""
    top1: float | None
    """The share of rows whose greatest element stays in its place, if the output is rows of scores."""


class Tally:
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


class FloatOutputs:
    """The float model's outputs on some samples."""

    def __init__(self, graph: Graph, samples: Sequence[Sample]) -> None:
        self.samples, self.expected = samples, list(map(Scheduler(graph, REFERENCE).forward, samples))

    def compare(self, results: Iterable[Mapping[str, Data]]) -> list[Output]:
        tallies = {name: Tally() for name in self.expected[0]}
        for expected, actual in zip(self.expected, results, strict=True):
            for name, tally in tallies.items():
                tally.add_rows(expected[name], actual[name])
        found = [Output(name, t.snr_db, t.agreeing / t.rows if t.rows else None) for name, t in tallies.items()]
        return sorted(found, key=lambda output: output.snr_db)

    def outputs(self, graph: Graph) -> list[Output]:
        return self.compare(map(Scheduler(graph, REFERENCE).forward, self.samples))

    def worst(self, graph: Graph) -> float:
        return self.outputs(graph)[0].snr_db


def as_in_float(value: Value, x: Array, encoding: Encoding | None) -> Array:
    x = decode(x, encoding) if encoding else x
    return x if value.gain is None else x / value.gain
