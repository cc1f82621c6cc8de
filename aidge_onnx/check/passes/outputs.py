"""Once every node has passed: whether that explains how far our outputs are from those of onnxruntime's session."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np

from aidge_onnx.backends.steps import Step
from aidge_onnx.check.oracle.original import Evaluation, Original, is_random
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.oracle.whole_model import inner_values
from aidge_onnx.check.passes.isolated import Runner, last_to_round
from aidge_onnx.check.passes.watched import Check, Outcome
from aidge_onnx.check.verdict.difference import Bound, dense, is_float, measure, parting
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import FLIP, as_tie, may_flip
from aidge_onnx.check.verdict.overflow import OVERFLOW, is_finite
from aidge_onnx.check.verdict.sensitivity import MARGIN, NoisyTrace, last_bits
from aidge_onnx.check.verdict.tolerance import rounding
from aidge_onnx.core.dtypes import HALVES
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.printing import labels
from aidge_onnx.core.types import Data
from aidge_onnx.errors import AidgeError

_TOGETHER = 2e-4
"""Floats that part by less need no explaining."""
_NOISY_RUNS = 6
_UNSTABLE = 0.03
"""In a model with 16-bit floats, as a share of an output's largest value."""
_SESSION = "each node passes alone, but onnxruntime's session on the whole file gives this one another result"
_GROWS = "each node passes alone, but from here on the errors add up to more than rounding explains"
_UNSTEADY = "two calls on our side differ, here or in a node that leads here"


