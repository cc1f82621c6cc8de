import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOATS, Array
from aidge_onnx.ops.normalization import BatchNormalization


def _per_channel(x: Array, *parameters: Array) -> list[Array]:
    """Vectors with one entry for each channel, shaped to broadcast against `x`."""
    channels = x.shape[1] if x.ndim > 1 else 1
    for parameter in parameters:
        if parameter.shape != (channels,):
            raise ValueError(f"a parameter of shape {list(parameter.shape)} does not fit {channels} channels")
    return [parameter.reshape(channels, *[1] * (x.ndim - 2)) for parameter in parameters]


@register_forward(BatchNormalization, "reference", FLOATS)
def batch_normalization(
    op: BatchNormalization, x: Array, scale: Array, bias: Array, mean: Array, var: Array
) -> tuple[Array, ...]:
    per_element = not op.spatial and all(p.shape == x.shape[1:] for p in (scale, bias, mean, var))
    scale, bias, center, spread = (scale, bias, mean, var) if per_element else _per_channel(x, scale, bias, mean, var)
    statistics = []
    if op.training_mode:
        axes = (0,) if per_element else (0, *range(2, x.ndim))
        center, spread = (moment(axes, np.float64).reshape(center.shape) for moment in (x.mean, x.var))
        current = [moment.reshape(mean.shape) for moment in (center, spread)]
        running = [old * op.momentum + new * (1 - op.momentum) for old, new in zip((mean, var), current, strict=True)]
        statistics = [moment.astype(mean.dtype) for moment in running + current]
    y = x - center.astype(x.dtype)
    y *= (scale / np.sqrt(spread + op.epsilon)).astype(x.dtype)
    y += bias
    return y, *statistics
