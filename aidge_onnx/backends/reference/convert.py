from aidge_onnx.backends.reference.cast import cast
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.types import Data
from aidge_onnx.ops.cast import Cast
from aidge_onnx.ops.convert import Convert


@register_forward(Convert, "reference")
def convert(op: Convert, x: Data) -> Data:
    """What it does to the numbers. Moving them is the scheduler's work."""
    return x if op.to is None or op.to == x.dtype else cast(Cast(op.to), x)
