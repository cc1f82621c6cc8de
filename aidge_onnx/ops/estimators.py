"""The linear models and support vector machines of `ai.onnx.ml`. Each row of the input is one sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from aidge_onnx.core.dtypes import FLOAT32, INT64, STRING, Array
from aidge_onnx.core.fields import Floats, Ints, Strings
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import Dim, TensorType, Type
from aidge_onnx.ops.ml import ML, one_of

PostTransform = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def samples(inputs: Sequence[Value | None]) -> Dim:
    """How many rows the first input has. A vector is one."""
    shape = inputs[0].shape if inputs[0] else None
    if shape is not None and len(shape) not in (1, 2):
        raise ValueError("its input must have the shape [F] or [N, F]")
    return None if shape is None else shape[0] if len(shape) == 2 else 1


def classifier_types(inputs: Sequence[Value | None], labels: Array, scores: int) -> list[Type]:
    return [TensorType(labels.dtype, (samples(inputs),)), TensorType(FLOAT32, (samples(inputs), scores))]


@operator(domain=ML)
class LinearRegressor(Operator):
    """x times the coefficients of each target, plus its intercept."""

    coefficients: Floats
    intercepts: Floats | None = None
    targets: int = 1
    post_transform: PostTransform = "NONE"

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        return [TensorType(FLOAT32, (samples(inputs), self.targets))]


@operator(domain=ML)
class LinearClassifier(Operator):
    """The label with the highest linear score, and the scores. Two labels may share one score, that of the second."""

    coefficients: Floats
    intercepts: Floats | None = None
    classlabels_ints: Ints | None = None
    classlabels_strings: Strings | None = None
    multi_class: bool = False
    """How it was trained, which has no bearing on the result."""
    post_transform: PostTransform = "NONE"

    @cached_property
    def labels(self) -> Array:
        return one_of("classlabels", (self.classlabels_ints, INT64), (self.classlabels_strings, STRING))

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        return classifier_types(inputs, self.labels, len(self.labels))


@dataclass(frozen=True, eq=False, repr=False)
class SupportVectorMachine(Operator):
    """Without support vectors, the coefficients are those of a linear model."""

    coefficients: Floats
    rho: Floats
    support_vectors: Floats | None = None
    kernel_type: Literal["LINEAR", "POLY", "RBF", "SIGMOID"] = "LINEAR"
    kernel_params: Floats | None = None
    """gamma, coef0 and degree."""
    post_transform: PostTransform = "NONE"

    def validate(self) -> None:
        if not self.rho or len(self.kernel_params or ()) not in (0, 3):
            raise ValueError("rho must not be empty, and kernel_params must be three numbers")


@operator(domain=ML)
class SVMRegressor(SupportVectorMachine):
    """The weighted sum of kernels with the support vectors, plus rho. With `one_class`, 1 if positive, else -1."""

    n_supports: int = 0
    one_class: bool = False

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        return [TensorType(FLOAT32, (samples(inputs), 1))]


@operator(domain=ML)
class SVMClassifier(SupportVectorMachine):
    """The label that wins most duels, and the score of each duel, or with `prob_a` the probability of each label."""

    vectors_per_class: Ints | None = None
    prob_a: Floats | None = None
    prob_b: Floats | None = None
    classlabels_ints: Ints | None = None
    classlabels_strings: Strings | None = None

    @cached_property
    def labels(self) -> Array:
        return one_of("classlabels", (self.classlabels_ints, INT64), (self.classlabels_strings, STRING))

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        classes = len(self.labels)
        by_duel = any(self.vectors_per_class or ()) and not self.prob_a and classes > 2
        return classifier_types(inputs, self.labels, classes * (classes - 1) // 2 if by_duel else classes)


@operator(domain="com.microsoft")
class CDist(Operator):
    """The distance from each row of A to each row of B."""

    metric: Literal["sqeuclidean", "euclidean"] = "sqeuclidean"

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        a = inputs[0]
        return [TensorType(a.dtype, (samples(inputs), samples(inputs[1:])))] if a and a.dtype is not None else []
