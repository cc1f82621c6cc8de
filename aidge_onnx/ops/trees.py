"""Ensembles of decision trees. The three operators spell one thing, a Forest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from aidge_onnx.core.accuracy import Accuracy
from aidge_onnx.core.dtypes import FLOAT32, INT64, STRING, Array
from aidge_onnx.core.fields import Floats, Ints, Strings
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.ml import ML, PostTransform, classifier_types, one_of, samples

Aggregate = Literal["AVERAGE", "SUM", "MIN", "MAX"]
MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF")
MEMBER, LEAF = 6, 7


@dataclass(frozen=True)
class Forest:
    """All trees in flat arrays. A position p is the branch p, or if it is negative the leaf ~p."""

    roots: Array
    modes: Array
    features: Array
    splits: Array
    missing_is_true: Array
    if_true: Array
    if_false: Array
    members: Array
    """branch + 1j * member, for the sets of BRANCH_MEMBER."""
    first_votes: Array
    """The leaf p casts the votes from first_votes[p] to before first_votes[p + 1]."""
    targets: Array
    weights: Array
    width: int

    def __post_init__(self) -> None:
        per_branch = self.features, self.splits, self.missing_is_true, self.if_true, self.if_false
        if any(len(array) != len(self.modes) for array in per_branch) or len(self.targets) != len(self.weights):
            raise ValueError("the attributes of its nodes, or those of its leaves, differ in length")
        links = np.concatenate([self.roots, self.if_true, self.if_false])
        if ((links >= len(self.modes)) | (~links >= len(self.first_votes) - 1)).any():
            raise ValueError("a node leads to one that does not exist")
        if ((self.targets < 0) | (self.targets >= self.width)).any() or (self.features < 0).any():
            raise ValueError("a target or a feature is out of range")
        level = self.roots
        for _ in range(len(self.modes) + 1):
            if not (level := np.unique(level[level >= 0])).size:
                return
            level = np.concatenate([self.if_true[level], self.if_false[level]])
        raise ValueError("a tree has a cycle")


def _ints(numbers: Sequence[int] | None, otherwise: int = 0) -> Array:
    return np.array(numbers or [0] * otherwise, INT64)


@operator(domain=ML)
class TreeEnsemble(Operator):
    """For each target, the aggregate of the weights of the leaves that a sample reaches."""

    accuracy = Accuracy("fitted")
    tree_roots: Ints
    nodes_modes: Array
    nodes_featureids: Ints
    nodes_splits: Array
    nodes_truenodeids: Ints
    nodes_trueleafs: Ints
    nodes_falsenodeids: Ints
    nodes_falseleafs: Ints
    leaf_targetids: Ints
    leaf_weights: Array
    n_targets: int
    nodes_missing_value_tracks_true: Ints | None = None
    nodes_hitrates: Array | None = None
    membership_values: Array | None = None
    aggregate_function: Literal[0, 1, 2, 3] = 1
    post_transform: Literal[0, 1, 2, 3, 4] = 0

    @property
    def aggregate(self) -> Aggregate:
        names: tuple[Aggregate, ...] = get_args(Aggregate)
        return names[self.aggregate_function]

    @property
    def transform(self) -> PostTransform:
        names: tuple[PostTransform, ...] = get_args(PostTransform)
        return names[self.post_transform]

    @cached_property
    def forest(self) -> Forest:
        modes, links = self.nodes_modes.ravel(), (*self.tree_roots, *self.nodes_truenodeids, *self.nodes_falsenodeids)
        if (modes > MEMBER).any() or min(links, default=0) < 0:
            raise ValueError("a mode is not known, or a position is negative")
        values = np.zeros(0) if self.membership_values is None else self.membership_values.ravel().astype(float)
        ends = np.isnan(values)
        members = np.flatnonzero(modes == MEMBER)[ends.cumsum()[~ends]].astype(complex)
        members.imag = values[~ends]
        return Forest(
            roots=_ints(self.tree_roots),
            modes=modes,
            features=_ints(self.nodes_featureids),
            splits=self.nodes_splits.ravel(),
            missing_is_true=_ints(self.nodes_missing_value_tracks_true, len(modes)) != 0,
            if_true=np.where(self.nodes_trueleafs, ~_ints(self.nodes_truenodeids), self.nodes_truenodeids),
            if_false=np.where(self.nodes_falseleafs, ~_ints(self.nodes_falsenodeids), self.nodes_falsenodeids),
            members=members,
            first_votes=np.arange(self.leaf_weights.size + 1),
            targets=_ints(self.leaf_targetids),
            weights=self.leaf_weights.ravel(),
            width=self.n_targets,
        )

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        x = inputs[0]
        return [TensorType(x.dtype, (samples(inputs), self.forest.width))] if x and x.dtype is not None else []


@operator(onnx="")
class NumberedTrees(Operator):
    """The older spelling, in which branches and leaves are one list, named by their tree's id and their own."""

    nodes_treeids: Ints
    nodes_nodeids: Ints
    nodes_modes: Strings
    nodes_featureids: Ints
    nodes_truenodeids: Ints
    nodes_falsenodeids: Ints
    nodes_values: Floats | None = None
    nodes_values_as_tensor: Array | None = None
    nodes_missing_value_tracks_true: Ints | None = None
    nodes_hitrates: Floats | None = None
    nodes_hitrates_as_tensor: Array | None = None
    base_values: Floats | None = None
    base_values_as_tensor: Array | None = None
    post_transform: PostTransform = "NONE"

    @cached_property
    def base(self) -> Array:
        return one_of("base_values", (self.base_values or (), FLOAT32), (self.base_values_as_tensor, None))

    def _forest(self, voters: str, width: int) -> Forest:
        """`voters` is the prefix of the attributes that give the leaves their votes."""
        trees, nodes, targets, weights, precise_weights = (
            getattr(self, f"{voters}_{name}") for name in ("treeids", "nodeids", "ids", "weights", "weights_as_tensor")
        )
        if unknown := set(self.nodes_modes) - {*MODES[:MEMBER], "LEAF"}:
            raise ValueError(f"the mode {min(unknown)!r} is not known")
        modes = _ints([MODES.index(mode) for mode in self.nodes_modes])
        is_branch = modes != LEAF
        numbers = np.where(is_branch, is_branch.cumsum() - 1, -(~is_branch).cumsum()).tolist()
        positions = dict(zip(zip(self.nodes_treeids, self.nodes_nodeids, strict=True), numbers, strict=True))

        def find(trees: Ints, nodes: Ints) -> Array:
            return _ints([positions.get(name, len(modes)) for name in zip(trees, nodes, strict=True)])

        if_true = find(self.nodes_treeids, self.nodes_truenodeids)[is_branch]
        if_false = find(self.nodes_treeids, self.nodes_falsenodeids)[is_branch]
        leaves = ~find(trees or (), nodes or ())
        if len(positions) != len(modes) or (~leaves == len(modes)).any() or len(targets or ()) != len(leaves):
            raise ValueError("two nodes have one id, or a weight has no node or no target")
        order = np.argsort(leaves, kind="stable")
        firsts = np.sort(np.unique(self.nodes_treeids, return_index=True)[1])
        return Forest(
            roots=_ints(numbers)[firsts],
            modes=modes[is_branch],
            features=_ints(self.nodes_featureids)[is_branch],
            splits=one_of("nodes_values", (self.nodes_values, FLOAT32), (self.nodes_values_as_tensor, None))[is_branch],
            missing_is_true=_ints(self.nodes_missing_value_tracks_true, len(modes))[is_branch] != 0,
            if_true=if_true,
            if_false=if_false,
            members=np.zeros(0, complex),
            first_votes=np.searchsorted(leaves[order], np.arange((~is_branch).sum() + 1)),
            targets=_ints(targets)[order],
            weights=one_of(f"{voters}_weights", (weights, FLOAT32), (precise_weights, None))[order],
            width=width,
        )


