"""The calls of the kernels that do most of the work: how their weights lie, and what scratch they need.

They get constant weights, and packed tensors with the channels last. For int8, the weights have no zero point and all
sums fit int32. Weights come as [out channel, ky, kx, in channel of the group], or as [column, depth].
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from aidge_onnx.core.dtypes import Array
from aidge_onnx.export_c.builder import Builder
from aidge_onnx.export_c.calls import Out, Struct, Table
from aidge_onnx.export_c.tensors import Tensor

Fields = Mapping[str, int]
"""Of a struct in the library."""


@dataclass(frozen=True)
class Requantizing:
    x_zero: int
    bias: Array
    factors: Sequence[tuple[int, int]]
    """A multiplier and a shift: one for all, or one for each channel."""
    coding: Fields


def conv_f32(
    b: Builder, window: Fields, w: Array, bias: Array, bounds: tuple[float, float], x: Tensor, y: Tensor
) -> None:
    params = Struct("conv_f32_params", {"window": window, "low": bounds[0], "high": bounds[1]})
    b.call("conv_f32", params, b.constant(w, "weights"), b.constant(bias, "bias"), x, Out(y))


def depthwise_f32(
    b: Builder, window: Fields, w: Array, bias: Array, bounds: tuple[float, float], x: Tensor, y: Tensor
) -> None:
    params = Struct("conv_f32_params", {"window": window, "low": bounds[0], "high": bounds[1]})
    b.call("depthwise_f32", params, b.constant(w.transpose(1, 2, 3, 0), "weights"), b.constant(bias, "bias"), x, Out(y))


def dense_f32(b: Builder, rows: int, w: Array, bias: Array, bounds: tuple[float, float], x: Tensor, y: Tensor) -> None:
    fields = {"rows": rows, "depth": w.shape[1], "columns": len(w), "low": bounds[0], "high": bounds[1]}
    b.call(
        "dense_f32", Struct("dense_f32_params", fields), b.constant(w, "weights"), b.constant(bias, "bias"), x, Out(y)
    )


def conv_s8(b: Builder, window: Fields, w: Array, q: Requantizing, x: Tensor, y: Tensor) -> None:
    _call_s8(b, "conv_s8", "conv_s8_params", {"window": window}, w, q, x, y)


def depthwise_s8(b: Builder, window: Fields, w: Array, q: Requantizing, x: Tensor, y: Tensor) -> None:
    _call_s8(b, "depthwise_s8", "conv_s8_params", {"window": window}, w.transpose(1, 2, 3, 0), q, x, y)


def dense_s8(b: Builder, rows: int, w: Array, q: Requantizing, x: Tensor, y: Tensor) -> None:
    _call_s8(b, "dense_s8", "dense_s8_params", {"rows": rows, "depth": w.shape[1], "columns": len(w)}, w, q, x, y)


def _call_s8(
    b: Builder, kernel: str, struct: str, sizes: Mapping[str, object], w: Array, q: Requantizing, x: Tensor, y: Tensor
) -> None:
    params = Struct(struct, {**sizes, "x_zero": q.x_zero, "per_channel": len(q.factors) > 1, "y": q.coding})
    constants = b.constant(w, "weights"), b.constant(q.bias, "bias"), Table("factor", q.factors, "factors")
    b.call(kernel, params, *constants, x, Out(y))
