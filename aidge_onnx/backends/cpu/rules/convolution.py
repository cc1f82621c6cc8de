"""Convolutions, as sums of products over windows. Their results are channels-last unless the channels are few."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

from aidge_onnx.backends.cpu.builder import Builder, Declined
from aidge_onnx.backends.cpu.loops.nest import typical
from aidge_onnx.backends.cpu.loops.tensor import Axis, Part, Tensor, filled
from aidge_onnx.backends.cpu.rulebook import rule
from aidge_onnx.backends.cpu.rules import winograd
from aidge_onnx.backends.cpu.rules.matrix import checked_finite, operand
from aidge_onnx.backends.cpu.rules.normalization import per_channel
from aidge_onnx.backends.cpu.rules.window import channels_last, correlation, direct_convolution, framed, staged
from aidge_onnx.core.dtypes import FLOATS
from aidge_onnx.core.sizes import Span, is_fixed, larger
from aidge_onnx.ops.convolution import Conv, ConvTranspose, conv_transpose_window, conv_window
from aidge_onnx.ops.window import Window

_MOST_PHASES = 64


@rule(Conv, dtypes=FLOATS)
def conv(b: Builder, op: Conv, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    window, w = conv_window(op, x.shape, w.shape), operand(b, w)
    if op.group == 1 and (plan := winograd.plan(b.target, x, w, window)):
        return _biased(b, winograd.convolve(b, x, w, window, plan), bias)
    return _biased(b, convolve(b, x, w, window, op.group), bias)


def convolve(b: Builder, x: Tensor, w: Tensor, window: Window, groups: int) -> Tensor:
    shape = x.shape[0], w.shape[0], *window.output
    source, order = layouts(b, x, shape, groups, window)
    x = framed(b, x, window, source)
    return Tensor.deferred(shape, x.dtype, order, partial(direct_convolution, x, w, window, groups))


def layouts(
    b: Builder, x: Tensor, shape: Sequence[int], groups: int, window: Window
) -> tuple[Sequence[int] | None, Sequence[int]]:
    """Those of the input, or None if any will do, and of the output: whichever fills the lanes better."""

    def filling(size: int) -> float:
        spare = -size % b.target.lanes if is_fixed(size) else b.target.lanes // 2
        return typical(size) / (typical(size) + spare)

    width, stride = next(
        ((n, s) for n, s in zip(window.output[::-1], window.strides[::-1], strict=True) if n > 1), (1, 1)
    )
    is_depthwise, planar = groups == shape[1] > 1, tuple(range(x.rank))
    if 0.8 * filling(width) / min(stride, 3) > filling(groups if is_depthwise else shape[1] // groups):
        return planar if math.prod(window.kernel) > 1 else None, planar
    return channels_last(x.rank) if is_depthwise or x.shape[1] > 4 else None, channels_last(x.rank)


def _biased(b: Builder, y: Tensor, bias: Tensor | None) -> Tensor:
    return y + per_channel(b, y, bias) if bias else y


class _Phase(NamedTuple):
    """Along one axis of a transposed convolution, the outputs that meet the same taps form a plain convolution."""

    outputs: Span
    taps: range
    first: int
    """The input that the first output meets at the first tap."""
    dilation: int


def _phases(window: Window, axis: int) -> Iterator[_Phase]:
    stride, dilation, before = window.strides[axis], window.dilations[axis], window.before[axis]
    step = stride // math.gcd(stride, dilation)
    for start in range(min(stride, window.output[axis])):
        met = [k for k in range(window.kernel[axis]) if (start + before - k * dilation) % stride == 0]
        taps = range(met[-1], met[0] - 1, -step) if met else range(0)
        first = (start + before - met[-1] * dilation) // stride if met else 0
        yield _Phase(Span(start, window.output[axis], stride), taps, first, step * dilation // stride)


@rule(ConvTranspose, dtypes=FLOATS)
def conv_transpose(b: Builder, op: ConvTranspose, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    window, shape, groups = conv_transpose_window(op, x.shape, w.shape), b.result.dims, op.group
    if math.prod(window.strides) > _MOST_PHASES:
        raise Declined
    phases = [list(_phases(window, axis)) for axis in range(x.rank - 2)]
    spatial = [
        (
            max(0, *(-p.first for p in own)),
            reduce(larger, (p.first + (len(p.taps) - 1) * p.dilation + p.outputs.length - size for p in own), 0),
        )
        for own, size in zip(phases, x.shape[2:], strict=True)
    ]
    widest = [own[0] for own in phases]
    plain = Window(window.kernel, (1,) * len(widest), (), (), (), tuple(p.outputs.length for p in widest))
    source, order = layouts(b, x, shape, groups, plain)
    x, w = staged(b, x, spatial, source), operand(b, w)
    if any(map(any, spatial)):  # the padding stands for terms that do not exist, so it must not meet an infinity
        w = checked_finite(b, w)
    w = w.reshaped(groups, w.shape[0] // groups, *w.shape[1:]).transposed([0, 2, 1, *range(3, w.rank + 1)])

    def part(chosen: Sequence[_Phase]) -> Part:
        sizes = shape[0], groups, shape[1] // groups, *(p.outputs.length for p in chosen)
        sums = filled(0, x.dtype, sizes)
        if all(p.taps for p in chosen):
            axes = list(enumerate(chosen, 2))
            view = [*(Axis(p.outputs.length, i) for i, p in axes), *(Axis(len(p.taps), i, p.dilation) for i, p in axes)]
            start = {i: p.first + spatial[i - 2][0] for i, p in axes}
            windows = x.view([Axis(x.shape[0], 0), Axis(x.shape[1], 1), *view], start)
            sums = correlation(windows, w.sliced({i + 1: p.taps for i, p in axes}))
        return [(lambda y: y.sliced({i: p.outputs for i, p in enumerate(chosen, 2)}).reshaped(*sizes), sums)]

    return _biased(b, Tensor.deferred(shape, x.dtype, order, lambda: map(part, product(*phases))), bias)
