"""Linear models and support vector machines compute in float64, and give float32 whatever they take."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.reference.cast import cast
from aidge_onnx.backends.reference.elementwise import erf, sigmoid
from aidge_onnx.backends.reference.lookup import positions
from aidge_onnx.backends.reference.normalization import softmax
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, FLOATS, INT32, INT64, STRING, Array, DType
from aidge_onnx.ops.ml import PostTransform, SupportVectorMachine

FEATURES = frozenset({FLOAT32, FLOAT64, INT32, INT64})


@register_forward(ops.ArrayFeatureExtractor, "reference")
def array_feature_extractor(op: ops.ArrayFeatureExtractor, x: Array, indices: Array) -> Array:
    if ((indices < 0) | (indices >= x.shape[-1])).any():
        raise ValueError(f"an index is not from 0 to {x.shape[-1] - 1}")
    return np.atleast_2d(x.take(indices.ravel(), -1))


@register_forward(ops.Binarizer, "reference", FEATURES)
def binarizer(op: ops.Binarizer, x: Array) -> Array:
    return np.asarray(x > op.threshold, x.dtype)


@register_forward(ops.Scaler, "reference", FEATURES)
def scaler(op: ops.Scaler, x: Array) -> Array:
    offset, scale = (_per_feature(x, numbers).astype(FLOAT32) for numbers in (op.offset or [0], op.scale or [1]))
    return np.asarray((x - offset) * scale, FLOAT32)


def _per_feature(x: Array, numbers: Sequence[float]) -> Array:
    if len(numbers) != 1 and (len(numbers),) != x.shape[-1:]:
        raise ValueError(f"{len(numbers)} numbers do not fit the features of the shape {list(x.shape)}")
    return np.array(numbers).squeeze()


@register_forward(ops.Normalizer, "reference", FEATURES)
def normalizer(op: ops.Normalizer, x: Array) -> Array:
    if x.ndim not in (1, 2):
        raise ValueError(f"its input must have the shape [C] or [N, C], not {list(x.shape)}")
    x = x.astype(FLOAT64)
    norms = x.max(-1, keepdims=True) if op.norm == "MAX" else np.linalg.norm(x, int(op.norm[1]), -1, keepdims=True)
    return np.asarray(x / np.where(norms == 0, 1, norms), FLOAT32)


@register_forward(ops.Imputer, "reference", FEATURES)
def imputer(op: ops.Imputer, x: Array) -> Array:
    floats = x.dtype.kind == "f"
    old = op.replaced_value_float if floats else op.replaced_value_int64
    new = _per_feature(x, (op.imputed_value_floats if floats else op.imputed_value_int64s) or ())
    return np.where(np.isnan(x) if math.isnan(old) else x == old, new.astype(x.dtype), x)


@register_forward(ops.FeatureVectorizer, "reference", FEATURES)
def feature_vectorizer(op: ops.FeatureVectorizer, *inputs: Array) -> Array:
    if len(inputs) != len(op.inputdimensions):
        raise ValueError(f"it has {len(inputs)} inputs and {len(op.inputdimensions)} inputdimensions")
    parts = []
    for x, width in zip(map(np.atleast_2d, inputs), op.inputdimensions, strict=True):
        part = x.reshape(len(x), math.prod(x.shape[1:]))[:, :width].astype(FLOAT32)
        parts.append(np.pad(part, [(0, 0), (0, width - part.shape[1])]))
    return np.hstack(parts)


@register_forward(ops.OneHotEncoder, "reference", FEATURES | {STRING})
def one_hot_encoder(op: ops.OneHotEncoder, x: Array) -> Array:
    if (x.dtype == STRING) != (op.categories.dtype == STRING):
        raise ValueError("its input and its categories must both be strings, or both be numbers")
    found = positions(op.categories, x.astype(op.categories.dtype))
    if not op.zeros and (found < 0).any():
        raise ValueError(f"{x[found < 0].tolist()[0]!r:.40} is not one of its categories")
    return np.asarray(found[..., None] == np.arange(len(op.categories)), FLOAT32)


@register_forward(ops.CategoryMapper, "reference", [STRING, INT64])
def category_mapper(op: ops.CategoryMapper, x: Array) -> Array:
    strings = np.array([*op.cats_strings, op.default_string], STRING)
    numbers = np.array([*op.cats_int64s, op.default_int64], INT64)
    keys, values = (strings, numbers) if x.dtype == STRING else (numbers, strings)
    return np.asarray(values[positions(keys[:-1], x)], values.dtype)


@register_forward(ops.LabelEncoder, "reference")
def label_encoder(op: ops.LabelEncoder, x: Array) -> Array:
    keys, values = op.table(x.dtype)
    return np.asarray(values[positions(keys, x)], values.dtype)


@register_forward(ops.ZipMap, "reference", [FLOAT32])
def zip_map(op: ops.ZipMap, x: Array) -> list[dict[Any, float]]:
    if x.ndim not in (1, 2) or x.shape[-1] != len(op.labels):
        raise ValueError(f"its {len(op.labels)} labels do not fit the shape {list(x.shape)}")
    labels = op.labels.tolist()
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()]


@register_forward(ops.DictVectorizer, "reference")
def dict_vectorizer(op: ops.DictVectorizer, x: dict[Any, Any], *, out: Array) -> Array:
    absent = "" if out.dtype == STRING else 0
    out[0] = [x.get(word, absent) for word in op.vocabulary.tolist()]
    return out


@register_forward(ops.CastMap, "reference")
def cast_map(op: ops.CastMap, x: dict[int, Any]) -> Array:
    keys = sorted(x)
    source = STRING if any(isinstance(value, str) for value in x.values()) else FLOAT32
    values = cast(ops.Cast(op.dtype), np.array([[x[key] for key in keys]], source))
    if op.map_form == "DENSE":
        return values
    if not all(0 <= key < op.max_map for key in keys):
        raise ValueError(f"a key is not from 0 to {op.max_map - 1}")
    y = np.full((1, op.max_map), "0.f" if op.dtype == STRING else 0, op.dtype)  # onnxruntime's padding
    y[:, keys] = values
    return y


def transformed(transform: PostTransform, scores: Array, dtype: DType = FLOAT32) -> Array:
    match transform:
        case "LOGISTIC":
            scores = sigmoid(ops.Sigmoid(), scores)
        case "SOFTMAX":
            scores = softmax(ops.Softmax(), scores)
        case "SOFTMAX_ZERO":  # a score of 0 stays 0
            scores = softmax(ops.Softmax(), np.where(np.abs(scores) > 1e-7, scores, -np.inf))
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


@register_forward(ops.LinearRegressor, "reference", FEATURES)
def linear_regressor(op: ops.LinearRegressor, x: Array) -> Array:
    return transformed(op.post_transform, _linear(x, op.coefficients, op.intercepts, op.targets))


@register_forward(ops.LinearClassifier, "reference", FEATURES)
def linear_classifier(op: ops.LinearClassifier, x: Array) -> tuple[Array, Array]:
    shared = len(op.labels) == 2 and len(op.coefficients) == x.shape[-1]
    scores = _linear(x, op.coefficients, op.intercepts, 1 if shared else len(op.labels))
    margins = both_classes(scores) if shared else scores
    # ONNX is silent on a shared score. Untransformed, onnxruntime gives the first class 1 less it.
    scores = np.hstack([1 - scores, scores]) if shared and op.post_transform == "NONE" else margins
    return op.labels[margins.argmax(1)], transformed(op.post_transform, scores)


@register_forward(ops.CDist, "reference", FLOATS)
def cdist(op: ops.CDist, a: Array, b: Array) -> Array:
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


@register_forward(ops.SVMRegressor, "reference", FEATURES)
def svm_regressor(op: ops.SVMRegressor, x: Array) -> Array:
    scores = _linear(_kernels(op, x, op.n_supports) if op.n_supports else x, op.coefficients, op.rho[:1], 1)
    return transformed(op.post_transform, np.where(scores > 0, 1.0, -1.0) if op.one_class else scores)


@register_forward(ops.SVMClassifier, "reference", FEATURES)
def svm_classifier(op: ops.SVMClassifier, x: Array) -> tuple[Array, Array]:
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
        chances[:, first, second] = sigmoid(ops.Sigmoid(), -(scores * op.prob_a + op.prob_b)).clip(1e-7, 1 - 1e-7)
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
