from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.builtin import Constant, Identity
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.types import Data


@register_forward(Identity, "reference", view=True)
def identity(op: Identity, x: Data) -> Data:
    return x


@register_forward(Constant, "reference")
def constant(op: Constant) -> Array:
    return op.array
