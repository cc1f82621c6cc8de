"""Operators that draw random numbers. With a `seed`, every call draws the same ones; no two runtimes agree on them."""

from collections.abc import Sequence

from aidge_onnx.core.dtypes import FLOAT32, INT32, DType
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator


class Random(Operator):
    exact = True

    def is_random(self, inputs: Sequence[Value | None]) -> bool:
        return True


@operator()
class RandomNormal(Random):
    """Normally distributed numbers, whose standard deviation is `scale`."""

    shape: Ints
    dtype: DType = FLOAT32
    mean: float = 0.0
    scale: float = 1.0
    seed: float | None = None


@operator()
class RandomNormalLike(Random):
    """RandomNormal, with the shape and by default the dtype of the input."""

    type_inputs = (0,)
    dtype: DType | None = None
    mean: float = 0.0
    scale: float = 1.0
    seed: float | None = None


@operator()
class RandomUniform(Random):
    """Numbers that are uniformly distributed from `low` to `high`."""

    shape: Ints
    dtype: DType = FLOAT32
    low: float = 0.0
    high: float = 1.0
    seed: float | None = None


@operator()
class RandomUniformLike(Random):
    """RandomUniform, with the shape and by default the dtype of the input."""

    type_inputs = (0,)
    dtype: DType | None = None
    low: float = 0.0
    high: float = 1.0
    seed: float | None = None


@operator()
class Bernoulli(Random):
    """1 with the probability that the input gives, else 0."""

    dtype: DType | None = None
    seed: float | None = None


@operator()
class Multinomial(Random):
    """`sample_size` classes for each row of unnormalised log-probabilities."""

    dtype: DType = INT32
    sample_size: int = 1
    seed: float | None = None
