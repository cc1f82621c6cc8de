"""The `ai.onnx.ml` operators but trees: features, labels, linear models and SVMs. A row of the input is one sample."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from aidge_onnx.core.accuracy import EXACT, THRESHOLD, Accuracy
from aidge_onnx.core.dtypes import FLOAT32, INT64, STRING, Array, DType
from aidge_onnx.core.fields import Floats, Ints, Strings
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import Dim, MapType, Shape, TensorType, Type
from aidge_onnx.ops.elementwise import KeepsType

ML = "ai.onnx.ml"
PostTransform = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def one_of(what: str, *forms: tuple[Any, DType | None]) -> Array:
    """The one attribute that is given, of several that differ only in dtype."""
    given = [np.asarray(content, dtype).ravel() for content, dtype in forms if content is not None]
    filled = [array for array in given if array.size] or given[:1]
    if len(filled) != 1:
        raise ValueError(f"exactly one form of {what} must be given")
    return filled[0]


def _shape(inputs: Sequence[Value | None]) -> Shape | None:
    return inputs[0].shape if inputs[0] else None


@operator(domain=ML)
class ArrayFeatureExtractor(Operator):
    """The elements at some indices of the last axis. A vector gives one row."""

    exact = True

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        x, indices = inputs
        if not (x and indices and x.dtype is not None):
            return []
        count = indices.tensor.size if indices.is_static else None
        return [TensorType(x.dtype, (*(x.shape[:-1] or (1,)), count) if x.shape else None)]


@operator(domain=ML)
class Binarizer(Operator):
    """1 where x > threshold, else 0."""

    accuracy = THRESHOLD
    threshold: float = 0.0


@operator(domain=ML)
class Scaler(Operator):
    """(x - offset) * scale, each one number or one for each feature."""

    offset: Floats | None = None
    scale: Floats | None = None

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        return [TensorType(FLOAT32, _shape(inputs))]


@operator(domain=ML)
class Normalizer(Operator):
    """Each row divided by its maximum or its norm, unless that is 0."""

    norm: Literal["MAX", "L1", "L2"] = "MAX"

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        return [TensorType(FLOAT32, _shape(inputs))]


@operator(domain=ML)
class Imputer(KeepsType):
    """x, with one value replaced by another, or by one for each feature."""

    accuracy = EXACT
    imputed_value_floats: Floats | None = None
    imputed_value_int64s: Ints | None = None
    replaced_value_float: float = 0.0
    replaced_value_int64: int = 0


@operator(domain=ML)
class FeatureVectorizer(Operator):
    """The rows of its inputs side by side, each cut or padded with zeros to its width in `inputdimensions`."""

    accuracy = EXACT
    inputdimensions: Ints

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        shape = _shape(inputs)
        return [
            TensorType(FLOAT32, ((shape[0] if len(shape) > 1 else 1) if shape else None, sum(self.inputdimensions)))
        ]


@operator(domain=ML)
class OneHotEncoder(Operator):
    """A new last axis that is 1 at each element's category. An unknown one gives zeros, or without `zeros` an error."""

    accuracy = EXACT
    cats_int64s: Ints | None = None
    cats_strings: Strings | None = None
    zeros: bool = True

    @cached_property
    def categories(self) -> Array:
        return one_of("cats", (self.cats_int64s, INT64), (self.cats_strings, STRING))

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        shape = _shape(inputs)
        return [TensorType(FLOAT32, None if shape is None else (*shape, len(self.categories)))]


@operator(domain=ML)
class CategoryMapper(Operator):
    """Strings as integers, or integers as strings."""

    accuracy = EXACT
    cats_int64s: Ints
    cats_strings: Strings
    default_int64: int = -1
    default_string: str = "_Unused"

    def validate(self) -> None:
        if len(self.cats_int64s) != len(self.cats_strings):
            raise ValueError("cats_int64s and cats_strings must have one length")


