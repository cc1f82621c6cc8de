"""The transfers to and from onnxruntime. Strings, sequences and maps stay as they are, since no device holds them."""

from functools import cache

import numpy as np
import onnxruntime as ort

from aidge_onnx.backends.onnxruntime.values import NARROW, from_ort, to_ort
from aidge_onnx.backends.transfers import register_transfer
from aidge_onnx.core.dtypes import FLOAT8S, NARROW_FLOATS, NARROW_INTEGERS, Array, as_dtype, onnx_code
from aidge_onnx.core.types import Data
from aidge_onnx.errors import InputError, did_you_mean

CPU = "CPUExecutionProvider"
PACKED = NARROW_INTEGERS | (NARROW_FLOATS - FLOAT8S)
"""onnxruntime packs these several to a byte, or lacks them."""
_DEVICE_TYPES = {"CUDAExecutionProvider": "cuda", "TensorrtExecutionProvider": "cuda"}


@cache
def device_type(provider: str | None, device: int) -> str:
    """The kind of memory that a provider's tensors are kept in."""
    provider, available = provider or CPU, ort.get_available_providers()
    if provider not in available:
        raise InputError(
            f"This onnxruntime has no provider {provider!r}.{did_you_mean(provider, available)} "
            f"It has {', '.join(available)}."
        )
    if provider == CPU and device:
        raise InputError(f"{CPU} has only the device 0, not {device}. Give the Scheduler another provider.")
    return _DEVICE_TYPES.get(provider, "cpu")


@register_transfer("cpu", "onnxruntime")
def upload(x: Data, *, out: Data = None, device: int = 0, provider: str | None = None) -> Data:
    kind = device_type(provider, device)
    if not isinstance(x, np.ndarray) or x.dtype.kind == "O" or x.dtype in PACKED:
        return x
    if x.dtype in NARROW:
        return to_ort(x)
    if out is None:
        out = ort.OrtValue.ortvalue_from_shape_and_type(x.shape, x.dtype, kind, device if kind != "cpu" else 0)
    if x.size:
        out.update_inplace(np.asarray(x, order="C"))
    return out


@register_transfer("onnxruntime", "cpu")
def download(x: Data, *, out: Array | None = None) -> Data:
    if not isinstance(x, ort.OrtValue):
        return x
    if out is None:
        return _host_view(x).copy()
    if tuple(x.shape()) != out.shape or x.element_type() != onnx_code(out.dtype):
        raise ValueError(f"onnxruntime gives {x.data_type()} of shape {x.shape()}, not the type that ONNX infers")
    out[...] = _host_view(x)
    return out


@register_transfer("onnxruntime", "onnxruntime")
def copy(x: Data, *, out: Data, device: int, provider: str | None) -> Data:
    host = _host_view(x) if isinstance(x, ort.OrtValue) else x
    return upload(host, out=out, device=device, provider=provider)


def _host_view(x: ort.OrtValue) -> Array:
    """Valid while `x` lives."""
    dtype = as_dtype(x.element_type())
    if dtype not in NARROW:
        return np.asarray(x.numpy())
    if x.device_name() != "cpu":
        raise ValueError(f"a {dtype} tensor cannot be read from onnxruntime; cast it first")
    return np.asarray(from_ort(x))
