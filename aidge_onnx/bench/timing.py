"""Timing a model beside its peers: on equal threads, in alternating blocks, and only once the outputs agree."""

import importlib.util
import math
import os
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from aidge_onnx.check.oracle.session import Oracle, OrtOptions
from aidge_onnx.core.types import Data

OURS, ORT, OPENVINO = "aidge-onnx", "onnxruntime", "openvino"
AGREEMENT = 1e-3
_BLOCKS = 5
_SHORTEST_SAMPLE = 2e-4
REST = 0.15
"""Before each block, so that the idle threads of the runtime before have stopped spinning."""


@dataclass(frozen=True)
class Timing:
    """Seconds per call."""

    median: float
    low: float
    high: float
    """The quartiles."""
    calls: int


def peers(
    model: str | os.PathLike[str], feeds: Mapping[str, Data], threads: int
) -> tuple[dict[str, Callable[[], object]], dict[str, Data]]:
    """A call of each other runtime that is installed and takes the model, and the outputs of onnxruntime."""
    oracle = Oracle(model, OrtOptions(optimize=True, threads=threads))
    expected = oracle.run(feeds)
    calls: dict[str, Callable[[], object]] = {ORT: partial(oracle.session.run, None, feeds)}
    try:
        calls[ORT]()
    except Exception:  # some dtypes only pass through the oracle's conversions
        calls[ORT] = partial(oracle.run, feeds)
    return calls | _openvino(model, feeds, threads), expected


def _openvino(
    model: str | os.PathLike[str], feeds: Mapping[str, Data], threads: int
) -> dict[str, Callable[[], object]]:
    if importlib.util.find_spec("openvino") is None:
        return {}
    from aidge_onnx.check.subjects.adapters.on_openvino import CORE  # with its telemetry off

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    try:
        request = CORE.compile_model(os.fspath(model), "CPU", settings).create_infer_request()
        request.infer(dict(feeds))
    except Exception:
        return {}
    return {OPENVINO: partial(request.infer, dict(feeds))}


def race(calls: Mapping[str, Callable[[], object]], seconds: float = 1.0) -> dict[str, Timing]:
    """Each call gets about `seconds`, and at least one sample in each block."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    repeats = {name: math.ceil(_SHORTEST_SAMPLE / min(_time(call, 1), _time(call, 1))) for name, call in calls.items()}
    for _ in range(_BLOCKS):
        for name, call in calls.items():
            time.sleep(REST)
            end = time.perf_counter() + seconds / _BLOCKS
            samples[name].append(_time(call, repeats[name]))
            while time.perf_counter() < end:
                samples[name].append(_time(call, repeats[name]))
    quartiles = {name: statistics.quantiles(own, method="inclusive") for name, own in samples.items()}
    return {name: Timing(q[1], q[0], q[2], len(samples[name]) * repeats[name]) for name, q in quartiles.items()}


def _time(call: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return max(time.perf_counter() - start, 1e-9) / repeats
