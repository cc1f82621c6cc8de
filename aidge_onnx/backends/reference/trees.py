"""Every sample walks every tree at once, one level at a time."""

import numpy as np

from aidge_onnx.backends.reference.ml import FEATURES, both_classes, transformed
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, FLOATS, Array
from aidge_onnx.ops.trees import MEMBER, Aggregate, Forest, TreeEnsemble, TreeEnsembleClassifier, TreeEnsembleRegressor

_COMPARISONS = np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal
_WALKS_AT_ONCE = 1 << 16


@register_forward(TreeEnsemble, "reference", FLOATS)
def tree_ensemble(op: TreeEnsemble, x: Array) -> Array:
    return transformed(op.transform, _scores(op.forest, x, op.aggregate), x.dtype)


@register_forward(TreeEnsembleRegressor, "reference", FEATURES)
def tree_ensemble_regressor(op: TreeEnsembleRegressor, x: Array) -> Array:
    return transformed(op.post_transform, _based(_scores(op.forest, x, op.aggregate_function), op.base))


@register_forward(TreeEnsembleClassifier, "reference", FEATURES)
def tree_ensemble_classifier(op: TreeEnsembleClassifier, x: Array) -> tuple[Array, Array]:
    forest = op.forest
    scores = _scores(forest, x, "SUM")
    if op.shares_one_score:
        score = _based(scores[:, :1], op.base[-1:])
        scores = np.hstack([1 - score, score]) if op.scores_probability else both_classes(score)
    else:
        scores = _based(scores, op.base)
    return op.labels[scores.argmax(1)], transformed(op.post_transform, scores)


def _based(scores: Array, base: Array) -> Array:
    if len(base) not in (0, scores.shape[1]):
        raise ValueError(f"it has {len(base)} base values for {scores.shape[1]} scores")
    return scores + base if len(base) else scores


def _scores(forest: Forest, x: Array, aggregate: Aggregate) -> Array:
    """[sample, target]. A target without votes scores 0."""
    x = np.atleast_2d(x).astype(FLOAT64 if x.dtype == FLOAT64 else FLOAT32, copy=False)
    if forest.features.max(initial=-1) >= x.shape[1]:
        raise ValueError(f"it reads feature {forest.features.max()}, but its input has {x.shape[1]}")
    combine, start = {"MIN": (np.fmin, np.nan), "MAX": (np.fmax, np.nan)}.get(aggregate, (np.add, 0.0))
    scores = np.full(len(x) * forest.width, start, x.dtype)
    rows = max(1, _WALKS_AT_ONCE // max(1, len(forest.roots)))
    for top in range(0, len(x), rows):
        samples = np.arange(top, min(top + rows, len(x))).repeat(len(forest.roots))
        leaves = _leaves(forest, x, samples)
        firsts, counts = forest.first_votes[leaves], forest.first_votes[leaves + 1] - forest.first_votes[leaves]
        votes = np.arange(counts.sum()) + (firsts - (counts.cumsum() - counts)).repeat(counts)
        # In the order of the trees and the precision of the input, on which a tie between two classes depends.
        cells = samples.repeat(counts) * forest.width + forest.targets[votes]
        combine.at(scores, cells, forest.weights[votes].astype(x.dtype))
    if aggregate in ("MIN", "MAX"):
        scores[np.isnan(scores)] = 0
    return scores.reshape(len(x), forest.width) / (len(forest.roots) if aggregate == "AVERAGE" else 1)


def _leaves(forest: Forest, x: Array, samples: Array) -> Array:
    """The leaf that each walk ends in. `samples` repeats each row for each tree."""
    positions = np.resize(forest.roots, len(samples))
    while (walking := np.flatnonzero(positions >= 0)).size:
        branches = positions[walking]
        values, modes = x[samples[walking], forest.features[branches]], forest.modes[branches]
        holds = np.isnan(values) & forest.missing_is_true[branches]
        for mode in np.flatnonzero(np.bincount(modes)):
            if mode == MEMBER:
                pairs = branches.astype(complex)
                pairs.imag = values
                holds |= np.isin(pairs, forest.members)
            else:
                holds |= (modes == mode) & _COMPARISONS[mode](values, forest.splits[branches])
        positions[walking] = np.where(holds, forest.if_true[branches], forest.if_false[branches])
    return ~positions
