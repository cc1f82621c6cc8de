"""Where Winograd's convolution is harmless.

Each output takes on rounding from its whole tile, where the direct sum rounds only the terms that it reads. So the
method is as good as long as every output reads terms of about the tile's size. That is asked of the weights once, and
of the data on each call.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import ge, or_

import numpy as np

from aidge_onnx.backends.cpu.builder import Builder
from aidge_onnx.backends.cpu.loops.expressions import Reducer
from aidge_onnx.backends.cpu.loops.reducing import reduce_last
from aidge_onnx.backends.cpu.loops.tensor import Axis, Tensor, apply, number
from aidge_onnx.backends.cpu.loops.weights import recipe_step
from aidge_onnx.backends.cpu.native.code import Reg
from aidge_onnx.backends.cpu.native.maths import at_least
from aidge_onnx.backends.cpu.rules.window import channels_last
from aidge_onnx.backends.cpu.rules.winograd_tiles import Tiling
from aidge_onnx.core.dtypes import BOOL, Array
from aidge_onnx.core.sizes import Span, is_fixed

_MOST_CONTRAST = 16
"""How much larger a tile's largest term may be than the largest that one of its outputs reads."""
_WEAKEST_TAP = 2.0**-6
_NEGLIGIBLE = 2.0**-10
_MOST_NEGLIGIBLE = 1 / 3
_WHOLE_BITS = 12
_PEAK = Reducer(at_least, lambda dtype: 0)


def is_diffuse(w: Array) -> bool:
    """Whether each filter spreads over its taps and channels, as trained ones do.

    One that is pruned, or designed to pick, shift or count, has zeros or is made of small whole numbers of one unit.
    It does not read what other filters do, and its direct sums are often exact.
    """
    filters, peaks = _filters(w)
    if not (len(filters) and np.isfinite(peaks).all()):
        return False
    units = np.ldexp(filters, _WHOLE_BITS - np.frexp(peaks)[1])
    return bool(
        (filters.all((0, 2)) | ~filters.any((0, 2))).all()  # a channel is read by all, or by none
        and (filters.max(1, keepdims=True) >= peaks * _WEAKEST_TAP).all()
        and (filters < peaks * _NEGLIGIBLE).mean((1, 2)).max() <= _MOST_NEGLIGIBLE
        and (units != np.rint(units)).any((1, 2)).all()
    )


def _filters(w: Array) -> tuple[Array, Array]:
    """The sizes [filter, channel, tap] of the filters that are not all zero, and the largest of each."""
    sizes = np.abs(w).reshape(*w.shape[:2], -1)
    peaks = sizes.max((1, 2), keepdims=True)
    live = peaks.ravel() != 0
    return sizes[live], peaks[live]


@recipe_step
def _channel_weights(w: Array) -> Array:
    filters, peaks = _filters(w)
    return np.asarray((filters / peaks).mean((0, 2)))


def require_even_tiles(b: Builder, x: Tensor, w: Tensor, tilings: Sequence[Tiling]) -> None:
    """Add loops that fail on an outlier in the padded `x`, or on the edge of a hole, such as a mask leaves."""
    assert w.weights
    weighted = x.transposed(channels_last(x.rank)) * Tensor.of(w.weights.then(_channel_weights, shape=x.shape[1:2]))
    pixels = b.stored(reduce_last(1, _PEAK, apply(abs, weighted)))

    def peaks(outputs: Sequence[int], reach: Sequence[int]) -> Tensor:
        """[batch, tile, output, phase, tile, ...]: of the pixels within `reach` of each of these outputs."""
        positions, taps = [Axis(x.shape[0], 0)], []
        for axis, (t, count, length) in enumerate(zip(tilings, outputs, reach, strict=True), 1):
            positions += [Axis(t.tiles, axis, t.span), Axis(count, axis, t.dilation), Axis(t.dilation, axis)]
            taps.append(Axis(length, axis, t.dilation))
        return reduce_last(len(taps), _PEAK, pixels.view([*positions, *taps]))

    def even(window: Reg, tile: Reg, *beyond: Reg) -> Reg:
        holds = reduce(or_, beyond, window * _MOST_CONTRAST >= tile)
        holds.code.require(holds)
        return holds

    tiles = b.stored(peaks([1] * len(tilings), [t.points for t in tilings]))
    windows = peaks([t.outputs for t in tilings], [t.taps for t in tilings])
    beyond = [  # the last tiles reach past the result
        _beyond(b, t).reshaped(t.tiles, t.outputs, t.dilation, *[1, 1, 1] * later)
        for later, t in enumerate(reversed(tilings))
    ]
    b.stored(apply(even, windows, tiles, *beyond, dtype=BOOL))


def _beyond(b: Builder, t: Tiling) -> Tensor:
    if is_fixed(t.size):
        return Tensor.of(np.arange(t.tiles * t.span) >= t.size)
    return b.stored(apply(ge, Tensor.counting(Span(0, t.tiles * t.span)), number(t.size), dtype=BOOL))
