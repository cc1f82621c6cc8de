"""The fixed-point operators in ONNX's terms."""

import onnx
from onnx import FunctionProto

from aidge_onnx.core.dtypes import FLOAT32
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import TensorType
from aidge_onnx.errors import UnsupportedError
from aidge_onnx.ops.fixed_point import INTEGER_FORMS, WIDEST_SHIFT, Encoding, FixedPoint, QuantizedLeakyReLU
from aidge_onnx.ops.quantize import DequantizeLinear, QuantizeLinear
from aidge_onnx.transforms.opsets.rewrites import Draft, definition, rewrite

_CAST_LIKE = 15


@definition(QuantizedLeakyReLU)
def quantized_leaky_relu(opset: int) -> FunctionProto:
    """One body in int64 for both dtypes and every exponent."""
    if opset < _CAST_LIKE:
        raise UnsupportedError(
            f"QuantizedLeakyReLU cannot be written at opset {opset}. Export at {_CAST_LIKE} or later."
        )
    return onnx.parser.parse_function(f"""
        <domain: "aidge_onnx", opset_import: ["": {opset}]>
        QuantizedLeakyReLU <alpha, exponent> (x) => (y) {{
            alpha = Constant<value_int: int = @alpha>()
            exponent = Constant<value_int: int = @exponent>()
            zero = Constant<value_int = 0>()
            two = Constant<value_int = 2>()
            widest = Constant<value_int = {WIDEST_SHIFT}>()

            # Only one of the two powers is not 1.
            negated = Neg(exponent)
            left = Clip(exponent, zero, widest)
            right = Clip(negated, zero, widest)
            factor = Pow(two, left)
            divisor = Pow(two, right)

            # Div truncates, so the remainder, which Mod gives as positive, is taken off first.
            wide = Cast<to = 7>(x)
            product = Mul(wide, alpha)
            raised = Mul(product, factor)
            remainder = Mod(raised, divisor)
            multiple = Sub(raised, remainder)
            shifted = Div(multiple, divisor)

            # The largest int16 stays itself as an int16, and wraps to -1 as an int8.
            largest8 = Constant<value_int = 127>()
            largest16 = Constant<value_int = 32767>()
            narrowed = CastLike(largest16, x)
            survivor = Cast<to = 7>(narrowed)
            high = Max(survivor, largest8)
            one = Constant<value_int = 1>()
            beyond = Add(high, one)
            low = Neg(beyond)
            above = Greater(shifted, high)
            capped = Where(above, high, shifted)
            below = Less(capped, low)
            saturated = Where(below, low, capped)

            negative = Less(wide, zero)
            chosen = Where(negative, saturated, wide)
            y = CastLike(chosen, x)
        }}""")


@rewrite(*dict.fromkeys(INTEGER_FORMS.values()))
def in_float(op: FixedPoint, node: Node, b: Draft) -> Value:
    pairs = zip(node.inputs, op.encodings, strict=True)
    floats = [_dequantized(b, x, encoding) if x and encoding else x for x, encoding in pairs]
    return b(QuantizeLinear(), b(op.inner, *floats), *op.result.scale_and_zero())


def _dequantized(b: Draft, x: Value, encoding: Encoding) -> Value:
    """Added past the draft, which would fold a small weight back into floats."""
    name = b.graph.fresh_name(f"{x.name}_dequantized")
    op = DequantizeLinear() if encoding.axis is None else DequantizeLinear(encoding.axis)
    node = b.graph.add_node(op, [x, *encoding.scale_and_zero()], [name], name=name)
    b.nodes.append(node)
    node.results[0].type = TensorType(FLOAT32, x.shape)
    return node.results[0]
