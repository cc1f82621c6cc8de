"""What outputs are held against, and how far the rounding of their model may move them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from aidge_onnx.check.oracle.original import Evaluation, Original, is_random
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.oracle.unset import following_unset_rows
from aidge_onnx.check.passes.walk import Walk
from aidge_onnx.check.verdict.difference import Bound, dense, is_float, measure, relative_gap
from aidge_onnx.check.verdict.judge import FLIP
from aidge_onnx.check.verdict.tolerance.sensitivity import MARGIN, NoisyTrace, last_bits
from aidge_onnx.core.dtypes import HALVES
from aidge_onnx.core.node import Node
from aidge_onnx.core.printing import labels
from aidge_onnx.core.types import Data
from aidge_onnx.errors import AidgeError

TOGETHER = 2e-4
"""Floats that part by less need no explaining."""
_NOISY_RUNS = 6
_UNSTABLE = 0.03
"""In a model with 16-bit floats, as a share of an output's largest value."""


class Yardstick:
    """`by_nodes` are onnxruntime's outputs node by node, and `whole` those of its session, if it has one."""

    def __init__(
        self,
        walk: Walk,
        original: Original,
        feeds: Mapping[str, Data],
        by_nodes: Mapping[str, Data],
        whole: Mapping[str, Data],
    ) -> None:
        self.walk, self.original, self.graph = walk, original, original.graph
        self.feeds, self.by_nodes = feeds, by_nodes
        self.unset = following_unset_rows(self.graph, walk.findings.unset)
        """The values that follow from memory that onnxruntime leaves as it finds it."""
        self.drawn = set[str]()
        """Those that follow from random numbers."""
        for node in self.graph.nodes:
            if is_random(node) or not self.drawn.isdisjoint(value.name for value in node.reads()):
                self.drawn.update(value.name for value in node.results)
        unsteady = self.drawn | self.unset
        self.theirs = {name: y if name in unsteady else whole.get(name, y) for name, y in by_nodes.items()}
        """What outputs are held against. Only node by node can both sides draw the same random numbers."""
        self._random = np.random.default_rng(0)
        self._noise_runs: list[dict[str, float]] = []

    def are_apart(self, ours: Data, theirs: Data) -> bool:
        judge = self.walk.judge
        if judge.overrides and not measure("", ours, theirs, judge.allowed(theirs, 0.0)).beyond:
            return False
        return relative_gap(ours, theirs) > (TOGETHER if is_float(dense(theirs)) else 0)

    def clean(self) -> Trace:
        return Trace(self.original, self.graph, self.feeds, self.walk.stand_in)

    def noisy(self, *, cheap: bool, given: Mapping[str, Data] | None = None) -> Trace:
        judge = self.walk.judge

        def noise(evaluation: Evaluation) -> dict[str, Bound]:
            plain = cheap and not (judge.leeway and judge.leeway.precision != "float32")
            bounds = last_bits(evaluation) if plain else judge.bounds_after(evaluation, {})
            return {name: judge.allowed(evaluation.outputs[name], bound) for name, bound in bounds.items()}

        return NoisyTrace(self.original, self.graph, given or self.feeds, noise, self._random, self.walk.stand_in)

    def is_within_noise(self, name: str, ours: Data) -> bool:
        """It takes only as many noisy runs as are needed to show that."""
        gap = relative_gap(ours, self.theirs[name])
        for run in range(_NOISY_RUNS):
            if run == len(self._noise_runs):
                self._noise_runs.append({})
                with suppress(AidgeError):
                    noisy = self.noisy(cheap=run == 0).outputs()
                    self._noise_runs[run] = {name: relative_gap(y, self.by_nodes[name]) for name, y in noisy.items()}
            if gap <= MARGIN * self._noise_runs[run].get(name, 0):
                return True
        return False

    def remarks_on_noise(self, name: str, ours: Data) -> Iterator[str]:
        if (size := measure(name, ours, self.theirs[name]).relative) > FLIP:
            leeway = self.walk.judge.leeway
            narrow = any(v.dtype in HALVES for v in self.graph.values) or (leeway and leeway.precision != "float32")
            mood = "" if narrow and size < _UNSTABLE else "The model is unstable. "
            yield f"{mood}Rounding alone can move the output {name!r} as far as it differs."

    def remark_on_unset(self, name: str) -> str:
        return f"The output {name!r} follows rows that onnxruntime leaves unset, so only its nodes count."

    def remark_on_cause(self, name: str, cause: Node) -> str:
        return f"The output {name!r} differs because {labels(self.graph).get(cause) or cause.op_type} does."
