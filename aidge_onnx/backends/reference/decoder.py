import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.operator import UndefinedInput
from aidge_onnx.ops.decoder import Within


@register_forward(Within, "reference")
def within(op: Within, x: Array, low: Array, high: Array) -> Array:
    if (wrong := (x < low) | (x > high)).any():
        number, least, most = (each[wrong][0] for each in np.broadcast_arrays(x, low, high))
        raise UndefinedInput(f"{op.demand} must be from {least} to {most}, not {number}")
    return x.copy()
