"""Winograd's convolution of 8-bit codes, which is exact. It pays where the target multiplies them as int16 anyway.

The evaluated input and kernel fit int16. Nothing is divided on the way, so a multiple of the result comes out,
which may have wrapped in int32. The odd part of that factor has an inverse modulo 2^32, and the rest is a shift.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cache, partial

import numpy as np

from aidge_onnx.backends.cpu.builder import Builder, constant
from aidge_onnx.backends.cpu.loops.reducing import reduce_last
from aidge_onnx.backends.cpu.loops.tensor import Tensor
from aidge_onnx.backends.cpu.loops.weights import recipe_step
from aidge_onnx.backends.cpu.native.code import Reg
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.backends.cpu.rules import winograd_tiles as tiles
from aidge_onnx.backends.cpu.rules.window import channels_last, framed
from aidge_onnx.backends.cpu.rules.winograd_tiles import Pairs, Tiling
from aidge_onnx.backends.cpu.rules.words import WordFormat, in_words
from aidge_onnx.core.dtypes import INT16, INT32, Array
from aidge_onnx.ops.window import Window

_PAIRS = {4: (1.0,), 6: (1.0, 2.0)}
"""By the size of a tile."""
_LARGEST_INPUT = 255
_PRODUCTS_PER_LANE = 3
_WORDS = WordFormat(INT16, INT16, 2)


def plan(target: Target, x: Tensor, w: Tensor, window: Window) -> tuple[Tiling, ...] | None:
    """`w` is int16: its codes less their zero points."""
    choose = partial(tiles.fastest, target, x, w, window, products_per_lane=_PRODUCTS_PER_LANE)
    if w.weights is None or w.shape[1] % _WORDS.depth or not choose(tiles.choices(window, _PAIRS)):
        return None
    magnitudes = np.abs(constant(w)).reshape(w.shape[0], -1)
    largest_tap, largest_sum = int(magnitudes.max()), _LARGEST_INPUT * int(magnitudes.sum(1, np.int64).max())

    def fits(tilings: Sequence[Tiling]) -> bool:
        evaluated = (
            _LARGEST_INPUT * _growth(tiles.for_input(t.pairs) for t in tilings if t.points > 1),
            largest_tap * _growth(tiles.powers(t.pairs, t.taps) for t in tilings),
        )
        return max(evaluated) <= np.iinfo(INT16).max and largest_sum << _factor(tilings)[1] <= np.iinfo(INT32).max

    return choose(filter(fits, tiles.choices(window, _PAIRS)))


def _growth(matrices: Iterable[Array]) -> float:
    return math.prod(float(np.abs(matrix).sum(1).max()) for matrix in matrices)


def convolve(b: Builder, x: Tensor, w: Tensor, window: Window, tilings: Sequence[Tiling]) -> Tensor:
    assert w.weights
    (outputs, inputs), points, order = w.shape[:2], math.prod(t.points for t in tilings), channels_last(x.rank)
    x = framed(b, x, window, order, spans=[t.span for t in tilings])
    axes = tuple((t.pairs, t.taps) for t in tilings if t.points > 1)
    kernel = Tensor.of(w.weights.then(_evaluated_codes, axes, shape=(points, inputs, outputs)))
    words = (
        in_words(b, kernel, 1, _WORDS.depth).transposed((0, 2, 1)).reshaped(points, 1, outputs, inputs // _WORDS.depth)
    )

    def multiply(evaluated: Tensor) -> Tensor:
        return reduce_last(1, _WORDS.reducer, in_words(b, evaluated, 3, _WORDS.depth), words)

    method = tiles.Method(INT32, multiply, _shares, partial(_divided, *_factor(tilings)))
    parts = partial(tiles.by_tiles, b, x, outputs, tilings, method)
    return Tensor.deferred((x.shape[0], outputs, *window.output), INT32, order, parts)


@cache
def _shares(pairs: Pairs) -> list[int]:
    """One over each denominator, times the least number that makes them all whole. That is the last share."""
    at_zero, *others, at_infinity = map(round, tiles.denominators(pairs))
    distinct = at_zero, *others[::2], at_infinity
    return [math.lcm(*distinct) // denominator for denominator in distinct]


def _factor(tilings: Sequence[Tiling]) -> tuple[int, int]:
    """By which the result is too large, as its odd part and its power of two."""
    factor = math.prod(_shares(t.pairs)[-1] for t in tilings)
    shift = (factor & -factor).bit_length() - 1
    return factor >> shift, shift


def _divided(odd: int, shift: int, multiple: Reg) -> Reg:
    return multiple * int(np.array(pow(odd, -1, 2**32)).astype(INT32)) >> shift


@recipe_step
def _evaluated_codes(w: Array, axes: tuple[tuple[Pairs, int], ...]) -> Array:
    return tiles.evaluated_kernel(w, (tiles.powers(pairs, taps) for pairs, taps in axes)).astype(INT16)
