"""Another runtime on the whole model, and the search for the nodes that are wrong only when they stand together."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from aidge_onnx.check.oracle.cutting import Part, cut, edges_of, fewest
from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.passes.blame import last_to_round
from aidge_onnx.check.passes.findings import BothOutputs, Findings
from aidge_onnx.check.passes.first_run import FirstRun
from aidge_onnx.check.passes.runtime.foreign import UNSUPPORTED, Foreign
from aidge_onnx.check.passes.yardstick import Yardstick
from aidge_onnx.check.subjects.runtime_process import Failure, Refusal, RuntimeProcess
from aidge_onnx.check.verdict.difference import measure, relative_gap
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import Judge
from aidge_onnx.check.verdict.tolerance.sensitivity import MARGIN
from aidge_onnx.core.builtin import Constant
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.printing import labels
from aidge_onnx.core.types import Data
from aidge_onnx.errors import AidgeError

_WORTH_A_SEARCH = 2e-5
"""Less than needs explaining, since a model may all but hide what a fusion gets wrong."""
_PLAINLY_WRONG = 2e-3
_MOST_TO_JUDGE = 40
"""Over a longer run of nodes, their tolerances add up to more than the model's sensitivity."""
_ONLY_WHOLE = "each node passes alone, and no part of the model shows it, but the output of the whole is wrong"


def check_runtime(
    original: Original, file: Path, process: RuntimeProcess, first_run: FirstRun, judge: Judge, patience: float
) -> tuple[Findings, BothOutputs, list[str]]:
    """What was found, the outputs of both sides, and remarks. `file` holds the model untouched."""
    foreign, graph = Foreign(process, judge, patience), original.graph
    by_nodes = foreign.check_body(original, graph, first_run.feeds)
    whole = _Whole(foreign, Yardstick(foreign, original, first_run.feeds, by_nodes, first_run.whole))
    remarks = [] if foreign.hangs else list(whole.check(file))
    return foreign.findings, BothOutputs(whole.ours, whole.yardstick.theirs), remarks


