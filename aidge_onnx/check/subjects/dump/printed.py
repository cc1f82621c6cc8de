"""Numbers as `printf` writes them, and how much their printing has lost."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from aidge_onnx.check.verdict.difference import Bound, magnitude
from aidge_onnx.core.dtypes import FLOAT64, INT64, Array

_SEPARATORS = str.maketrans(",;[]{}", "      ")
_SAMPLE, _ENOUGH = 4096, 8
_DEFAULT, _LOSSLESS = 6, 9
"""The significant digits of %g, and those that tell every float32 from the next."""
_OF_A_DOUBLE = 17


@dataclass(frozen=True)
class Digits:
    significant: int
    decimals: int | None = None

    @property
    def are_enough(self) -> bool:
        return self.decimals is None and self.significant >= _LOSSLESS

    def rounding(self, numbers: Array) -> Bound:
        with np.errstate(divide="ignore"):
            last = 10.0 ** (np.floor(np.log10(magnitude(numbers) * (1 + 1e-6), dtype=FLOAT64)) + 1 - self.significant)
        unit = np.maximum(last, 0.0 if self.decimals is None else 10.0**-self.decimals)
        return np.asarray(unit / 2 + magnitude(numbers) * 2.0**-23, np.float32)

    def __str__(self) -> str:
        return f"{self.significant} significant digits" if self.decimals is None else f"{self.decimals} decimals"


def read_numbers(content: bytes) -> tuple[Array, Digits]:
    """Integers, if all are written as such. Raises ValueError for what is no number."""
    text = content.decode("utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    words = re.sub(r"(?m)^#.*|\((?:ind|snan)\)", "", text).translate(_SEPARATORS).split()
    if re.search(r"(?im)^[^#\n]*?0x[0-9a-f.]+p", text):  # %a, which loses nothing
        return np.array([float.fromhex(word) for word in words]), Digits(_OF_A_DOUBLE)
    try:
        return np.array(words, INT64), Digits(_DEFAULT)
    except (ValueError, OverflowError):
        numbers = np.array(words, FLOAT64)
    different = list(dict.fromkeys(words))
    sample = map(Decimal, different[:: len(different) // _SAMPLE + 1])
    return numbers, _digits([number for number in sample if number.is_finite()])


def _digits(numbers: list[Decimal]) -> Digits:
    """%g drops zeros at the end, so a few short numbers, such as 0 and 0.5, do not show that digits were lost."""
    lengths = [len(number.as_tuple().digits) for number in numbers]
    decimals = [-int(number.as_tuple().exponent) for number in numbers]
    longest, finest = max(lengths, default=0), max(decimals, default=0)
    if len(set(decimals)) == 1 and finest > 1:
        return Digits(longest, finest) if len(numbers) >= _ENOUGH else Digits(max(longest, _DEFAULT), finest)
    if len(numbers) < _ENOUGH or max(lengths.count(longest), decimals.count(finest)) < _ENOUGH:
        return Digits(longest if len(set(lengths)) == 1 and longest > 2 else max(longest, _DEFAULT))
    return Digits(longest, finest if decimals.count(finest) > lengths.count(longest) else None)
