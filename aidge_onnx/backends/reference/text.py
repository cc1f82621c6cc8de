"""Strings are Python objects, so here a loop over elements is all that there is."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aidge_onnx.backends.reference.lookup import positions
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import BOOL, FLOAT32, INT32, INT64, STRING, Array
from aidge_onnx.ops.text import RegexFullMatch, StringConcat, StringNormalizer, StringSplit, TfIdfVectorizer, Tokenizer

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


@register_forward(StringConcat, "reference", [STRING])
def string_concat(op: StringConcat, x: Array, y: Array) -> Array:
    return np.asarray(x + y, STRING)


@register_forward(StringSplit, "reference", [STRING])
def string_split(op: StringSplit, x: Array) -> tuple[Array, Array]:
    most = -1 if op.maxsplit is None else op.maxsplit
    rows = [
        text.split(op.delimiter, most) if op.delimiter and text else text.strip().split(None, most) for text in x.flat
    ]
    return _ragged(rows, "", x.shape), np.array(list(map(len, rows)), INT64).reshape(x.shape)


def _ragged(rows: Sequence[list[str]], padding: str, shape: tuple[int, ...]) -> Array:
    width = max(map(len, rows), default=0)
    return np.array([row + [padding] * (width - len(row)) for row in rows], STRING).reshape(*shape, width)


@register_forward(StringNormalizer, "reference", [STRING])
def string_normalizer(op: StringNormalizer, x: Array) -> Array:
    if x.shape[:-1] not in ((), (1,)) or not x.ndim:
        raise ValueError(f"its input must have the shape [C] or [1, C], not {list(x.shape)}")
    fold = _CASES["NONE" if op.is_case_sensitive else "LOWER"]
    stopwords = {_by_letter(fold, word) for word in op.stopwords or ()}
    kept = [
        _by_letter(_CASES[op.case_change_action], word) for word in x.flat if _by_letter(fold, word) not in stopwords
    ]
    return np.array(kept or [""], STRING).reshape(*x.shape[:-1], -1)


def _by_letter(change: Callable[[str], str], word: str) -> str:
    """One letter for one, as a C locale changes case: Python would spell an upper-case ß as SS."""
    return change(word) if word.isascii() else "".join(new if len(new := change(c)) == 1 else c for c in word)


@register_forward(RegexFullMatch, "reference", [STRING])
def regex_full_match(op: RegexFullMatch, x: Array) -> Array:
    pattern = _compile(op.pattern)
    return np.array([pattern.fullmatch(text) is not None for text in x.flat], BOOL).reshape(x.shape)


def _compile(pattern: str, *, longest: bool = False) -> Any:
    import re2  # Python's own syntax differs, and its matching can take exponential time

    options = re2.Options()
    options.log_errors, options.longest_match = False, longest
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"the pattern {pattern!r:.80} is not valid: {error}") from error


@register_forward(Tokenizer, "reference", [STRING])
def tokenizer(op: Tokenizer, x: Array) -> Array:
    if x.ndim not in (1, 2):
        raise ValueError(f"its input must have the shape [C] or [N, C], not {list(x.shape)}")
    if not x.size:
        return x
    if op.tokenexp:
        token = _compile(op.tokenexp, longest=True)
        rows = [list(_matches(token, text, op.mincharnum)) for text in x.flat]
    elif op.separators == ("",):
        rows = [list(text) for text in x.flat]
    else:
        rows = [[text] for text in x.flat]
        for separator in (_compile(pattern, longest=True) for pattern in op.separators or ()):
            pieces = ([piece for text in row for piece in _between(separator, text)] for row in rows)
            rows = [[piece for piece in row if len(piece) >= op.mincharnum] for row in pieces]
    if op.mark and any(rows):
        rows = [["\x02", *row, "\x03"] for row in rows]
    return _ragged(rows, op.pad_value, x.shape)


def _matches(pattern: Any, text: str, shortest: int) -> Iterator[str]:
    start = 0
    while start < len(text) and (match := pattern.search(text, start)):
        long_enough = len(match.group()) >= shortest
        if long_enough:
            yield match.group()
        start = match.end() if long_enough else match.start() + 1


def _between(pattern: Any, text: str) -> list[str]:
    spans = [match.span() for match in pattern.finditer(text)]
    if any(start == end for start, end in spans):  # onnxruntime would lose a character at each
        raise ValueError(f"the separator {pattern.pattern!r:.80} must match at least one character")
    bounds = [0, *(bound for span in spans for bound in span), len(text)]
    return [text[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True)]


@register_forward(TfIdfVectorizer, "reference", [STRING, INT32, INT64])
def tf_idf_vectorizer(op: TfIdfVectorizer, x: Array) -> Array:
    if x.ndim not in (1, 2) or (op.pool_int64s if x.dtype == STRING else op.pool_strings):
        raise ValueError("its input must have the shape [C] or [N, C], and the type of its pool")
    words = np.array(op.pool_strings or (), STRING) if x.dtype == STRING else np.array(op.pool_int64s or (), INT64)
    pool, tokens = positions(words, words), positions(words, np.atleast_2d(x))  # a number for each word
    counts = np.zeros((len(tokens), len(op.ngram_indexes)), FLOAT32)
    first = 0
    for n, grams in enumerate(np.split(pool, op.ngram_counts)[1:], 1):
        # A 1-gram has nothing to skip, and a longer one must fit into the row.
        widest = min(op.max_skip_count + 1, (x.shape[-1] - 1) // (n - 1)) if n > 1 else min(x.shape[-1], 1)
        if op.min_gram_length <= n <= op.max_gram_length:
            for stride in range(1, widest + 1):
                windows = sliding_window_view(tokens, (n - 1) * stride + 1, 1)[..., ::stride]
                found = positions(_as_one(grams.reshape(-1, n)), _as_one(windows))
                np.add.at(counts, (np.nonzero(found >= 0)[0], first + found[found >= 0]), 1)
        first += len(grams) // n
    if op.mode != "TF":
        counts = (np.minimum(counts, 1) if op.mode == "IDF" else counts) * np.array(op.weights or 1, FLOAT32)
    y = np.zeros((len(tokens), max(op.ngram_indexes) + 1), FLOAT32)
    np.add.at(y.T, np.array(op.ngram_indexes), counts.T)
    return y if x.ndim == 2 else y.ravel()


def _as_one(rows: Array) -> Array:
    """The last axis as one element, which can be sorted and compared."""
    return np.ascontiguousarray(rows).view(f"V{rows.shape[-1] * rows.itemsize}")[..., 0]
