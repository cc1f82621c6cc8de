"""Whatever gives tensors under the names of our model, each at its own precision."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from aidge_onnx.check.verdict.difference import Bound
from aidge_onnx.core.types import Data


@dataclass(frozen=True)
class Precision:
    """What is lost by holding a tensor in a narrow type."""

    name: str = ""
    """Of that type. It is empty where nothing is lost."""
    rounding: Bound = 0.0
    low: Bound = -np.inf
    high: Bound = np.inf
    """Where codes saturate."""
    quantized: bool = False

    def then(self, later: Precision) -> Precision:
        """Both, one after the other."""
        if not (self.name and later.name):
            return later if later.name else self
        limits = np.maximum(self.low, later.low), np.minimum(self.high, later.high)
        name = self.name if self.quantized else later.name
        return Precision(name, self.rounding + later.rounding, *limits, self.quantized or later.quantized)


@dataclass(frozen=True)
class Counterpart:
    """One form in which the other side holds a tensor of ours."""

    data: Data
    """Real numbers, if ours are."""
    precision: Precision = Precision()
    leads_to: frozenset[str] = frozenset()
    """The next tensors of ours that the other side computes from this form."""


class Tensors(Protocol):
    """All names are ours."""

    def __contains__(self, name: str) -> bool: ...

    def counterparts(self, name: str) -> list[Counterpart]:
        """Of an input, a weight or a result. There are several if it is used both quantized and not, say."""

    def noise(self, name: str, known: Container[str]) -> Bound:
        """How far it may be off by rounding to narrow types on the way from the `known` tensors."""

    def release(self, name: str) -> None:
        """It will not be asked for again."""

    def output(self, name: str) -> Data: ...
