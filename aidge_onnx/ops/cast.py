"""Conversions between element types, and Convert, which also crosses between backends."""

from collections.abc import Sequence
from typing import Literal

from aidge_onnx.core.dtypes import DType
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type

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


@operator(onnx="")
class Convert(Operator):
    """Its input as the dtype `to`, in the memory of `backend` and `device`. What is left out stays as it is.

    Where both change, it moves first and then casts. It exports as Cast, or as nothing.
    """

    exact = True
    to: DType | None = None
    backend: str | None = None
    device: int | None = None

    def validate(self) -> None:
        if self.device is not None and self.device < 0:
            raise ValueError(f"a device's number cannot be {self.device}")

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        if len(inputs) != 1 or inputs[0] is None or outputs != 1:
            raise ValueError("it has one input and one output")
        x = inputs[0]
        return [x.type if self.to is None else TensorType(self.to, x.tensor.shape if x.type else None)]
