"""Once every node has passed: whether that explains how far our outputs are from those of onnxruntime's session."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from aidge_onnx.backends.steps import Step
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.oracle.whole_model import inner_values
from aidge_onnx.check.passes.backend.isolated import WatchedRun
from aidge_onnx.check.passes.blame import last_to_round
from aidge_onnx.check.passes.yardstick import TOGETHER, Yardstick
from aidge_onnx.check.verdict.difference import Difference, measure, relative_gap
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import as_tie, may_flip
from aidge_onnx.check.verdict.overflow import OVERFLOW, UNDERFLOW, is_faint, is_finite, underflows
from aidge_onnx.check.verdict.tolerance.sensitivity import MARGIN
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Data
from aidge_onnx.errors import AidgeError

_SESSION = "each node passes alone, but onnxruntime's session on the whole file gives this one another result"
_GROWS = "each node passes alone, but from here on the errors add up to more than rounding explains"
_UNSTEADY = "two calls on our side differ, here or in a node that leads here"


class Outputs:
    """There are three of each: ours, onnxruntime's node by node, and those of its session on the `whole` file."""

    def __init__(self, yardstick: Yardstick, runner: WatchedRun, ours: Mapping[str, Data]) -> None:
        self._yardstick, self._findings, self._graph = yardstick, yardstick.walk.findings, yardstick.graph
        self._runner, self._ours, self._are_apart = runner, ours, yardstick.are_apart

    def require_steady(self, plain: Mapping[str, Data]) -> None:
        """Watching runs the steps one at a time, so they must also give the outputs of a `plain` call."""
        for value in self._graph.outputs:
            name = value.name
            if name in plain and name not in self._yardstick.drawn and self._are_apart(plain[name], self._ours[name]):
                self._blame(value, _UNSTEADY, measure(name, plain[name], self._ours[name]))

    def explain(self) -> Iterator[str]:
        """A remark on each output that differs for a cause. One that has none is recorded as a fault."""
        disturbers = self._findings.disturbers(self._graph)
        for value in dict.fromkeys(self._graph.outputs):
            name, ours, theirs = value.name, self._ours[value.name], self._yardstick.theirs[value.name]
            if self._findings.scenes or not value.producer:
                continue
            if name in self._yardstick.unset:
                yield self._yardstick.remark_on_unset(name)
                continue
            if name in self._yardstick.drawn:
                yield f"The output {name!r} follows a random node, so it is compared on onnxruntime's draws alone."
                continue
            if (cause := disturbers.get(value.producer)) and self._are_apart(ours, theirs):
                yield self._yardstick.remark_on_cause(name, cause)
                ours = self._yardstick.by_nodes[
                    name
                ]  # it lacks that difference, so nothing explains it if it parts too
            if not self._are_apart(ours, theirs):
                continue
            if not self._yardstick.is_within_noise(name, ours):
                self._find_fault(value, ours, theirs)
            elif not cause:
                yield from self._yardstick.remarks_on_noise(name, ours)

    def _find_fault(self, output: Value, ours: Data, theirs: Data) -> None:
        """Follow the output back to the first value that parts by more than the noise there."""
        clean = self._yardstick.clean()
        by_session = self._are_apart(self._yardstick.by_nodes[output.name], theirs)
        leading = [value for node in clean.cone([output.name]) for value in node.results]
        gaps: dict[str, float] = {}
        with suppress(AidgeError):
            gaps = self._session_gaps(clean, leading) if by_session else self._our_gaps(clean)
            noisy = [self._yardstick.noisy(cheap=False) for _ in range(2)]
            for name in [name for name, gap in gaps.items() if gap > TOGETHER]:
                if gaps[name] <= MARGIN * max(relative_gap(trace[name], clean[name]) for trace in noisy):
                    del gaps[name]
        first = next((value for value in leading if gaps.get(value.name, 0) > TOGETHER), output)
        assert first.producer
        difference = measure(output.name, ours, theirs)
        if by_session and (overflowed := self._overflow_before(first.producer, clean)):
            self._blame(overflowed.results[0], OVERFLOW, difference, exactly=True)
        elif may_flip(first.producer) and first.name in gaps:
            self._findings.record(first.producer, as_tie(self._findings.gravest[first.producer]))
        elif by_session and (underflowed := self._underflow_before(first.producer, clean)):
            self._blame(underflowed.results[0], UNDERFLOW, difference, exactly=True)
        else:
            self._blame(first, _SESSION if by_session else _GROWS, difference)

    def _session_gaps(self, clean: Trace, values: list[Value]) -> dict[str, float]:
        session = inner_values(self._yardstick.original, self._yardstick.feeds)
        return {value.name: relative_gap(clean[value.name], session[value.name]) for value in values}

    def _our_gaps(self, clean: Trace) -> dict[str, float]:
        gaps = {}

        def watch(step: Step, results: Mapping[Value, Data]) -> None:
            gaps.update({v.name: relative_gap(x, clean[v.name]) for v, x in results.items() if v.graph is self._graph})

        self._runner(watch)
        return gaps

    def _overflow_before(self, node: Node, clean: Trace) -> Node | None:
        """The node that first made the infinities that this one gets."""
        sources = _sources(node, lambda value: not is_finite(clean[value.name]))
        return next(filter(self._findings.overflowed.__contains__, sources), None)

    def _underflow_before(self, node: Node, clean: Trace) -> Node | None:
        sources = _sources(node, lambda value: is_faint(clean[value.name]))
        return next((each for each in sources if each is not node and underflows(clean.evaluation(each))), None)

    def _blame(self, value: Value, reason: str, difference: Difference, *, exactly: bool = False) -> None:
        if node := value.producer:
            if not exactly:
                node = last_to_round(self._yardstick.clean().cone([value.name]))
            finding = Finding(verdict=Verdict.FAULT, reason=reason, isolated=difference)
            self._findings.record_fault(node, finding, (self._yardstick.original, self._yardstick.feeds))


def _sources(node: Node, follows: Callable[[Value], bool]) -> Iterator[Node]:
    """The node, and those that lead to it by such values, the nearest first."""
    nodes = [node]
    for each in nodes:
        yield each
        nodes += [v.producer for v in each.reads() if v.producer and v.producer not in nodes and follows(v)]
