"""The calls of the kernels in kernels/products, which do most of the work: how their weights lie, and their scratch.

They get constant weights, and packed tensors with the channels last. Weights come as [out channel, ky, kx, in channel
of the group], or as [column, depth].
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aidge_onnx.core.dtypes import Array
from aidge_onnx.export_c.builder import Builder
from aidge_onnx.export_c.calls import Out, Struct, Table
from aidge_onnx.export_c.tensors import Tensor

Fields = Mapping[str, int]
"""Of a struct in the library."""
_WORD = 4
_POINTWISE = {
    **dict.fromkeys(["kernel_height", "kernel_width", "stride_y", "stride_x", "dilation_y", "dilation_x"], 1),
    **dict.fromkeys(["pad_top", "pad_left"], 0),
}


@dataclass(frozen=True)
class FloatProduct:
    weights: Array
    bias: Array
    bounds: Mapping[str, float]
    """The fields `low` and `high`."""


@dataclass(frozen=True)
class IntegerProduct:
    """Its inputs and results are both int8 or both uint8, and all its sums fit int32."""

    weights: Array
    """As int8, without a zero point."""
    x_zero: int
    bias: Array
    factors: Sequence[tuple[int, int]]
    """A multiplier and a shift: one for all, or one for each channel."""
    coding: Fields


def conv_f32(b: Builder, window: Fields, product: FloatProduct, x: Tensor, y: Tensor) -> None:
    if _is_pointwise(window):  # one long row has the fewest pixels left over by its tiles
        window = _row(y.size // window["out_channels"], window["in_channels"], window["out_channels"])
    params = Struct("conv_f32_params", {"window": window, **product.bounds})
    b.call("conv_f32", params, *_constants(b, _tiled(product.weights, 4, 1), product.bias), x, Out(y))


def depthwise_f32(b: Builder, window: Fields, product: FloatProduct, x: Tensor, y: Tensor) -> None:
    params = Struct("conv_f32_params", {"window": window, **product.bounds})
    constants = _constants(b, np.moveaxis(product.weights, 0, -1), product.bias)
    b.call("depthwise_f32", params, *constants, x, Out(y), b.scratch(2 * _WORD * product.weights[0].size))


def dense_f32(b: Builder, rows: int, product: FloatProduct, x: Tensor, y: Tensor) -> None:
    columns, depth = product.weights.shape
    params = Struct("dense_f32_params", {"rows": rows, "depth": depth, "columns": columns, **product.bounds})
    b.call("dense_f32", params, *_constants(b, _tiled(product.weights, 4, 1), product.bias), x, Out(y))


def conv_integer(b: Builder, window: Fields, product: IntegerProduct, x: Tensor, y: Tensor) -> None:
    w, bias = _tiled(product.weights, 2, 4), _filled(product.bias, 2)
    blocks, sums = 4 * _WORD * w.shape[1], 2 * _WORD * bias.size
    settings = _settings(b, "conv_s8_params", {"window": window}, product, w, bias)
    b.call(f"conv_{x.word}", *settings, x, Out(y), b.scratch(blocks + sums))


def depthwise_integer(b: Builder, window: Fields, product: IntegerProduct, x: Tensor, y: Tensor) -> None:
    taps, sums = 2 * _WORD * product.weights[0].size, _WORD * product.bias.size
    w = np.moveaxis(product.weights, 0, -1)
    settings = _settings(b, "conv_s8_params", {"window": window}, product, w, product.bias)
    b.call(f"depthwise_{x.word}", *settings, x, Out(y), b.scratch(taps + sums))


def dense_integer(b: Builder, rows: int, product: IntegerProduct, x: Tensor, y: Tensor) -> None:
    columns, depth = product.weights.shape
    if rows > 1:  # a convolution widens each weight once for two rows
        conv_integer(b, _row(rows, depth, columns), product, x, y)
        return
    w, bias = _tiled(product.weights, 4, 4), _filled(product.bias, 4)
    settings = _settings(b, "dense_s8_params", {"depth": depth, "columns": columns}, product, w, bias)
    b.call(f"dense_{x.word}", *settings, x, Out(y))


def _settings(
    b: Builder, struct: str, sizes: Mapping[str, object], product: IntegerProduct, w: Array, bias: Array
) -> tuple[Struct, Tensor, Tensor, Table]:
    fields = {**sizes, "x_zero": product.x_zero, "per_channel": len(product.factors) > 1, "y": product.coding}
    return Struct(struct, fields), *_constants(b, w, bias), Table("factor", product.factors, "factors")


def _constants(b: Builder, w: Array, bias: Array) -> tuple[Tensor, Tensor]:
    return b.constant(w, "weights"), b.constant(bias, "bias")


def _tiled(w: Array, filters: int, depth: int) -> Array:
    """Tiles of so many filters by so many of their weights, in the order in which a kernel reads them."""
    whole = _filled(w.reshape(len(w), -1), filters, depth)
    return whole.reshape(len(whole) // filters, filters, -1, depth).swapaxes(1, 2)


def _filled(x: Array, *multiples: int) -> Array:
    return np.pad(x, [(0, -size % multiple) for size, multiple in zip(x.shape, multiples, strict=True)])


def _is_pointwise(window: Fields) -> bool:
    keeps_size = all(window[f"in_{axis}"] == window[f"out_{axis}"] for axis in ("height", "width"))
    return keeps_size and all(window[name] == number for name, number in _POINTWISE.items())


def _row(pixels: int, in_channels: int, out_channels: int) -> Fields:
    """The window of a pointwise convolution of one row."""
    sizes = {"batch": 1, "in_height": 1, "in_width": pixels, "in_channels": in_channels}
    return {**sizes, "out_height": 1, "out_width": pixels, "out_channels": out_channels, **_POINTWISE}
