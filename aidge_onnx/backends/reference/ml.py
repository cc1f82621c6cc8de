import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from aidge_onnx.backends.reference.cast import cast
from aidge_onnx.backends.reference.lookup import positions
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, STRING, Array
from aidge_onnx.ops.cast import Cast
from aidge_onnx.ops.ml import (
    ArrayFeatureExtractor,
    Binarizer,
    CastMap,
    CategoryMapper,
    DictVectorizer,
    FeatureVectorizer,
    Imputer,
    LabelEncoder,
    Normalizer,
    OneHotEncoder,
    Scaler,
    ZipMap,
)

FEATURES = frozenset({FLOAT32, FLOAT64, INT32, INT64})


@register_forward(ArrayFeatureExtractor, "reference")
def array_feature_extractor(op: ArrayFeatureExtractor, x: Array, indices: Array) -> Array:
    if ((indices < 0) | (indices >= x.shape[-1])).any():
        raise ValueError(f"an index is not from 0 to {x.shape[-1] - 1}")
    return np.atleast_2d(x.take(indices.ravel(), -1))


@register_forward(Binarizer, "reference", FEATURES)
def binarizer(op: Binarizer, x: Array) -> Array:
    return np.asarray(x > op.threshold, x.dtype)


@register_forward(Scaler, "reference", FEATURES)
def scaler(op: Scaler, x: Array) -> Array:
    offset, scale = (_per_feature(x, numbers).astype(FLOAT32) for numbers in (op.offset or [0], op.scale or [1]))
    return np.asarray((x - offset) * scale, FLOAT32)


def _per_feature(x: Array, numbers: Sequence[float]) -> Array:
    if len(numbers) != 1 and (len(numbers),) != x.shape[-1:]:
        raise ValueError(f"{len(numbers)} numbers do not fit the features of the shape {list(x.shape)}")
    return np.array(numbers).squeeze()


@register_forward(Normalizer, "reference", FEATURES)
def normalizer(op: Normalizer, x: Array) -> Array:
    if x.ndim not in (1, 2):
        raise ValueError(f"its input must have the shape [C] or [N, C], not {list(x.shape)}")
    x = x.astype(FLOAT64)
    norms = x.max(-1, keepdims=True) if op.norm == "MAX" else np.linalg.norm(x, int(op.norm[1]), -1, keepdims=True)
    return np.asarray(x / np.where(norms == 0, 1, norms), FLOAT32)


@register_forward(Imputer, "reference", FEATURES)
def imputer(op: Imputer, x: Array) -> Array:
    floats = x.dtype.kind == "f"
    old = op.replaced_value_float if floats else op.replaced_value_int64
    new = _per_feature(x, (op.imputed_value_floats if floats else op.imputed_value_int64s) or ())
    return np.where(np.isnan(x) if math.isnan(old) else x == old, new.astype(x.dtype), x)


@register_forward(FeatureVectorizer, "reference", FEATURES)
def feature_vectorizer(op: FeatureVectorizer, *inputs: Array) -> Array:
    if len(inputs) != len(op.inputdimensions):
        raise ValueError(f"it has {len(inputs)} inputs and {len(op.inputdimensions)} inputdimensions")
    parts = []
    for x, width in zip(map(np.atleast_2d, inputs), op.inputdimensions, strict=True):
        part = x.reshape(len(x), math.prod(x.shape[1:]))[:, :width].astype(FLOAT32)
        parts.append(np.pad(part, [(0, 0), (0, width - part.shape[1])]))
    return np.hstack(parts)


@register_forward(OneHotEncoder, "reference", FEATURES | {STRING})
def one_hot_encoder(op: OneHotEncoder, x: Array) -> Array:
    if (x.dtype == STRING) != (op.categories.dtype == STRING):
        raise ValueError("its input and its categories must both be strings, or both be numbers")
    found = positions(op.categories, x.astype(op.categories.dtype))
    if not op.zeros and (found < 0).any():
        raise ValueError(f"{x[found < 0].tolist()[0]!r:.40} is not one of its categories")
    return np.asarray(found[..., None] == np.arange(len(op.categories)), FLOAT32)


@register_forward(CategoryMapper, "reference", [STRING, INT64])
def category_mapper(op: CategoryMapper, x: Array) -> Array:
    strings = np.array([*op.cats_strings, op.default_string], STRING)
    numbers = np.array([*op.cats_int64s, op.default_int64], INT64)
    keys, values = (strings, numbers) if x.dtype == STRING else (numbers, strings)
    return np.asarray(values[positions(keys[:-1], x)], values.dtype)


@register_forward(LabelEncoder, "reference")
def label_encoder(op: LabelEncoder, x: Array) -> Array:
    keys, values = op.table(x.dtype)
    return np.asarray(values[positions(keys, x)], values.dtype)


@register_forward(ZipMap, "reference", [FLOAT32])
def zip_map(op: ZipMap, x: Array) -> list[dict[Any, float]]:
    if x.ndim not in (1, 2) or x.shape[-1] != len(op.labels):
        raise ValueError(f"its {len(op.labels)} labels do not fit the shape {list(x.shape)}")
    labels = op.labels.tolist()
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()]


@register_forward(DictVectorizer, "reference")
def dict_vectorizer(op: DictVectorizer, x: dict[Any, Any], *, out: Array) -> Array:
    absent = "" if out.dtype == STRING else 0
    out[0] = [x.get(word, absent) for word in op.vocabulary.tolist()]
    return out


@register_forward(CastMap, "reference")
def cast_map(op: CastMap, x: dict[int, Any]) -> Array:
    keys = sorted(x)
    source = STRING if any(isinstance(value, str) for value in x.values()) else FLOAT32
    values = cast(Cast(op.dtype), np.array([[x[key] for key in keys]], source))
    if op.map_form == "DENSE":
        return values
    if not all(0 <= key < op.max_map for key in keys):
        raise ValueError(f"a key is not from 0 to {op.max_map - 1}")
    y = np.full((1, op.max_map), "0.f" if op.dtype == STRING else 0, op.dtype)  # onnxruntime's padding
    y[:, keys] = values
    return y
