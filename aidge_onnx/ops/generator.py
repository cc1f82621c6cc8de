"""Operators that make a tensor from a description of it, or draw it at random.

With a `seed`, every call draws the same numbers; no two runtimes agree on them.
"""

import math
from collections.abc import Sequence

from aidge_onnx.core.accuracy import GENERAL
from aidge_onnx.core.dtypes import FLOAT32, HALVES, INT32, INTEGERS, Array, DType
from aidge_onnx.core.fields import Ints, constant_input
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, UndefinedInput, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.axes import operands, scalar


@operator()
class ConstantOfShape(Operator):
    """A tensor of `shape`, filled with the one element of `value`; by default a float32 zero."""

    exact = True
    value: Array | None = None
    shape: Sequence[int] | None = constant_input(0, default=None)

    def validate(self) -> None:
        if self.value is not None:
            scalar(self.value, "value")


@operator()
class EyeLike(Operator):
    """A matrix of the input's shape, with ones on the diagonal `k` and zeros elsewhere."""

    exact = True
    type_inputs = (0,)
    dtype: DType | None = None
    k: int = 0


@operator()
class Range(Operator):
    """start + i * delta, up to before limit. float16 and bfloat16 are counted in `stash_type`."""

    accuracy = GENERAL
    exact = True
    stash_type: DType = FLOAT32

    def working_dtype(self, dtype: DType) -> DType:
        return self.stash_type if dtype in HALVES else dtype

    def length(self, *bounds: Array) -> int:
        dtype = self.working_dtype(bounds[0].dtype)
        start, limit, delta = (scalar(bound.astype(dtype), "start, limit or delta") for bound in bounds)
        if delta == 0:
            raise UndefinedInput("its delta is 0")
        if dtype in INTEGERS:
            return max(-((int(start) - int(limit)) // int(delta)), 0)
        steps = (float(limit) - float(start)) / float(delta)
        if not steps < math.inf:
            raise UndefinedInput(f"steps of {delta} do not lead from {start} to {limit}")
        return math.ceil(max(steps, 0))

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None] | None:
        given = [value for value in operands(inputs, 3) if value and value.type]
        if len(given) < 3 or len({value.dtype for value in given}) > 1:
            return None
        bounds = [value.fixed for value in given if value.fixed is not None]
        return [TensorType(given[0].tensor.dtype, (self.length(*bounds) if len(bounds) == 3 else None,))]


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
