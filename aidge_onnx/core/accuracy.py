"""How far two right kernels of an operator may be apart on equal inputs. `check` takes its tolerances from this."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from aidge_onnx.errors import InputError

Kind: TypeAlias = Literal[
    "exact",  # it only moves, selects, compares or converts elements
    "elementwise",
    "gated",  # x times a function of x that lies between 0 and 1
    "periodic",  # it first takes whole periods off x
    "sum",  # of its inputs' elements, with weights that are not negative
    "product",  # a sum of products of its inputs' elements
    "softmax",
    "logarithm",  # of a sum, or of a softmax
    "normalization",
    "interpolation",
    "recurrent",
    "fitted",  # a sum of numbers that its attributes hold
    "quantized",  # its result is rounded to integers
    "quantizing",  # it rounds an operand to 8 bits on the way
    "general",  # its terms are found by running it on inputs that are slightly off
]


@dataclass(frozen=True)
class Accuracy:
    kind: Kind = "general"
    ulps: float = 0
    """Of an elementwise operator: its error, in machine epsilons of the result."""
    floor: float = 0
    """An absolute error, in machine epsilons, for what is calculated by way of numbers near 1.

    An elementwise operator has it only where its input is negative, as in exp(x) - 1.
    """
    jumps: bool = False
    """The smallest change of an input may flip a result, as at a threshold."""

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind) or not (0 <= self.ulps < 1 << 20 and 0 <= self.floor < 1 << 20):
            kinds = ", ".join(get_args(Kind))
            raise InputError(f"An Accuracy has one of the kinds {kinds}, and errors from 0 to 2**20; not {self}.")


EXACT = Accuracy("exact")
THRESHOLD = Accuracy("exact", jumps=True)
ARITHMETIC = Accuracy("elementwise", ulps=2)
FUNCTION = Accuracy("elementwise", ulps=8)
NEAR_ONE = Accuracy("elementwise", ulps=8, floor=4)
GATED = Accuracy("gated")
SUM = Accuracy("sum")
PRODUCT = Accuracy("product")
QUANTIZED = Accuracy("quantized")
GENERAL = Accuracy()
