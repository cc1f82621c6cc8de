import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.backward import register_backward, summed_to
from aidge_onnx.core.dtypes import Array
from aidge_onnx.ops.axes import axis_of


@register_backward(ops.Softmax, "reference")
def softmax(op: ops.Softmax, dy: Array, x: Array, *, y: Array) -> Array:
    return np.asarray(y * (dy - (dy * y).sum(op.row_axes(x.ndim), keepdims=True)))


@register_backward(ops.LogSoftmax, "reference")
def log_softmax(op: ops.LogSoftmax, dy: Array, x: Array, *, y: Array) -> Array:
    return np.asarray(dy - np.exp(y) * dy.sum(op.row_axes(x.ndim), keepdims=True))


@register_backward(ops.BatchNormalization, "reference")
def batch_normalization(
    op: ops.BatchNormalization, dy: Array, x: Array, scale: Array, bias: Array, mean: Array, var: Array
) -> tuple[Array, ...]:
    """Outside training mode, the mean and the variance are weights like the others."""
    shape = (*scale.shape, *[1] * (x.ndim - 1 - scale.ndim))
    gain = scale.reshape(shape)
    if op.training_mode:
        axes = (0, *range(1 + scale.ndim, x.ndim))
        normal, dx = _standardised(x, dy * gain, axes, op.epsilon)
        per_element = [dy * normal, dy]
    else:
        inverse = 1 / np.sqrt(var.reshape(shape) + op.epsilon)
        normal, dx = (x - mean.reshape(shape)) * inverse, dy * gain * inverse
        per_element = [dy * normal, dy, -dx, -0.5 * dx * normal * inverse]
    return dx, *(summed_to(gradient, shape).reshape(scale.shape) for gradient in per_element)


@register_backward(ops.InstanceNormalization, "reference")
def instance_normalization(
    op: ops.InstanceNormalization, dy: Array, x: Array, scale: Array, bias: Array
) -> tuple[Array, ...]:
    spatial = tuple(range(2, x.ndim))
    normal, dx = _standardised(x, dy * scale.reshape(-1, *[1] * len(spatial)), spatial, op.epsilon)
    return dx, (dy * normal).sum(spatial), dy.sum(spatial)


@register_backward(ops.LayerNormalization, "reference")
def layer_normalization(
    op: ops.LayerNormalization, dy: Array, x: Array, scale: Array, bias: Array | None = None
) -> tuple[Array, ...]:
    normal, dx = _standardised(x, dy * scale, tuple(range(axis_of(op.axis, x.ndim), x.ndim)), op.epsilon)
    return dx, dy * normal, dy


def _standardised(x: Array, d_normal: Array, axes: tuple[int, ...], epsilon: float) -> tuple[Array, Array]:
    """`x` with mean 0 and variance 1 over `axes`, and from the gradient of that, the gradient of `x`."""
    inverse = 1 / np.sqrt(x.var(axes, keepdims=True) + epsilon)
    normal = (x - x.mean(axes, keepdims=True)) * inverse
    centred = d_normal - d_normal.mean(axes, keepdims=True)
    return normal, inverse * (centred - normal * (d_normal * normal).mean(axes, keepdims=True))
