"""Linear models and support vector machines. They compute in float64, and give float32 whatever they take."""

from collections.abc import Sequence

import numpy as np

from aidge_onnx.backends.reference.elementwise import sigmoid
from aidge_onnx.backends.reference.erf import erf
from aidge_onnx.backends.reference.ml import FEATURES
from aidge_onnx.backends.reference.normalization import softmax
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, FLOATS, Array, DType
from aidge_onnx.ops.elementwise import Sigmoid
from aidge_onnx.ops.estimators import (
    CDist,
    LinearClassifier,
    LinearRegressor,
    PostTransform,
    SupportVectorMachine,
    SVMClassifier,
    SVMRegressor,
)
from aidge_onnx.ops.normalization import Softmax


def transformed(transform: PostTransform, scores: Array, dtype: DType = FLOAT32) -> Array:
    match transform:
        case "LOGISTIC":
            scores = sigmoid(Sigmoid(), scores)
        case "SOFTMAX":
            scores = softmax(Softmax(), scores)
        case "SOFTMAX_ZERO":  # a score of 0 stays 0
            scores = softmax(Softmax(), np.where(np.abs(scores) > 1e-7, scores, -np.inf))
        case "PROBIT":
            scores = 2**0.5 * _inverse_erf(2 * scores.astype(FLOAT64) - 1)
    return scores.astype(dtype, copy=False)


def _inverse_erf(y: Array) -> Array:
    """Winitzki's approximation, refined by Newton's method."""
    log = np.log1p(-y * y)
    middle = 2 / (np.pi * 0.147) + log / 2
    x = np.sign(y) * np.sqrt(np.sqrt(middle**2 - log / 0.147) - middle)
    for _ in range(3):
        x = np.where(np.isfinite(x), x - (erf(x) - y) * np.exp(x * x) * np.pi**0.5 / 2, x)
    return np.asarray(x)


def both_classes(score: Array) -> Array:
    """One column, the score of the second class, as those of two."""
    return np.hstack([-score, score])


def _rows(x: Array, numbers: Sequence[float] | None, count: int) -> Array:
    """`numbers` as `count` rows with the features of `x`."""
    if len(numbers or ()) != count * x.shape[-1]:
        raise ValueError(f"its {len(numbers or ())} weights are not {count} rows of {x.shape[-1]} features")
    return np.array(numbers, FLOAT64).reshape(count, x.shape[-1])


def _linear(x: Array, coefficients: Sequence[float], intercepts: Sequence[float] | None, count: int) -> Array:
    return np.asarray(np.atleast_2d(x) @ _rows(x, coefficients, count).T + (intercepts or 0))


@register_forward(LinearRegressor, "reference", FEATURES)
def linear_regressor(op: LinearRegressor, x: Array) -> Array:
    return transformed(op.post_transform, _linear(x, op.coefficients, op.intercepts, op.targets))


@register_forward(LinearClassifier, "reference", FEATURES)
def linear_classifier(op: LinearClassifier, x: Array) -> tuple[Array, Array]:
    shared = len(op.labels) == 2 and len(op.coefficients) == x.shape[-1]
    scores = _linear(x, op.coefficients, op.intercepts, 1 if shared else len(op.labels))
    margins = both_classes(scores) if shared else scores
    # ONNX is silent on a shared score. Untransformed, onnxruntime gives the first class 1 less it.
    scores = np.hstack([1 - scores, scores]) if shared and op.post_transform == "NONE" else margins
    return op.labels[margins.argmax(1)], transformed(op.post_transform, scores)


@register_forward(CDist, "reference", FLOATS)
def cdist(op: CDist, a: Array, b: Array) -> Array:
    squares = _squared_distances(a.astype(FLOAT64), b.astype(FLOAT64))
    return np.asarray(np.sqrt(squares) if op.metric == "euclidean" else squares, a.dtype)


def _squared_distances(a: Array, b: Array) -> Array:
    return np.asarray(np.maximum(np.vecdot(a, a)[:, None] - 2 * a @ b.T + np.vecdot(b, b), 0))


def _kernels(op: SupportVectorMachine, x: Array, count: int) -> Array:
    """[sample, support vector]."""
    vectors, x = _rows(x, op.support_vectors, count), np.atleast_2d(x).astype(FLOAT64)
    gamma, coef0, degree = op.kernel_params or (0, 0, 0)
    match op.kernel_type:
        case "RBF":
            return np.asarray(np.exp(-gamma * _squared_distances(x, vectors)))
        case "POLY":
            return np.asarray((gamma * x @ vectors.T + coef0) ** degree)
        case "SIGMOID":
            return np.asarray(np.tanh(gamma * x @ vectors.T + coef0))
    return np.asarray(x @ vectors.T)


@register_forward(SVMRegressor, "reference", FEATURES)
def svm_regressor(op: SVMRegressor, x: Array) -> Array:
    scores = _linear(_kernels(op, x, op.n_supports) if op.n_supports else x, op.coefficients, op.rho[:1], 1)
    return transformed(op.post_transform, np.where(scores > 0, 1.0, -1.0) if op.one_class else scores)


@register_forward(SVMClassifier, "reference", FEATURES)
def svm_classifier(op: SVMClassifier, x: Array) -> tuple[Array, Array]:
    classes = np.arange(len(op.labels))
    if not op.vectors_per_class or not any(op.vectors_per_class):
        scores = _linear(x, op.coefficients, op.rho[:1], len(classes))
        return op.labels[scores.argmax(1)], transformed(op.post_transform, scores)
    owners = np.repeat(classes, op.vectors_per_class)
    kernels = _kernels(op, x, len(owners))
    coefficients = _rows(kernels, op.coefficients, len(classes) - 1)
    # Each pair of classes has a duel, in which the vectors of either use their coefficients against the other.
    first, second = np.triu_indices(len(classes), 1)
    weights = (owners == first[:, None]) * coefficients[second - 1] + (owners == second[:, None]) * coefficients[first]
    scores = kernels @ weights.T + op.rho[: len(first)]
    votes = (np.where(scores > 0, first, second)[..., None] == classes).sum(1)
    if op.prob_a:
        chances = np.zeros((len(scores), len(classes), len(classes)))
        chances[:, first, second] = sigmoid(Sigmoid(), -(scores * op.prob_a + op.prob_b)).clip(1e-7, 1 - 1e-7)
        chances[:, second, first] = 1 - chances[:, first, second]
        scores = _coupled(chances)
    elif len(classes) == 2:
        scores = both_classes(scores)
    return op.labels[votes.argmax(1)], transformed(op.post_transform, scores)


def _coupled(chances: Array) -> Array:
    """The probabilities of classes that best explain those of their duels, by Wu, Lin and Weng's second method.

    It stops as early as libsvm does, since that decides the third digit.
    """
    count = chances.shape[1]
    q = np.eye(count) * (chances**2).sum(1, keepdims=True) - chances * chances.mT
    p = np.full(chances.shape[:2], 1 / count)

    def residuals() -> Array:
        product = np.matvec(q, p)
        return np.asarray(np.vecdot(p, product)[:, None] - product)

    for _ in range(100):
        if not (unsettled := np.abs(residuals()).max(1) >= 0.005 / count).any():
            break
        for i in range(count):
            p[:, i] += unsettled * residuals()[:, i] / q[:, i, i]
            p /= p.sum(1, keepdims=True)
    return p
