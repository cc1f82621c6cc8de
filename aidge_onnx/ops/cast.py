"""Conversions between element types."""

from typing import Literal

from aidge_onnx.core.dtypes import DType
from aidge_onnx.core.operator import Operator, operator

RoundMode = Literal["up", "down", "nearest"]


@operator()
class Cast(Operator):
    """Each element as the dtype `to`. `saturate` applies to the float8 types, `round_mode` to float8_e8m0fnu."""

    exact = True
    to: DType
    saturate: bool = True
    round_mode: RoundMode = "up"
    infinity_to_nan: bool = False
    """Saturating to a FNUZ type turns infinity into NaN, as it did before opset 24."""


@operator()
class CastLike(Operator):
    """Cast to the dtype of the second input."""

    exact = True
    type_inputs = (1,)
    saturate: bool = True
    round_mode: RoundMode = "up"
    infinity_to_nan: bool = False