class Outputs:
    """There are three of each: ours, onnxruntime's node by node, and those of its session on the `whole` file."""

    def __init__(
        self, check: Check, original: Original, feeds: Mapping[str, Data], runner: Runner, by_nodes: Outcome
    ) -> None:
        self._check, self._findings, self._original, self._graph = check, check.findings, original, original.graph
        self._feeds, self._runner, self._ours, self._by_nodes = feeds, runner, by_nodes.ours, by_nodes.theirs
        self._random = np.random.default_rng(0)
        self._noise_runs: list[dict[str, float]] = []

    def theirs(self, whole: Mapping[str, Data]) -> dict[str, Data]:
        """What our outputs are held against. Only node by node do both sides draw the same random numbers."""
        return {n: y if n in self._drawn or n not in whole else whole[n] for n, y in self._by_nodes.items()}

    def require_steady(self, plain: Mapping[str, Data]) -> None:
        """Watching runs the steps one at a time, so they must also give the outputs of a `plain` call."""
        for value in self._graph.outputs:
            name = value.name
            if name in plain and name not in self._drawn and self._parts(plain[name], self._ours[name]):
                self._blame(value, _UNSTEADY, plain[name], self._ours[name])

    def explain(self, whole: Mapping[str, Data]) -> Iterator[str]:
        """A remark on each output that differs for a cause. One that has none is recorded as a fault."""
        theirs, disturbers, label = self.theirs(whole), self._findings.disturbers(self._graph), labels(self._graph)
        for value in dict.fromkeys(self._graph.outputs):
            name, ours = value.name, self._ours[value.name]
            if self._findings.scenes or not value.producer:
                continue
            if name in self._drawn:
                yield f"The output {name!r} follows a random node, so it is compared on onnxruntime's draws alone."
                continue
            if not self._parts(ours, theirs[name]):
                continue
            if cause := disturbers.get(value.producer):
                yield f"The output {name!r} differs because {label.get(cause) or cause.op_type} does."
                ours = self._by_nodes[name]  # it has no such difference, so nothing explains it if it parts too
            if not self._parts(ours, theirs[name]):
                continue
            if not self._is_within_noise(name, parting(ours, theirs[name])):
                self._find_fault(value, ours, theirs[name])
            elif not cause and (size := measure(name, ours, theirs[name]).relative) > FLIP:
                mood = "" if self._has_halves and size < _UNSTABLE else "The model is unstable. "
                yield f"{mood}Rounding alone can move the output {name!r} as far as it differs."

    @cached_property
    def _drawn(self) -> set[str]:
        """The values that follow from random numbers."""
        drawn: set[str] = set()
        for node in self._graph.nodes:
            if is_random(node) or not drawn.isdisjoint(value.name for value in node.reads()):
                drawn.update(value.name for value in node.results)
        return drawn

    @cached_property
    def _has_halves(self) -> bool:
        return any(value.dtype in HALVES for value in self._graph.values)

    def _parts(self, ours: Data, theirs: Data) -> bool:
        if self._check.judge.overrides and not measure("", ours, theirs, self._check.judge.allowed(theirs, 0.0)).beyond:
            return False
        return parting(ours, theirs) > (_TOGETHER if is_float(dense(theirs)) else 0)

    def _noisy(self, cheap: bool) -> Trace:
        def noise(evaluation: Evaluation) -> dict[str, Bound]:
            bounds = last_bits(evaluation) if cheap else rounding(evaluation)
            return {name: self._check.judge.allowed(evaluation.outputs[name], bound) for name, bound in bounds.items()}

        return NoisyTrace(self._original, self._graph, self._feeds, noise, self._random, self._check.stand_in)

    def _is_within_noise(self, name: str, gap: float) -> bool:
        """It takes only as many noisy runs as are needed to show that."""
        for run in range(_NOISY_RUNS):
            if run == len(self._noise_runs):
                self._noise_runs.append({})
                with suppress(AidgeError):
                    noisy = self._noisy(cheap=run == 0).outputs()
                    self._noise_runs[run] = {name: parting(y, self._by_nodes[name]) for name, y in noisy.items()}
            if gap <= MARGIN * self._noise_runs[run].get(name, 0):
                return True
        return False

    def _find_fault(self, output: Value, ours: Data, theirs: Data) -> None:
        """Follow the output back to the first value that parts by more than the noise there."""
        clean = Trace(self._original, self._graph, self._feeds, self._check.stand_in)
        by_session = self._parts(self._by_nodes[output.name], theirs)
        leading = [value for node in clean.cone([output.name]) for value in node.results]
        gaps: dict[str, float] = {}
        with suppress(AidgeError):
            gaps = self._session_gaps(clean, leading) if by_session else self._our_gaps(clean)
            noisy = [self._noisy(cheap=False) for _ in range(2)]
            for name in [name for name, gap in gaps.items() if gap > _TOGETHER]:
                if gaps[name] <= MARGIN * max(parting(trace[name], clean[name]) for trace in noisy):
                    del gaps[name]
        first = next((value for value in leading if gaps.get(value.name, 0) > _TOGETHER), output)
        assert first.producer
        if by_session and (overflowed := self._overflow_before(first.producer, clean)):
            self._blame(overflowed.results[0], OVERFLOW, ours, theirs, exactly=True)
        elif may_flip(first.producer) and first.name in gaps:
            self._findings.record(first.producer, as_tie(self._findings.gravest[first.producer]))
        else:
            self._blame(first, _SESSION if by_session else _GROWS, ours, theirs)

    def _session_gaps(self, clean: Trace, values: list[Value]) -> dict[str, float]:
        session = inner_values(self._original, self._feeds)
        return {value.name: parting(clean[value.name], session[value.name]) for value in values}

    def _our_gaps(self, clean: Trace) -> dict[str, float]:
        gaps = {}

        def watch(step: Step, results: Mapping[Value, Data]) -> None:
            gaps.update({v.name: parting(x, clean[v.name]) for v, x in results.items() if v.graph is self._graph})

        self._runner(watch)
        return gaps

    def _overflow_before(self, node: Node, clean: Trace) -> Node | None:
        """The node that first made the infinities that this one gets."""
        nodes = [node]
        for each in nodes:
            if each in self._findings.overflowed:
                return each
            sources = (v.producer for v in each.reads() if v.producer and not is_finite(clean[v.name]))
            nodes += [source for source in sources if source not in nodes]
        return None

    def _blame(self, value: Value, reason: str, ours: Data, theirs: Data, *, exactly: bool = False) -> None:
        if node := value.producer:
            if not exactly:
                node = last_to_round(Trace(self._original, self._graph, {}).cone([value.name]))
            finding = Finding(verdict=Verdict.FAULT, reason=reason, isolated=measure(value.name, ours, theirs))
            self._findings.record_fault(node, finding, (self._original, self._feeds))
