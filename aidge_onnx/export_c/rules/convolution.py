from dataclasses import replace

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT32
from aidge_onnx.export_c import products
from aidge_onnx.export_c.builder import Builder, rule
from aidge_onnx.export_c.calls import Out, Struct
from aidge_onnx.export_c.rules.epilogue import UNBOUNDED, fused
from aidge_onnx.export_c.rules.window import images, in_plane, window_fields
from aidge_onnx.export_c.syntax import Refused
from aidge_onnx.export_c.tensors import Tensor
from aidge_onnx.ops.convolution import conv_transpose_window, conv_window
from aidge_onnx.ops.window import Window


@rule(ops.Conv, wish="channels last")
def conv(b: Builder, op: ops.Conv, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    b.count(int(np.prod(b.shape)) * (w.size // w.shape[0]))
    window = conv_window(op, x.shape, w.shape)
    if any(window.before + window.after) and w.is_constant and not np.isfinite(w.array).all():
        raise Refused("a weight is not finite, and the kernels skip the padding that it would turn into NaN")
    return _convolved(b, window, op.group, (1, 1), x, w, bias)


@rule(ops.ConvTranspose, wish="channels last")
def conv_transpose(b: Builder, op: ops.ConvTranspose, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    """It is a convolution of the input, spread out by the strides, with the filters turned round."""
    b.count(x.size * (w.size // max(w.shape[0], 1)))
    window, (inputs, outputs, *kernel) = conv_transpose_window(op, x.shape, w.shape), w.shape
    turned = w.sliced([slice(None)] * 2 + [slice(None, None, -1)] * len(kernel))
    groups = turned.viewed(op.group, inputs // op.group, outputs, *kernel).permuted([0, 2, 1, *range(3, w.rank + 1)])
    filters = b.reshape(groups, [op.group * outputs, inputs // op.group, *kernel])
    before = tuple(extent - 1 - pad for extent, pad in zip(window.extents, window.before, strict=True))
    plain = replace(window, strides=(1,) * len(kernel), before=before)
    return _convolved(b, plain, op.group, in_plane(window.strides), x, filters, bias)


def filters_of(w: Tensor) -> Tensor:
    """As [out channel, ky, kx, in channel of the group]."""
    return w.viewed(*w.shape[:2], *in_plane(w.shape[2:])).permuted([0, 2, 3, 1])


def _convolved(
    b: Builder, window: Window, groups: int, spread: tuple[int, int], x: Tensor, w: Tensor, bias: Tensor | None
) -> Tensor:
    w, bias = filters_of(w), bias or b.constant(np.zeros(w.shape[0], FLOAT32), "bias")
    product = fused(b, w.array, bias.array, 1) if w.is_constant and bias.is_constant else None
    x, y = images(b, x)
    fields = window_fields(window, x, y)
    if product and spread == (1, 1) and (groups == 1 or groups == x.shape[1] == y.shape[1]):
        (products.conv_f32 if groups == 1 else products.depthwise_f32)(b, fields, product, x, y)
        return y
    if product:
        w, bias = b.constant(product.weights), b.constant(product.bias)
    settings = {"window": fields, "groups": groups, "spread_y": spread[0], "spread_x": spread[1]}
    params = Struct("grouped_f32_params", {**settings, **(product.bounds if product else UNBOUNDED)})
    b.call("grouped_conv_f32", params, b.packed(w, role="weights"), b.packed(bias, role="bias"), x, Out(y))
    return y
