"""All that `bench` measures."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from aidge_onnx.bench.startup import Startup, startups
from aidge_onnx.bench.timing import AGREEMENT, ORT, OURS, Timing, peers, race
from aidge_onnx.check.compare import compare
from aidge_onnx.check.verdict.difference import measure
from aidge_onnx.core.types import Data
from aidge_onnx.errors import AidgeError
from aidge_onnx.runtime.reports.profile import Profile
from aidge_onnx.runtime.scheduler import Scheduler, options_of


class Disagreement(AidgeError):
    """A wrong result is not worth timing."""


@dataclass(frozen=True)
class Measurement:
    """What every benchmark tells."""

    backend: str
    threads: int
    difference: float

    def speed(self, runtime: str = OURS) -> float:
        """Over that of onnxruntime."""
        raise NotImplementedError

    def as_json(self) -> dict[str, Any]:
        return {
            "version": 1,
            "backend": self.backend,
            "threads": self.threads,
            "ratio": self.speed(),
            "difference": self.difference if self.difference < float("inf") else None,
        }


@dataclass(frozen=True)
class Benchmark(Measurement):
    timings: dict[str, Timing]
    startups: dict[str, Startup]
    profile: Profile

    def speed(self, runtime: str = OURS) -> float:
        return self.timings[ORT].median / self.timings[runtime].median

    @property
    def fallbacks(self) -> Counter[str]:
        """The operators that ran on another backend than the one that was asked for."""
        return Counter(step.op_type for step in self.profile.steps if step.backend != self.backend)

    def as_json(self) -> dict[str, Any]:
        fields = "label", "op_type", "kernel", "backend", "shapes", "seconds", "calls"
        return super().as_json() | {
            "seconds": {name: asdict(timing) for name, timing in self.timings.items()},
            "first_result": {name: asdict(startup) for name, startup in self.startups.items()},
            "fallbacks": dict(self.fallbacks),
            "layers": [{field: getattr(step, field) for field in fields} for step in self.profile.steps],
        }


def benchmark(
    model: str | os.PathLike[str],
    scheduler: Scheduler,
    feeds: Mapping[str, Data],
    seconds: float = 1.0,
    *,
    startup: bool = True,
) -> Benchmark:
    """`scheduler` runs the graph of the file `model`."""
    backend, threads = options_of(scheduler).backend, options_of(scheduler).threads
    ours = scheduler.forward(feeds)
    calls, expected = peers(model, feeds, threads)
    difference = require_agreement(model, feeds, backend, ours, expected)
    timings = race({OURS: partial(scheduler.forward, feeds)} | calls, seconds)
    profile = scheduler.profile(feeds, repeats=max(1, min(20, int(seconds / timings[OURS].median))))
    return Benchmark(
        backend, threads, difference, timings, startups(model, feeds, backend, threads) if startup else {}, profile
    )


def require_agreement(
    model: str | os.PathLike[str],
    feeds: Mapping[str, Data],
    backend: str,
    ours: Mapping[str, Data],
    expected: Mapping[str, Data],
    cleared: float = 0,
) -> float:
    """The largest difference of the outputs, relative to their largest value. One near `cleared` needs no check."""
    difference = max((measure(name, x, expected[name]).relative for name, x in ours.items()), default=0)
    # Halves, quantized steps and random numbers differ by more. Then it takes the full check to tell a fault.
    if not difference <= max(AGREEMENT, 2 * cleared) and (fault := compare(model, feeds, backend).first_fault):
        raise Disagreement(f"The outputs differ from onnxruntime's, first at {fault.label!r}. Run `aidge-onnx check`.")
    return difference
