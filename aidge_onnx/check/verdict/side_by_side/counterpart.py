"""A tensor as the other side holds it."""

from __future__ import annotations

from dataclasses import dataclass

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
    is_saved: bool = False
    """It is from a dump. It stands for ours even if its shape is wrong, where a file may just have reused the name."""
    blur: Bound = 0.0
    """How far it may be from what the other side went on with, as by printing few digits."""
    zero_point: Bound | None = None
    """Where both sides have codes."""
