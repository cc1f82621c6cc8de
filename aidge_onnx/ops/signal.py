"""Fourier transforms and their windows. A last axis holds the real part and, if there is one, the imaginary."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from aidge_onnx.core.accuracy import ARITHMETIC, Accuracy
from aidge_onnx.core.dtypes import FLOAT32, DType
from aidge_onnx.core.fields import constant_input
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.axes import operands


@operator()
class DFT(Operator):
    """The discrete Fourier transform along `axis`. A one-sided spectrum is the first half of a real signal's."""

    inverse: bool = False
    onesided: bool = False
    dft_length: int | None = constant_input(1, default=None)
    axis: int | None = constant_input(2, default=None)


@operator()
class STFT(Operator):
    """The Fourier transform of each windowed frame of a signal."""

    onesided: bool = True
    frame_step: int | None = constant_input(1, default=None)
    frame_length: int | None = constant_input(3, default=None)

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type] | None:
        signal, step, window, frame_length = operands(inputs, 4)
        if not (signal and signal.shape and step):
            return None
        hop, total = _whole_number(step), signal.shape[1]
        length = _whole_number(frame_length) if frame_length else (window.shape or [None])[0] if window else total
        frames = bins = None
        if isinstance(length, int):
            bins = length // 2 + 1 if self.onesided else length
            frames = frame_count(total, length, hop) if isinstance(total, int) and hop is not None else None
        return [TensorType(signal.tensor.dtype, (signal.shape[0], frames, bins, 2))]


def frame_count(total: int, length: int, step: int) -> int:
    if step < 1 or not 1 <= length <= total:
        raise ValueError(f"frames of {length} at steps of {step} do not fit a signal of {total}")
    return (total - length) // step + 1


def _whole_number(value: Value) -> int | None:
    return None if value.fixed is None else int(value.fixed.item())


class _CosineWindow(Operator):
    if TYPE_CHECKING:  # each window has the field, in its own place
        output_datatype: DType

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None] | None:
        """ONNX gives the type, but refuses a size of 0."""
        (size,) = operands(inputs, 1)
        is_empty = size and size.shape == () and _whole_number(size) == 0
        return [TensorType(self.output_datatype, (0,))] if is_empty else None


@operator()
class HannWindow(_CosineWindow):
    """0.5 - 0.5 cos(t), where t goes once round over the window, or over one element more if it is periodic."""

    coefficients = 0.5, -0.5
    accuracy = Accuracy(floor=4)
    periodic: bool = True
    output_datatype: DType = FLOAT32


@operator()
class HammingWindow(_CosineWindow):
    """alpha - beta cos(t), with t as in HannWindow."""

    accuracy = Accuracy(floor=4)
    periodic: bool = True
    output_datatype: DType = FLOAT32
    alpha: float = 0.54
    beta: float = 0.46

    @property
    def coefficients(self) -> tuple[float, float]:
        return self.alpha, -self.beta


@operator()
class BlackmanWindow(_CosineWindow):
    """0.42 - 0.5 cos(t) + 0.08 cos(2t), with t as in HannWindow."""

    coefficients = 0.42, -0.5, 0.08
    accuracy = Accuracy(floor=4)
    periodic: bool = True
    output_datatype: DType = FLOAT32


@operator()
class MelWeightMatrix(Operator):
    """[frequency bin, mel band]: triangles of height 1, evenly spaced on the mel scale."""

    accuracy = ARITHMETIC
    output_datatype: DType = FLOAT32

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type]:
        bands, length = (_whole_number(value) if value else None for value in operands(inputs, 2))
        if any(size is not None and size < 1 for size in (bands, length)):
            raise ValueError("its sizes must be positive")
        return [TensorType(self.output_datatype, (length and length // 2 + 1, bands))]