@operator(domain=ML)
class TreeEnsembleRegressor(NumberedTrees):
    """For each target, the aggregate of the weights of the leaves that a sample reaches, plus a base value."""

    accuracy = Accuracy("fitted")
    n_targets: int | None = None
    target_treeids: Ints | None = None
    target_nodeids: Ints | None = None
    target_ids: Ints | None = None
    target_weights: Floats | None = None
    target_weights_as_tensor: Array | None = None
    aggregate_function: Aggregate = "SUM"

    @cached_property
    def forest(self) -> Forest:
        return self._forest("target", self.n_targets or 1)

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        return [TensorType(FLOAT32, (samples(inputs), self.forest.width))]


@operator(domain=ML)
class TreeEnsembleClassifier(NumberedTrees):
    """The label with the highest sum of weights, and the sums. Two labels may share one score, that of the second."""

    accuracy = Accuracy("fitted", floor=8)
    class_treeids: Ints | None = None
    class_nodeids: Ints | None = None
    class_ids: Ints | None = None
    class_weights: Floats | None = None
    class_weights_as_tensor: Array | None = None
    classlabels_int64s: Ints | None = None
    classlabels_strings: Strings | None = None

    @cached_property
    def labels(self) -> Array:
        return one_of("classlabels", (self.classlabels_int64s, INT64), (self.classlabels_strings, STRING))

    @cached_property
    def forest(self) -> Forest:
        return self._forest("class", len(self.labels))

    @cached_property
    def shares_one_score(self) -> bool:
        """ONNX is silent here. For the converters and for onnxruntime, the one score is that of the second class."""
        return self.forest.width == 2 and not self.forest.targets.any()

    @cached_property
    def scores_probability(self) -> bool:
        """A shared score is a probability if no weight is negative, and otherwise a margin."""
        return self.post_transform in ("NONE", "PROBIT") and bool((self.forest.weights >= 0).all())

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        return classifier_types(inputs, self.labels, self.forest.width)
