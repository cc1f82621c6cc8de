"""Bounds on what a model may ask for. Each is raised by setting its environment variable."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

from aidge_onnx.core.errors import InputError, LimitError


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable)
        if text is None:
            return self.default
        if not text.isdecimal():
            raise InputError(f"{self.variable} must be a whole number of {self.unit}, not {text!r}.")
        return int(text)

    def check(self, amount: int, what: str) -> None:
        if amount > self.value:
            raise LimitError(
                f"{what} needs {amount:,} {self.unit}, and the limit is {self.value:,}. "
                f"If that is intended, raise it with the environment variable {self.variable}."
            )


TENSOR_BYTES = Limit("AIDGE_ONNX_MAX_TENSOR_BYTES", 8 << 30, "bytes")
NESTING = Limit("AIDGE_ONNX_MAX_NESTING", 30, "levels")
EXPANDED_NODES = Limit("AIDGE_ONNX_MAX_EXPANDED_NODES", 1_000_000, "nodes")
FOLDED_BYTES = Limit("AIDGE_ONNX_MAX_FOLDED_BYTES", 2 << 30, "bytes")
ITERATIONS = Limit("AIDGE_ONNX_MAX_ITERATIONS", 10_000_000, "iterations")


def check_size(shape: Sequence[int], itemsize: int) -> None:
    """Call before allocating a tensor whose size comes from data."""
    dims = [int(size) for size in shape]
    TENSOR_BYTES.check(math.prod(dims) * itemsize, f"A tensor of shape {dims}")
