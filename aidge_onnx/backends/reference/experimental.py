import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOATS, Array
from aidge_onnx.ops.experimental import Affine, Crop, DynamicSlice, ImageScaler, ParametricSoftplus, Scale, ScaledTanh
from aidge_onnx.ops.movement import slices


@register_forward(Affine, "reference", FLOATS, inplace=True)
def affine(op: Affine, x: Array) -> Array:
    return op.alpha * x + op.beta


@register_forward(Scale, "reference", FLOATS, inplace=True)
def scale(op: Scale, x: Array) -> Array:
    return op.scale * x


@register_forward(ImageScaler, "reference", FLOATS, inplace=True)
def image_scaler(op: ImageScaler, x: Array) -> Array:
    if x.ndim != 4 or (op.bias and len(op.bias) != x.shape[1]):
        raise ValueError(f"it needs images with a channel for each bias, not the shape {list(x.shape)}")
    return np.asarray(op.scale * x + np.array(op.bias or 0, x.dtype).reshape(-1, 1, 1))


@register_forward(ScaledTanh, "reference", FLOATS, inplace=True)
def scaled_tanh(op: ScaledTanh, x: Array) -> Array:
    return np.asarray(op.alpha * np.tanh(op.beta * x))


@register_forward(ParametricSoftplus, "reference", FLOATS, inplace=True)
def parametric_softplus(op: ParametricSoftplus, x: Array) -> Array:
    return np.asarray(op.alpha * np.logaddexp(op.beta * x, 0))


@register_forward(Crop, "reference", view=True)
def crop(op: Crop, x: Array) -> Array:
    return x[:, :, *op.box(*x.shape[2:])]


@register_forward(DynamicSlice, "reference")
def dynamic_slice(op: DynamicSlice, x: Array, starts: Array, ends: Array, axes: Array | None = None) -> Array:
    return np.asarray(x[slices(x.shape, starts, ends, axes)], x.dtype)
