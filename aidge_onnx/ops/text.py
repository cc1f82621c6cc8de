"""Operators on strings."""

from collections.abc import Sequence
from typing import Literal

from aidge_onnx.core.dtypes import STRING
from aidge_onnx.core.fields import Floats, Ints, Strings
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type


@operator()
class StringConcat(Operator):
    """x followed by y, element by element."""


@operator()
class StringSplit(Operator):
    """The pieces of each string along a new last axis, padded with "", and how many each has."""

    delimiter: str | None = None
    """Runs of white space if empty."""
    maxsplit: int | None = None


@operator()
class StringNormalizer(Operator):
    """A row of words without the stop words, in one case."""

    case_change_action: Literal["NONE", "LOWER", "UPPER"] = "NONE"
    is_case_sensitive: bool = False
    stopwords: Strings | None = None
    locale: str | None = None

    def validate(self) -> None:
        if (self.locale or "").lower().startswith(("tr", "az", "lt")):
            raise ValueError(f"the locale {self.locale!r} has rules of case of its own, which are not supported")


@operator()
class RegexFullMatch(Operator):
    """Whether the whole of each string matches an RE2 pattern."""

    pattern: str


@operator()
class TfIdfVectorizer(Operator):
    """How often each n-gram of a pool occurs in each row."""

    mode: Literal["TF", "IDF", "TFIDF"]
    min_gram_length: int
    max_gram_length: int
    max_skip_count: int
    ngram_counts: Ints
    """Where the 1-grams, the 2-grams and so on start in the pool."""
    ngram_indexes: Ints
    pool_int64s: Ints | None = None
    pool_strings: Strings | None = None
    weights: Floats | None = None

    def validate(self) -> None:
        if self.pool_int64s and self.pool_strings:
            raise ValueError("only one pool may be given")
        if not 1 <= self.min_gram_length <= self.max_gram_length or self.max_skip_count < 0:
            raise ValueError("the lengths must be positive and in order, and the skip count not negative")
        if min(self.ngram_indexes, default=-1) < 0 or (self.weights and len(self.weights) != len(self.ngram_indexes)):
            raise ValueError("every n-gram needs an index that is not negative, and a weight if any has one")


@operator(domain="com.microsoft")
class Tokenizer(Operator):
    """The tokens of each string along a new last axis: the matches of `tokenexp`, or what `separators` leave."""

    mark: bool
    """Put the characters 2 and 3 around the tokens."""
    mincharnum: int
    pad_value: str
    separators: Strings | None = None
    tokenexp: str | None = None

    def validate(self) -> None:
        if bool(self.separators) == bool(self.tokenexp) or self.mincharnum < 1:
            raise ValueError("it needs either separators or tokenexp, and a positive mincharnum")

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        x = inputs[0]
        if x and 0 in (x.shape or ()):  # without strings there is no new axis
            return [x.type]
        return [TensorType(STRING, (*x.shape, None) if x and x.shape is not None else None)]
