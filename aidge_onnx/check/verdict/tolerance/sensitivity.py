"""How far rounding alone can move the results of a graph, measured by running it with its rounding made worse."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.inside import holds_graphs, run_inside
from aidge_onnx.check.oracle.original import Evaluation, Original
from aidge_onnx.check.oracle.trace import StandIn, Trace
from aidge_onnx.check.verdict.difference import Bound, dense, errors, is_float, magnitude
from aidge_onnx.check.verdict.tolerance.formulas import rounding
from aidge_onnx.check.verdict.tolerance.probing import Changes, jitter, offset_by
from aidge_onnx.check.verdict.tolerance.terms import epsilon
from aidge_onnx.core.accuracy import ARITHMETIC, EXACT, PRODUCT, SUM, THRESHOLD, Accuracy
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Data
from aidge_onnx.errors import AidgeError

Noise: TypeAlias = Callable[[Evaluation], Mapping[str, Bound]]
"""The most by which each element of a node's results is to be off."""
MARGIN = 4
"""How far a real error may lie beyond the largest that the noisy runs have met."""
_KEEP_WHOLE_NUMBERS = EXACT, THRESHOLD, ARITHMETIC, SUM, PRODUCT
"""Their small whole numbers are exact, and may be sizes or masks."""


def last_bits(evaluation: Evaluation) -> dict[str, Bound]:
    """Less than a kernel is allowed, and known without running anything."""
    floats = {n: y for n, y in evaluation.outputs.items() if is_float(y) and evaluation.op.accuracy.kind != "exact"}
    return {name: 2 * epsilon(y) * magnitude(y) for name, y in floats.items()}


class NoisyTrace(Trace):
    """Each result that rounds is off by a random amount, in subgraphs and functions too. With no `noise`, by none."""

    def __init__(
        self,
        original: Original,
        graph: Graph,
        given: Mapping[str, Data],
        noise: Noise | None,
        random: np.random.Generator,
        stand_in: StandIn | None = None,
    ) -> None:
        super().__init__(original, graph, given, stand_in)
        self._noise, self._random = noise, random

    def inside(self, node: Node, inputs: Mapping[str, Data]) -> dict[str, Data] | None:
        def run(original: Original, graph: Graph, given: dict[str, Data]) -> dict[str, Data]:
            return NoisyTrace(original, graph, given, self._noise, self._random, self.stand_in).outputs()

        return run_inside(self.original, node, inputs, run)

    def _run(self, node: Node) -> dict[str, Data]:
        if holds_graphs(node):
            with suppress(AidgeError):
                if results := self.inside(node, self.inputs(node)):
                    return results
        results = super()._run(node)
        if self._noise and node not in self.unchecked:
            evaluation = Evaluation(self.original, node, self.inputs(node), results)
            bounds = {name: within_smaller_term(evaluation, bound) for name, bound in self._noise(evaluation).items()}
            floats = {name: y for name, y in results.items() if is_float(y) and np.any(bounds.get(name, 0))}
            return results | {name: self._moved(node.op.accuracy, y, bounds[name]) for name, y in floats.items()}
        return results

    def _moved(self, accuracy: Accuracy, y: Array, bound: Bound) -> Array:
        size = magnitude(y)
        stays = bound <= 2 * np.finfo(size.dtype).tiny
        if accuracy in _KEEP_WHOLE_NUMBERS:
            stays = stays | ((size == np.rint(size)) & (size <= 8 / math.sqrt(epsilon(y))))
        moved = offset_by(y, np.where(stays, 0, bound * jitter(self._random, y.shape) / 2))
        return np.where(np.isfinite(moved), moved, y)  # a mask of the largest float must not overflow


def within_smaller_term(evaluation: Evaluation, bound: Bound) -> Bound:
    """A mask swallows the score that is added to it in every kernel alike, and noise must not tell such sums apart."""
    if isinstance(evaluation.op, ops.Add | ops.Sub) and is_float(a := evaluation.input(0)) and a.itemsize >= 4:
        return np.asarray(np.minimum(bound, np.minimum(magnitude(a), magnitude(evaluation.input(1)))))
    return bound


def spread_inside(evaluation: Evaluation, runs: int) -> Changes:
    """How far the results of a node that holds graphs may be off, from the rounding of the nodes in those."""
    original, node, random = evaluation.original, evaluation.node, np.random.default_rng(0)

    def run(noise: Noise | None) -> dict[str, Data]:
        with suppress(AidgeError):
            return NoisyTrace(original, node.graph, {}, noise, random).inside(node, evaluation.inputs) or {}
        return {}

    clean = run(None)
    spread: Changes = dict.fromkeys(evaluation.outputs, 0.0)
    for _ in range(runs if clean else 0):
        for name, data in run(rounding).items():
            noisy, shape = dense(data), dense(evaluation.outputs[name]).shape
            if noisy.shape == dense(clean[name]).shape == shape:
                off = errors(noisy, dense(clean[name]))
                spread[name] = np.maximum(spread[name], MARGIN * off if is_float(noisy) else off)
    return spread
