import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import INT8, INT16, INT64, Array
from aidge_onnx.ops.fixed_point import WIDEST_SHIFT, QuantizedLeakyReLU


@register_forward(QuantizedLeakyReLU, "reference", [INT8, INT16], inplace=True)
def quantized_leaky_relu(op: QuantizedLeakyReLU, x: Array) -> Array:
    product, shift, limits = x.astype(INT64) * op.alpha, min(abs(op.exponent), WIDEST_SHIFT), np.iinfo(x.dtype)
    scaled = product << shift if op.exponent > 0 else product >> shift
    return np.where(x < 0, np.clip(scaled, limits.min, limits.max).astype(x.dtype), x)
