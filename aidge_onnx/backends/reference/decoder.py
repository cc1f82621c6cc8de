from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.operator import UndefinedInput
from aidge_onnx.ops.decoder import Within


@register_forward(Within, "reference")
def within(op: Within, x: Array, low: Array, high: Array) -> Array:
    if (wrong := x[(x < low) | (x > high)]).size:
        raise UndefinedInput(f"{op.demand} must be from {low.item()} to {high.item()}, not {wrong[0]}")
    return x.copy()
