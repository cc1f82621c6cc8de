import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aidge_onnx.backends.reference.operands import expect_shape
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOATS, Array
from aidge_onnx.core.limits import check_size
from aidge_onnx.ops.signal import DFT, STFT, BlackmanWindow, HammingWindow, HannWindow, MelWeightMatrix, frame_count


def _numbers(x: Array) -> Array:
    """The real or complex numbers whose parts are on the last axis."""
    if x.shape[-1] not in (1, 2):
        raise ValueError(f"the last axis must hold 1 or 2 parts of a number, not {x.shape[-1]}")
    return (np.ascontiguousarray(x).view(np.result_type(x, 1j)) if x.shape[-1] == 2 else x)[..., 0]


def _parts(z: Array, like: Array) -> Array:
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], axis=-1, dtype=like.dtype)


@register_forward(DFT, "reference", FLOATS)
def dft(op: DFT, x: Array, dft_length: Array | None = None, axis: Array | None = None) -> Array:
    along = -2 if axis is None else axis.item()
    if not -x.ndim <= along < x.ndim - 1 or along == -1:
        raise ValueError(f"axis {along} is not a signal axis of a tensor of rank {x.ndim}")
    along %= x.ndim
    usual = 2 * (x.shape[along] - 1) if op.inverse and op.onesided else x.shape[along]
    length = usual if dft_length is None else dft_length.item()
    check_size((*x.shape[:along], length, *x.shape[along + 1 :]), 16)
    if op.onesided and (x.shape[-1] == 2) != op.inverse:
        raise ValueError("a one-sided transform is between a real signal and a complex spectrum")
    forward, inverse = (np.fft.rfft, np.fft.irfft) if op.onesided else (np.fft.fft, np.fft.ifft)
    return _parts((inverse if op.inverse else forward)(_numbers(x), length, along), x)


@register_forward(STFT, "reference", FLOATS)
def stft(op: STFT, x: Array, step: Array, window: Array | None = None, frame_length: Array | None = None) -> Array:
    if x.ndim not in (2, 3):
        raise ValueError(f"its signal must have rank 3, not {x.ndim}")
    signal = _numbers(np.atleast_3d(x))  # PyTorch leaves out the last axis of a real signal
    length = frame_length.item() if frame_length is not None else x.shape[1] if window is None else len(window)
    expect_shape("window", window, (length,))
    check_size((len(x), frame_count(x.shape[1], length, step.item()), length), 16)
    frames = sliding_window_view(signal, length, axis=1)[:, :: step.item()]
    spectra = np.fft.fft(frames if window is None else frames * window)
    return _parts(spectra[..., : length // 2 + 1] if op.onesided else spectra, x)


@register_forward(HannWindow, "reference")
@register_forward(HammingWindow, "reference")
@register_forward(BlackmanWindow, "reference")
def cosine_window(op: HannWindow | HammingWindow | BlackmanWindow, size: Array) -> Array:
    if (count := size.item()) < 0:
        raise ValueError(f"its size must not be negative, but is {count}")
    check_size([count], 8)
    angles = 2 * np.pi * np.arange(count) / (count if op.periodic else count - 1)
    return np.asarray(sum(c * np.cos(k * angles) for k, c in enumerate(op.coefficients))).astype(op.output_datatype)


@register_forward(MelWeightMatrix, "reference")
def mel_weight_matrix(op: MelWeightMatrix, *inputs: Array) -> Array:
    bands, dft_length, sample_rate, lowest, highest = (x.item() for x in inputs)
    if min(bands, dft_length, sample_rate) < 1 or not 0 <= lowest <= highest:
        raise ValueError("its sizes and its rate must be positive, and its edges in order and not negative")
    check_size((dft_length // 2 + 1, bands + 2), 8)
    # The mel scale's constant factor cancels out. The corners stop one step short of the upper edge.
    mels = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), bands + 2, endpoint=False)
    corners = (dft_length + 1) * 700 * np.expm1(mels) // sample_rate
    bins = np.arange(dft_length // 2 + 1)[:, None]
    if not corners[-1] <= len(bins):
        raise ValueError(f"the upper edge {highest} is beyond half the sample rate {sample_rate}")
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return np.where(bins == peak, 1, slopes.clip(0)).astype(op.output_datatype)
