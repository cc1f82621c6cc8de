"""Tree ensembles. Every sample takes one step down every tree per turn; a leaf leads to itself."""

from __future__ import annotations

from dataclasses import replace
from operator import ge, gt, le, lt

import numpy as np

from aidge_onnx.backends.cpu.builder import Builder, Declined
from aidge_onnx.backends.cpu.loops.reducing import MAXIMUM, SUM_IN_ORDER, reduce_last
from aidge_onnx.backends.cpu.loops.tensor import Axis, Tensor, apply
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.casts import cast
from aidge_onnx.backends.cpu.native.code import Reg
from aidge_onnx.backends.cpu.rulebook import rule
from aidge_onnx.backends.cpu.rules.normalization import softmax_over
from aidge_onnx.backends.cpu.rules.reduction import first_extreme
from aidge_onnx.core.dtypes import BOOL, FLOAT32, INT64, Array
from aidge_onnx.ops.trees import Forest, NumberedTrees, TreeEnsembleClassifier, TreeEnsembleRegressor

_COMPARISONS = le, lt, ge, gt
_TRANSFORMS = "NONE", "LOGISTIC", "SOFTMAX"
_MOST_ELEMENTS = 1 << 24


def _shifted(view: Tensor, offsets: Tensor) -> Tensor:
    """For offsets that come from the forest's own tables, which were checked when it was read."""
    view = view.broadcast(offsets.shape)
    assert view.memory
    return Tensor(view.shape, replace(view.memory, shift=offsets.expr))


def _lookup(table: Array, positions: Tensor) -> Tensor:
    return _shifted(Tensor.of(table.ravel()).at(0, 0), positions)


def _leaves(b: Builder, forest: Forest, x: Tensor) -> Tensor:
    """[sample, tree]: where each walk ends. Leaves are numbered after the branches."""
    branches, leaves, modes = len(forest.modes), len(forest.first_votes) - 1, np.unique(forest.modes)
    if (
        len(modes) != 1
        or modes[0] >= len(_COMPARISONS)
        or forest.splits.dtype != FLOAT32
        or forest.features.max() >= x.shape[1]
    ):
        raise Declined

    def numbered(positions: Array) -> Array:
        return np.where(positions < 0, branches + ~positions, positions)

    def padded(table: Array) -> Array:
        return np.concatenate([table, np.zeros(leaves, table.dtype)])

    links = np.stack([forest.if_false, forest.if_true], 1)
    following = np.concatenate([numbered(links), np.arange(branches, branches + leaves).repeat(2).reshape(-1, 2)])
    depth, level = 0, forest.roots
    while (level := np.unique(level[level >= 0])).size:
        depth, level = depth + 1, links[level]
    x = b.stored(x)
    assert x.memory
    here = b.scratch((x.shape[0], len(forest.roots)), INT64)
    b.store([(here, Tensor.of(numbered(forest.roots)).broadcast(here.shape))])
    feature = _shifted(
        x.view([Axis(x.shape[0], 0), Axis(1)]), _lookup(padded(forest.features) * x.memory.strides[1], here)
    )
    holds = apply(_COMPARISONS[modes[0]], feature, _lookup(padded(forest.splits), here), dtype=BOOL)
    if forest.missing_is_true.any():
        holds = apply(
            lambda holds, x, yes: holds | m.is_nan(x) & yes,
            holds,
            feature,
            _lookup(padded(forest.missing_is_true), here),
        )

    def link(position: Reg, holds: Reg) -> Reg:
        return position * 2 + cast(holds, INT64)

    b.recur(max(depth, 1), lambda: [(here, _lookup(following, apply(link, here, holds)))])
    return here - branches


def _scores(b: Builder, forest: Forest, x: Tensor) -> Tensor:
    leaves = len(forest.first_votes) - 1
    if (
        x.rank != 2
        or not len(forest.roots)
        or max(leaves * forest.width, x.shape[0] * len(forest.roots)) > _MOST_ELEMENTS
    ):
        raise Declined
    votes, voters = np.zeros((leaves, forest.width), FLOAT32), np.arange(leaves).repeat(np.diff(forest.first_votes))
    cast_by_leaves = slice(forest.first_votes[0], forest.first_votes[-1])
    np.add.at(votes, (voters, forest.targets[cast_by_leaves]), forest.weights[cast_by_leaves])
    rows = _leaves(b, forest, x) * forest.width
    rows = rows.view([Axis(x.shape[0], 0), Axis(forest.width), Axis(len(forest.roots), 1)])
    return reduce_last(1, SUM_IN_ORDER, _shifted(Tensor.of(votes).view([Axis(forest.width, 1), Axis(1)]), rows))


def _based(scores: Tensor, base: Array) -> Tensor:
    if len(base) and (base.dtype != FLOAT32 or len(base) != scores.shape[1]):
        raise Declined
    return scores + Tensor.of(base) if len(base) else scores


def _transformed(b: Builder, op: NumberedTrees, scores: Tensor) -> Tensor:
    if op.post_transform == "SOFTMAX":
        return softmax_over(b, scores, [1])
    return apply(m.sigmoid, scores) if op.post_transform == "LOGISTIC" else scores


@rule(TreeEnsembleRegressor, dtypes=frozenset({FLOAT32}))
def regressor(b: Builder, op: TreeEnsembleRegressor, x: Tensor) -> Tensor:
    if op.aggregate_function not in ("SUM", "AVERAGE") or op.post_transform not in _TRANSFORMS:
        raise Declined
    scores = _scores(b, op.forest, x) / (len(op.forest.roots) if op.aggregate_function == "AVERAGE" else 1)
    return _transformed(b, op, _based(scores, op.base))


@rule(TreeEnsembleClassifier, dtypes=frozenset({FLOAT32}))
def classifier(b: Builder, op: TreeEnsembleClassifier, x: Tensor) -> tuple[Tensor, Tensor]:
    forest = op.forest
    if op.post_transform not in _TRANSFORMS:
        raise Declined
    if op.shares_one_score:
        score = b.stored(_based(_scores(b, forest, x), op.base[-1:].repeat(2)))
        score = score.view([Axis(x.shape[0], 0), Axis(2)], {1: int(forest.targets[0])})
        scores = score * Tensor.of(np.array([-1, 1], FLOAT32)) + Tensor.of(
            np.array([op.scores_probability, 0], FLOAT32)
        )
    else:
        scores = _based(_scores(b, forest, x), op.base)
    scores = b.stored(scores)
    return _lookup(op.labels, b.stored(first_extreme(b, MAXIMUM, scores, 1, False))), _transformed(b, op, scores)
