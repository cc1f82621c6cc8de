"""Bounds on what a model may ask for. Each is raised by setting its environment variable."""

import math
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from aidge_onnx.errors import InputError, LimitError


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
MOST_AXES = 64
_FRAMES_PER_LEVEL = 20


def check_size(shape: Sequence[int], itemsize: int) -> None:
    """Call before allocating a tensor whose size comes from data."""
    dims = [int(size) for size in shape]
    size = math.prod(filter(None, dims)) * itemsize
    if 0 not in dims or size > sys.maxsize:  # NumPy cannot even make an empty array of such a shape
        TENSOR_BYTES.check(size, f"A tensor of shape {dims}")
    if len(dims) > MOST_AXES:
        raise LimitError(f"A tensor has {len(dims)} axes, and NumPy holds at most {MOST_AXES}.")


def check_nesting(depth: int, what: str) -> None:
    """Call before going this deep. Beyond the default limit, Python's own may have to give way too."""
    NESTING.check(depth, what)
    if depth > NESTING.default:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + _FRAMES_PER_LEVEL * depth))
