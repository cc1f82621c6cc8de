"""The time that each step takes."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from time import perf_counter
from typing import Any

from aidge_onnx.backends.steps import Memory, Step
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.printing import labels
from aidge_onnx.core.types import Shape
from aidge_onnx.runtime.observer import Observer, StepReport, introduce, outputs_of


@dataclass(frozen=True)
class TimedStep(StepReport):
    shapes: tuple[Shape | None, ...]
    """Of its outputs; None for one that is not a tensor."""
    seconds: float
    """In one call of the model, the median over the repeats. The steps of a subgraph are listed apart."""
    calls: int
    """How often it runs in one call of the model: more than once in a loop."""
    code: Callable[[], str] = field(repr=False, compare=False)
    """Gives the assembly that was generated for it, or "" for a registered kernel."""


@dataclass(frozen=True)
class Profile:
    steps: tuple[TimedStep, ...]
    """In the order in which they start."""
    _events: tuple[tuple[TimedStep, float, float], ...] = field(repr=False)

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def chrome_trace(self) -> dict[str, Any]:
        """The last repeat in the Trace Event format. Saved as JSON, it opens in Perfetto and chrome://tracing."""
        events = [
            {
                "name": step.label,
                "cat": step.op_type,
                "ph": "X",
                "ts": start * 1e6,
                "dur": seconds * 1e6,
                "pid": 0,
                "tid": 0,
                "args": {"kernel": step.kernel, "backend": step.backend, "shapes": step.shapes},
            }
            for step, start, seconds in self._events
        ]
        return {"traceEvents": events, "displayTimeUnit": "ms"}


class Stopwatch(Observer):
    """Times the steps of one call."""

    def __init__(self) -> None:
        self.events: list[tuple[Step, float, float]] = []
        self.shapes: dict[Step, tuple[Shape | None, ...]] = {}
        self.own_seconds: dict[Step, float] = {}
        self._total = 0.0
        self._zero = perf_counter()

    def observe(self, step: Step, call: Callable[[], None], memory: Memory) -> None:
        before, earlier = self._total, self.own_seconds.setdefault(step, 0.0)
        start = perf_counter()
        try:
            call()
        finally:  # a step that leaves its data to the registered kernels has taken time too
            seconds = perf_counter() - start
            inner = self._total - before
            self.own_seconds[step], self._total = earlier + seconds - inner, before + seconds
            self.events.append((step, start - self._zero, seconds))
            self.shapes[step] = tuple(_shape(value, memory) for value in outputs_of(step) if value)


def summarise(graph: Graph, runs: Sequence[Stopwatch]) -> Profile:
    last, names = runs[-1], labels(graph)
    calls = Counter(step for step, _, _ in last.events)
    timed = {
        step: TimedStep(
            *introduce(step, names),
            last.shapes[step],
            median(run.own_seconds[step] for run in runs if step in run.own_seconds),
            calls[step],
            step.listing,
        )
        for step in last.own_seconds
    }
    events = sorted(last.events, key=lambda event: event[1])
    return Profile(tuple(timed.values()), tuple((timed[step], start, seconds) for step, start, seconds in events))


def _shape(value: Value, memory: Memory) -> Shape | None:
    shape = getattr(memory.data.get(value), "shape", None)
    return shape if isinstance(shape, tuple) else value.shape and memory.binding.shape(value.tensor.dims)
