"""The integer graph's operators. Their tensors hold codes, which stand for (code - zero) * scale.

`quantize` makes them, and `compile` makes them of QuantizeLinear groups and QLinear operators.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, INT8, INT16, UINT8, Array, DType, as_dtype, dtype_name
from aidge_onnx.core.fields import Floats, Ints
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import Type
from aidge_onnx.ops import (
    convolution,
    elementwise,
    indexing,
    matrix,
    movement,
    normalization,
    pooling,
    reduction,
    resize,
)

CODES = frozenset({INT8, UINT8, INT16, as_dtype("uint16")})
WIDEST_EXPONENT = 60
"""Of a scale, either way. The product of two such scales is still a normal float32."""
WIDEST_SHIFT = 31
"""A product of two int16 has 31 bits, so a longer shift either way gives the same."""


@operator(domain="aidge_onnx")
class QuantizedLeakyReLU(Operator):
    """x where x >= 0, else (x * alpha) >> -exponent, floored and saturated, as in Espressif's ESP-DL.

    The slope is alpha * 2**exponent, and alpha must fit the tensor's dtype.
    """

    exact = True
    keeps_exponent = True
    alpha: int
    exponent: int

    def validate(self) -> None:
        self.require_fit(INT16)
        if abs(self.exponent) >= 2**31:
            raise ValueError(f"exponent {self.exponent} does not fit int32")

    def require_fit(self, dtype: DType) -> None:
        if dtype not in {INT8, INT16}:
            raise ValueError(f"it works on int8 or int16, not on {dtype_name(dtype)}")
        limits = np.iinfo(dtype)
        if not limits.min <= self.alpha <= limits.max:
            raise ValueError(
                f"alpha {self.alpha} does not fit {dtype.name} ({limits.min} to {limits.max}); "
                "halve it and raise the exponent by one until it does"
            )

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        if len(inputs) != 1 or inputs[0] is None or outputs != 1:
            raise ValueError("it has one input and one output")
        if inputs[0].type:
            self.require_fit(inputs[0].tensor.dtype)
        return [inputs[0].type]


@dataclass(frozen=True)
class Encoding:
    """How codes stand for numbers: with one scale and zero point in all, or with one for each index of `axis`."""

    dtype: DType
    scales: Floats
    """Each is a positive float32."""
    zeros: Ints
    axis: int | None = None

    @classmethod
    def of(cls, dtype: DType, scales: Array | float, zeros: Array | int = 0, axis: int | None = None) -> "Encoding":
        flat = np.asarray(scales, FLOAT32).ravel()
        spread = np.broadcast_to(np.ravel(zeros), flat.shape)
        return cls(dtype, tuple(flat.tolist()), tuple(spread.tolist()), axis if flat.size > 1 else None)

    @property
    def exponent(self) -> int | None:
        """If codes stand for themselves times a power of two."""
        mantissa, exponent = math.frexp(self.scales[0])
        return exponent - 1 if mantissa == 0.5 and self.zeros == (0,) else None

    @property
    def limits(self) -> tuple[int, int]:
        limits = np.iinfo(self.dtype)
        return limits.min, limits.max

    def scale_and_zero(self, rank: int | None = None) -> tuple[Array, Array]:
        """As QuantizeLinear takes them, or else shaped to broadcast over a tensor of this rank."""
        shape = () if self.axis is None else (-1, *[1] * (0 if rank is None else rank - self.axis - 1))
        return np.array(self.scales, FLOAT32).reshape(shape), np.array(self.zeros, self.dtype).reshape(shape)

    def __repr__(self) -> str:
        numbers = f"{self.scales[0]:.6g}, {self.zeros[0]}" if self.axis is None else f"along axis {self.axis}"
        return f"{self.dtype.name}({numbers})"


REALS = Encoding(FLOAT32, (1.0,), (0,))
"""The result of a product that is not rounded to codes. Only a compiler is given such a one."""


@operator(onnx="")
class FixedPoint(Operator):
    """`inner` of the numbers that the inputs stand for, rounded once to the codes of `result`, with ties to even.

    It has the inputs of `inner`, and inference takes its shape from that. Only weights have more than one scale.
    """

    exact = True
    inner: Operator
    encodings: tuple[Encoding | None, ...]
    """Of the inputs. None is for one that holds no codes, such as the pads of a Pad."""
    result: Encoding
    clamp: Ints | None = None
    """The least and the greatest code of the result, if a ReLU or a Clip is part of it."""

    @property
    def limits(self) -> tuple[int, int]:
        return (self.clamp[0], self.clamp[1]) if self.clamp else self.result.limits

    @cached_property
    def precision(self) -> DType:
        """In which the host scales: float32 as ONNX does, but float64 for powers of two, which makes those exact."""
        scales = [scale for each in (*self.encodings, self.result) if each for scale in each.scales]
        return FLOAT64 if (np.frexp(scales)[0] == 0.5).all() else FLOAT32

    def encoding(self, position: int) -> Encoding:
        encoding = self.encodings[position]
        assert encoding is not None
        return encoding


@operator(onnx="")
class FixedPointProduct(FixedPoint):
    """Exact sums of products of two inputs' codes less their zero points, plus a bias, times `multipliers`.

    The second input may have a scale and a zero point for each channel of the result.
    """

    @cached_property
    def sum_scales(self) -> Array:
        """What one unit of the sums stands for: one number, or one for each channel."""
        first, second = (np.array(self.encoding(i).scales, self.precision) for i in range(2))
        return np.asarray(first * second)

    @property
    def multipliers(self) -> Array:
        return self.sum_scales / self.result.scales[0]

    @cached_property
    def bias_is_in_sums(self) -> bool:
        """Whether the bias is in units of the sums, as is usual. Otherwise it has a scale of its own, or is float."""
        bias = self.encodings[2] if len(self.encodings) > 2 else None
        return bool(bias and not any(bias.zeros) and np.allclose(bias.scales, self.sum_scales, 2.0**-23, 0))


@operator(onnx="")
class FixedPointConv(FixedPointProduct):
    """Conv."""


@operator(onnx="")
class FixedPointMatMul(FixedPointProduct):
    """Gemm without factors, or MatMul, which here may have a bias too."""


@operator(onnx="")
class FixedPointBinary(FixedPoint):
    """Add, Sub or Mul."""


@operator(onnx="")
class FixedPointConcat(FixedPoint):
    """Concat."""


@operator(onnx="")
class FixedPointMean(FixedPoint):
    """AveragePool, GlobalAveragePool or ReduceMean."""


@operator(onnx="")
class FixedPointMaxPool(FixedPoint):
    """MaxPool or GlobalMaxPool."""


@operator(onnx="")
class FixedPointRescale(FixedPoint):
    """Identity, ReLU or Clip. `clamp` holds the bounds, so it needs no input but the first."""


@operator(onnx="")
class FixedPointLeakyReLU(FixedPoint):
    """LeakyReLU. Unlike QuantizedLeakyReLU it rounds to nearest."""


@operator(onnx="")
class FixedPointPad(FixedPoint):
    """Pad. Its constant is a float."""


@operator(onnx="")
class FixedPointResize(FixedPoint):
    """Resize."""


@operator(onnx="")
class FixedPointSoftmax(FixedPoint):
    """Softmax."""


@operator(onnx="")
class FixedPointTable(FixedPoint):
    """Any function of one element: the entry of `table` for each code, from the least on.

    In a program it may stand for several nodes, and `inner` is then Identity.
    """

    table: Array | None = None


ACTIVATIONS = (
    *(elementwise.Sigmoid, elementwise.HardSigmoid, elementwise.Tanh, elementwise.Softsign, elementwise.Erf),
    *(elementwise.Swish, elementwise.HardSwish, elementwise.Mish, elementwise.Gelu, elementwise.Softplus),
    *(elementwise.Elu, elementwise.Selu, elementwise.Celu, elementwise.ThresholdedRelu, elementwise.Abs),
)
INTEGER_FORMS: dict[type[Operator], type[FixedPoint]] = {
    convolution.Conv: FixedPointConv,
    **dict.fromkeys([matrix.Gemm, matrix.MatMul], FixedPointMatMul),
    **dict.fromkeys([elementwise.Add, elementwise.Sub, elementwise.Mul], FixedPointBinary),
    movement.Concat: FixedPointConcat,
    **dict.fromkeys([pooling.AveragePool, pooling.GlobalAveragePool, reduction.ReduceMean], FixedPointMean),
    **dict.fromkeys([pooling.MaxPool, pooling.GlobalMaxPool], FixedPointMaxPool),
    **dict.fromkeys([elementwise.ReLU, elementwise.Clip], FixedPointRescale),
    elementwise.LeakyReLU: FixedPointLeakyReLU,
    movement.Pad: FixedPointPad,
    resize.Resize: FixedPointResize,
    normalization.Softmax: FixedPointSoftmax,
    **dict.fromkeys(ACTIVATIONS, FixedPointTable),
}
REARRANGING = (
    *(Identity, movement.Reshape, movement.Flatten, movement.Squeeze, movement.Unsqueeze, movement.Transpose),
    *(movement.Slice, movement.Split, movement.DepthToSpace, movement.SpaceToDepth, indexing.Gather),
)
"""These run on codes as they are."""


def coded_inputs(op: Operator, inputs: Sequence[Value | None]) -> list[Value]:
    """The first inputs of a float operator, which its integer form takes as codes. A bias is not among them."""
    form = INTEGER_FORMS.get(type(op), FixedPoint)
    count = None if form is FixedPointConcat else 2 if issubclass(form, FixedPointProduct | FixedPointBinary) else 1
    return [value for value in inputs[:count] if value]


def has_factors(op: Operator, inputs: Sequence[Value | None]) -> bool:
    """Whether it is a Gemm that scales its product or its bias, which no integer form does."""
    return isinstance(op, matrix.Gemm) and (op.alpha != 1 or (op.beta != 1 and any(inputs[2:])))


def channel_axis(op: Operator, rank: int) -> int | None:
    """The axis of a product's second input, of this rank, that gives the channels of the result."""
    if isinstance(op, convolution.Conv) or (isinstance(op, matrix.Gemm) and op.transB):
        return 0
    return 1 if rank == 2 else None


def bounds_of(op: Operator, inputs: Sequence[Value | None]) -> tuple[float, float] | None:
    """Of a ReLU, or of a Clip whose bounds are constants, in order."""
    if not isinstance(op, elementwise.Clip):
        return (0, math.inf) if isinstance(op, elementwise.ReLU) else None
    bounds = [-math.inf, math.inf]
    for i, value in enumerate(inputs[1:3]):
        if value:
            bounds[i] = value.fixed.item() if value.fixed is not None and value.fixed.size == 1 else math.nan
    return (bounds[0], bounds[1]) if bounds[0] <= bounds[1] else None
