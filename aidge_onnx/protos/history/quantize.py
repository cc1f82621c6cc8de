from dataclasses import dataclass

from aidge_onnx.core.dtypes import FLOAT32, INT32, DType
from aidge_onnx.ops.quantize import DequantizeLinear, QuantizeLinear
from aidge_onnx.protos.changes import Allowed, Change, Form, Inexpressible, history


def _dtype(form: Form, position: int) -> DType | None:
    value = form.input(position)
    return value.dtype if value else None


class _GainedAxis(Change):
    """Before, there was one scale for the whole tensor, for which the axis says nothing."""

    def down(self, form: Form, version: int) -> None:
        scale = form.input(1)
        if (form.source_opset or version) >= version and not (scale and scale.shape in ((), (1,))):
            raise Inexpressible("its scale must be one number")
        form.attributes.pop("axis", None)


@dataclass(frozen=True)
class _GainedOutputDtype(Change):
    """Before, the output had the dtype of the input at `position`."""

    position: int

    def down(self, form: Form, version: int) -> None:
        dtype, implied = form.attributes.get("output_dtype"), _dtype(form, self.position)
        if dtype is not None and implied is not None and dtype == implied:
            del form.attributes["output_dtype"]


class _GainedPrecision(Change):
    """The precision of the division was left open, and runtimes divided halves in float32."""

    def up(self, form: Form) -> None:
        if _dtype(form, 1) not in {FLOAT32, INT32}:
            form.attributes["precision"] = FLOAT32

    def down(self, form: Form, version: int) -> None:
        precision = form.attributes.pop("precision", _dtype(form, 1))
        if (form.source_opset or version) >= version and precision not in {FLOAT32, INT32, None}:
            raise Inexpressible("it divides in float32")


def _mixes_dtypes(form: Form) -> bool:
    return len({_dtype(form, 0), _dtype(form, 1)} - {None, INT32}) > 1


history(
    QuantizeLinear,
    {
        13: [_GainedAxis()],
        21: [_GainedOutputDtype(2)],
        23: [_GainedPrecision(), Allowed("a scale of another dtype than its input", _mixes_dtypes)],
    },
)
history(DequantizeLinear, {13: [_GainedAxis()], 23: [_GainedOutputDtype(1)]})
