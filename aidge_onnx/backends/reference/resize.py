import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, INTEGERS, Array, DType
from aidge_onnx.core.limits import check_size
from aidge_onnx.ops.resize import Resize, Sampling, Upsample, samplings


@register_forward(Resize, "reference")
def resize(
    op: Resize, x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None
) -> Array:
    if op.mode != "nearest" and x.dtype.kind in "bO":
        raise ValueError(f"booleans and strings cannot take the mode {op.mode!r}")
    tables = samplings(op, x.shape, roi, scales, sizes, FLOAT32 if x.dtype == FLOAT32 else FLOAT64)
    check_size([len(tables[axis].indices) if axis in tables else n for axis, n in enumerate(x.shape)], x.itemsize)
    y = x
    # Shrinking first keeps every intermediate no larger than the input or the output.
    for axis in sorted(tables, key=lambda axis: len(tables[axis].indices) > x.shape[axis]):
        y = y.take(tables[axis].indices[:, 0], axis) if op.mode == "nearest" else _interpolated(y, tables[axis], axis)
    if x.dtype in INTEGERS and y.dtype != x.dtype:
        y = _as_integers(op, y, x.dtype)
    for axis, table in tables.items():
        if table.outside.any():
            np.moveaxis(y, axis, 0)[table.outside] = np.array(op.extrapolation_value).astype(x.dtype)
    return y


def _interpolated(x: Array, table: Sampling, axis: int) -> Array:
    weights = table.weights.T.reshape(*table.weights.T.shape, *[1] * (x.ndim - 1 - axis))
    y: Array = x.take(table.indices[:, 0], axis) * weights[0]
    for indices, weight in zip(table.indices.T[1:], weights[1:], strict=True):
        y += x.take(indices, axis) * weight
    return y


def _as_integers(op: Resize, y: Array, dtype: DType) -> Array:
    """The specification does not say how to round. As in onnxruntime, plain linear interpolation truncates."""
    y = np.trunc(y.round(6)) if op.mode == "linear" and not op.antialias else np.rint(y)
    return np.asarray(y.clip(np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


@register_forward(Upsample, "reference")
def upsample(op: Upsample, x: Array, scales: Array) -> Array:
    if (scales < 1).any():
        raise ValueError(f"its scales must be at least 1, not {scales.tolist()}")
    return resize(op.as_resize, x, None, scales)