@operator(domain=ML)
class LabelEncoder(Operator):
    """The value of each element's key, or a default."""

    accuracy = EXACT
    keys_floats: Floats | None = None
    keys_int64s: Ints | None = None
    keys_strings: Strings | None = None
    keys_tensor: Array | None = None
    values_floats: Floats | None = None
    values_int64s: Ints | None = None
    values_strings: Strings | None = None
    values_tensor: Array | None = None
    default_float: float = -0.0
    default_int64: int = -1
    default_string: str = "_Unused"
    default_tensor: Array | None = None
    classes_strings: Strings | None = None
    """Version 1's only table, which maps these strings to their positions, or back."""

    def table(self, dtype: DType) -> tuple[Array, Array]:
        """The keys for an input of this dtype, and their values followed by the default."""
        if self.classes_strings is not None:
            pair = np.array(self.classes_strings, STRING), np.arange(len(self.classes_strings))
            keys, values = pair if dtype == STRING else pair[::-1]
        else:
            keys, values = self._column("keys"), self._column("values")
        if keys.dtype != dtype or len(keys) != len(values):
            raise ValueError("its keys must have the type of its input, and a value each")
        plain = {"O": self.default_string, "f": self.default_float}.get(values.dtype.kind, self.default_int64)
        default = plain if self.default_tensor is None else self.default_tensor.item()
        return keys, np.append(values, np.array([default], values.dtype))

    def _column(self, name: str) -> Array:
        forms = {"floats": FLOAT32, "int64s": INT64, "strings": STRING, "tensor": None}
        return one_of(name, *((getattr(self, f"{name}_{form}"), dtype) for form, dtype in forms.items()))

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        x = inputs[0]
        return [TensorType(self.table(x.dtype)[1].dtype, x.shape)] if x and x.dtype is not None else []


@operator(domain=ML)
class ZipMap(Operator):
    """Each row as a map from the labels to its elements."""

    accuracy = EXACT
    classlabels_int64s: Ints | None = None
    classlabels_strings: Strings | None = None

    @cached_property
    def labels(self) -> Array:
        return one_of("classlabels", (self.classlabels_int64s, INT64), (self.classlabels_strings, STRING))


@operator(domain=ML)
class DictVectorizer(Operator):
    """A map as one row, with a column for each word of the vocabulary."""

    accuracy = EXACT
    int64_vocabulary: Ints | None = None
    string_vocabulary: Strings | None = None

    @cached_property
    def vocabulary(self) -> Array:
        return one_of("vocabulary", (self.int64_vocabulary, INT64), (self.string_vocabulary, STRING))

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        match inputs[0] and inputs[0].type:
            case MapType(key, TensorType(dtype)) if key == self.vocabulary.dtype:
                return [TensorType(dtype, (1, len(self.vocabulary)))]
        raise ValueError("its input must be a map with the keys of its vocabulary")


@operator(domain=ML)
class CastMap(Operator):
    """The values of a map as one row: in the order of their keys, or if SPARSE, at their keys."""

    accuracy = EXACT
    cast_to: Literal["TO_FLOAT", "TO_STRING", "TO_INT64"] = "TO_FLOAT"
    map_form: Literal["DENSE", "SPARSE"] = "DENSE"
    max_map: int = 1

    @property
    def dtype(self) -> DType:
        return {"TO_FLOAT": FLOAT32, "TO_STRING": STRING, "TO_INT64": INT64}[self.cast_to]

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        return [TensorType(self.dtype, (1, self.max_map if self.map_form == "SPARSE" else None))]


def samples(inputs: Sequence[Value | None]) -> Dim:
    """How many rows the first input has. A vector is one."""
    shape = _shape(inputs)
    if shape is not None and len(shape) not in (1, 2):
        raise ValueError("its input must have the shape [F] or [N, F]")
    return None if shape is None else shape[0] if len(shape) == 2 else 1


def classifier_types(inputs: Sequence[Value | None], labels: Array, scores: int) -> list[Type]:
    return [TensorType(labels.dtype, (samples(inputs),)), TensorType(FLOAT32, (samples(inputs), scores))]


@operator(domain=ML)
class LinearRegressor(Operator):
    """x times the coefficients of each target, plus its intercept."""

    accuracy = Accuracy("fitted")
    coefficients: Floats
    intercepts: Floats | None = None
    targets: int = 1
    post_transform: PostTransform = "NONE"

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        return [TensorType(FLOAT32, (samples(inputs), self.targets))]


@operator(domain=ML)
class LinearClassifier(Operator):
    """The label with the highest linear score, and the scores. Two labels may share one score, that of the second."""

    accuracy = Accuracy("fitted", floor=8)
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


@operator(onnx="")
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

    accuracy = Accuracy("fitted")
    n_supports: int = 0
    one_class: bool = False

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        return [TensorType(FLOAT32, (samples(inputs), 1))]


@operator(domain=ML)
class SVMClassifier(SupportVectorMachine):
    """The label that wins most duels, and the score of each duel, or with `prob_a` the probability of each label."""

    accuracy = Accuracy("fitted", floor=8)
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
