"""Sums of products of 8-bit codes, in int32, which is exact or wraps as ONNX's integer products do.

The codes are multiplied as they are, and the epilogue makes up for the zero points:
sum (x - a)(w - c) = sum x w - a (sum w - count c) - c sum x.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from operator import neg

from aidge_onnx.backends.cpu.builder import Builder, Declined, constant
from aidge_onnx.backends.cpu.loops.reducing import SUM
from aidge_onnx.backends.cpu.loops.tensor import Tensor, filled, number
from aidge_onnx.backends.cpu.rules import winograd_integers
from aidge_onnx.backends.cpu.rules.convolution import convolve, layouts
from aidge_onnx.backends.cpu.rules.matrix import product
from aidge_onnx.backends.cpu.rules.reduction import reduced
from aidge_onnx.backends.cpu.rules.window import direct_convolution, framed, staged
from aidge_onnx.backends.cpu.rules.words import Factor, WordFormat, folded, in_words, is_zero, ones
from aidge_onnx.core.dtypes import FLOAT32, INT16, INT32
from aidge_onnx.core.sizes import is_fixed
from aidge_onnx.ops.window import Window

_MOST_WIDE_WEIGHTS = 1 << 16
"""So few are kept as int16, if they are multiplied as such. More are widened on the way, to spare the caches."""


def fits_int32(count: int, addend: int = 0) -> bool:
    """Whether every sum of so many products does."""
    return count * 255 * 255 + addend < 2**31


def integer_product(b: Builder, x: Factor, w: Factor, bias: Tensor | None = None) -> Tensor:
    """As `numpy.matmul`. `w` may have a zero point for each column."""
    if not x.codes.rank or w.codes.rank < 2 or x.codes.shape[-1] != w.codes.shape[-2]:
        raise Declined
    form, count = WordFormat.of(b.target), x.codes.shape[-1]
    x, w = x.recoded(b, form.first), w.recoded(b, form.second)
    left = b.stored(in_words(b, x.codes, x.codes.rank - 1, form.depth))
    right = b.stored(in_words(b, w.codes, w.codes.rank - 2, form.depth))
    times, length = partial(product, b, reducer=form.reducer), left.shape[-1]

    def column_sums() -> Tensor:
        if w.codes.weights:
            sums = constant(w.codes).sum(-2, INT32)
            return Tensor.of(sums[..., None, :] if left.rank > 1 else sums)
        return times(ones(form.first, form.depth).broadcast((1, length)[-left.rank :]), right)

    def row_sums() -> Tensor:
        return times(left, ones(form.second, form.depth).broadcast((length, 1)))

    corrections = _corrections(b, x.zero, w.zero, count, bias, row_sums, column_sums)
    return sum(corrections, times(left, right))


def integer_convolution(
    b: Builder, x: Factor, w: Factor, window: Window, groups: int, bias: Tensor | None = None
) -> Tensor:
    """`w` may have a zero point for each filter, and `bias` is shaped to broadcast over the result."""
    if groups == 1 and w.codes.weights and w.zero.weights and (sums := _by_shortcut(b, x, w, window)):
        return sums + bias if bias else sums
    form, (filters, inputs, *kernel) = WordFormat.of(b.target), w.codes.shape
    if form.first == INT16 and w.codes.weights and w.codes.size <= _MOST_WIDE_WEIGHTS:
        form = form._replace(second=INT16)
    if inputs == 1 or (groups > 1 and (inputs % form.depth or not is_zero(w.recoded(b, form.second).zero))):
        form = WordFormat(x.codes.dtype, INT16, 1)
    x, w = x.recoded(b, form.first), w.recoded(b, form.second)
    w = w._replace(codes=b.stored(w.codes))
    shape, spare = (x.codes.shape[0], filters, *window.output), -inputs % form.depth
    frame = partial(framed, b, window=window, fill=x.zero.cast(form.first), channels=spare)
    source, order = layouts(b, x.codes, shape, groups, window)
    if form.depth == 1:
        pixels = frame(x.codes, order=source)
    else:
        pixels = staged(b, in_words(b, frame(x.codes, order=None), 1, form.depth), [(0, 0)] * len(kernel), source)
    taps, by_filter = b.stored(in_words(b, w.codes, 1, form.depth)), (filters, *[1] * len(kernel))

    def times(taps: Tensor) -> Tensor:
        parts = partial(direct_convolution, pixels, taps, window, groups, form.reducer)
        return Tensor.deferred((shape[0], taps.shape[0], *shape[2:]), INT32, order, parts)

    def filter_sums() -> Tensor:
        if w.codes.weights:
            return Tensor.of(constant(w.codes).reshape(filters, -1).sum(1, INT32).reshape(by_filter))
        return b.stored(reduced(b, SUM, w.codes.cast(INT32), range(1, w.codes.rank))).reshaped(*by_filter)

    def window_sums() -> Tensor:
        return times(ones(form.second, form.depth).broadcast((1, *taps.shape[1:])))

    w_zero = w.zero.reshaped(*by_filter) if w.zero.rank else w.zero
    count = (inputs + spare) * math.prod(kernel)  # the spare channels hold the zero point, and so add nothing
    return sum(_corrections(b, x.zero, w_zero, count, bias, window_sums, filter_sums), times(taps))


def _by_shortcut(b: Builder, x: Factor, w: Factor, window: Window) -> Tensor | None:
    """The same sums for constant filters, where there is a quicker way to them."""
    if w.codes.shape[1] == 1 and math.prod(window.kernel) * 255 * 255 < 2**24:  # one channel fills no word
        return convolve(b, x.centred(b, FLOAT32), w.centred(b, FLOAT32), window, 1).cast(INT32)
    taps = w.centred(b, INT16)
    if WordFormat.of(b.target).first == INT16 and (plan := winograd_integers.plan(b.target, x.codes, taps, window)):
        return winograd_integers.convolve(b, x.centred(b, INT16), taps, window, plan)
    return None


def _corrections(
    b: Builder,
    x_zero: Tensor,
    w_zero: Tensor,
    count: int,
    bias: Tensor | None,
    x_sums: Callable[[], Tensor],
    w_sums: Callable[[], Tensor],
) -> list[Tensor]:
    """What is added to the sums of products of the codes."""
    if not is_zero(x_zero):
        terms = filled(count, INT32) if is_fixed(count) else b.stored(number(count).cast(INT32))
        centred = folded(lambda sums, terms, c: sums - terms * c, b.stored(w_sums()), terms, w_zero)
        bias = folded(lambda sums, a, bias: bias - a * sums, centred, x_zero, bias or filled(0, INT32))
    by_row = [] if is_zero(w_zero) else [b.stored(x_sums()) * folded(neg, w_zero)]
    return [*by_row, bias] if bias else by_row