class _Whole:
    def __init__(self, foreign: Foreign, yardstick: Yardstick) -> None:
        self.foreign, self.yardstick, self.findings, self.graph = foreign, yardstick, foreign.findings, yardstick.graph
        self.ours: dict[str, Data] = {}
        self._clean = yardstick.clean()

    def check(self, file: Path) -> Iterator[str]:
        try:
            self.ours = self.foreign.run(file, self.graph.nodes, self.yardstick.feeds, self.yardstick.theirs)
        except Refusal as refusal:
            yield f"The runtime refuses the whole model, so only its nodes were judged: {refusal}."
        except Failure as failure:
            if not self.findings.scenes:
                nodes = [node for node in self.graph.nodes if node.results]
                self._blame(*(self._search(nodes) or (nodes, Finding(verdict=Verdict.FAULT, reason=str(failure)))))
        for value in dict.fromkeys(self.graph.outputs):
            if value.name not in self.ours or value.name in self.yardstick.drawn or self.findings.scenes:
                continue
            if value.name in self.yardstick.unset:
                yield self.yardstick.remark_on_unset(value.name)
            else:
                yield from self._account_for(value)

    def _account_for(self, output: Value) -> Iterator[str]:
        name, ours, theirs = output.name, self.ours[output.name], self.yardstick.theirs[output.name]
        difference = measure(name, ours, theirs)
        parts, last = self.yardstick.are_apart(ours, theirs), output.producer
        if not parts and last and self.findings.gravest[last].reason.startswith(UNSUPPORTED):  # only when it is alone
            verdict = Verdict.ROUNDING if difference.differing else Verdict.AGREED
            self.findings.gravest[last] = Finding(verdict=verdict, isolated=replace(difference, beyond=0))
            self.findings.backends[last] = self.foreign.process.runtime.name
        if not parts and (self.foreign.judge.overrides or relative_gap(ours, theirs) <= _WORTH_A_SEARCH):
            return
        leading = self._clean.cone([name])
        found = self._search([node for node in leading if not self._has_excuse(node)])
        cause = next(filter(self._has_excuse, leading), None)
        if found and found[1].verdict is Verdict.FAULT:
            self._blame(*found)
        elif not parts:
            return
        elif cause:
            yield self.yardstick.remark_on_cause(name, cause)
        elif self.yardstick.is_within_noise(name, ours):
            yield from self.yardstick.remarks_on_noise(name, ours)
        elif self.graph.nodes:
            nodes = found[0] if found else leading or self.graph.nodes
            self._blame(nodes, Finding(verdict=Verdict.FAULT, isolated=difference, reason="" if found else _ONLY_WHOLE))

    def _has_excuse(self, node: Node) -> bool:
        inside = (self.findings.gravest.get(each) for each in (*self.findings.within(node), node))
        self._clean.evaluation(node)
        return node in self._clean.unchecked or any(finding and finding.disturbs for finding in inside)

    def _search(self, nodes: Sequence[Node]) -> tuple[Sequence[Node], Finding] | None:
        """The fewest of these that still part from onnxruntime, and the finding on them."""
        nodes = [node for node in nodes if not isinstance(node.op, Constant)]
        level = _WORTH_A_SEARCH

        def fails(nodes: Sequence[Node]) -> bool:
            """The nearer a part ends to the fault, the more it shows, while one that only rounds falls behind."""
            nonlocal level
            if (gap := self._gap(nodes)) < level:
                return False
            level = max(level, min(gap / 2, _PLAINLY_WRONG))
            return True

        if not nodes or not fails(nodes):
            return None
        nodes = fewest(nodes, fails)
        part = self._cut(nodes)
        try:
            ours = self.foreign.run(part.model, nodes, part.feeds, part.expected)
        except Refusal:
            return None
        except Failure as failure:
            return nodes, Finding(verdict=Verdict.FAULT, reason=str(failure))
        worst = max(ours, key=lambda name: relative_gap(ours[name], part.expected[name]))
        last = self._clean.producers[worst]
        if len(nodes) > _MOST_TO_JUDGE:
            return nodes, Finding(verdict=Verdict.ROUNDING)
        evaluations = [self._clean.evaluation(node) for node in nodes[: nodes.index(last) + 1]]
        return nodes, self.foreign.judge.judge(
            evaluations, {v.name: ours[v.name] for v in last.results if v.name in ours}
        )

    def _cut(self, nodes: Sequence[Node]) -> Part:
        inputs, outputs = edges_of(self.yardstick.original, nodes)
        return cut(self.yardstick.original, nodes, {name: self._clean[name] for name in (*inputs, *outputs)})

    def _gap(self, nodes: Sequence[Node]) -> float:
        """By how much these nodes part from onnxruntime; 0 if their own sensitivity explains that."""
        part = self._cut(nodes)
        try:
            ours = self.foreign.run(part.model, nodes, part.feeds, part.expected)
        except Refusal:
            return 0
        except Failure:  # that of a part says nothing about the outputs of a whole that runs
            return 0 if self.ours else math.inf
        given = {name: self._clean[name] for name in edges_of(self.yardstick.original, nodes)[0]}
        noisy, largest = self.yardstick.noisy(cheap=True, given=given), 0.0
        for name, expected in part.expected.items():
            gap = relative_gap(ours[name], expected)
            with suppress(AidgeError):
                if gap > max(largest, _WORTH_A_SEARCH) and gap > MARGIN * relative_gap(noisy[name], expected):
                    largest = gap
        return largest

    def _blame(self, nodes: Sequence[Node], finding: Finding) -> None:
        label, guilty = labels(self.graph), last_to_round(nodes)
        reason = finding.reason
        if reason != _ONLY_WHOLE and len(nodes) > 1:
            self.findings.groups[guilty] = nodes
            names = ", ".join(label[node] for node in nodes[:6]) + (" and others" if len(nodes) > 6 else "")
            fusion = f"each node passes alone, but {names} fail together, as in a fusion or an optimiser"
            reason = f"{fusion}: {reason}" if reason else fusion
        self.findings.record_fault(
            guilty, replace(finding, reason=reason), (self.yardstick.original, self.yardstick.feeds)
        )
