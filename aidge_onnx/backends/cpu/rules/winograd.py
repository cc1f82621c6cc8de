"""Winograd's convolution of floats.

Where it would harm the result, which `winograd_safety` tells, or where that is not finite, the direct sums run.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

from aidge_onnx.backends.cpu.builder import Builder, constant
from aidge_onnx.backends.cpu.loops.reducing import dot_last
from aidge_onnx.backends.cpu.loops.tensor import Part, Tensor
from aidge_onnx.backends.cpu.loops.weights import recipe_step
from aidge_onnx.backends.cpu.native.maths import finite
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.backends.cpu.rules import winograd_tiles as tiles
from aidge_onnx.backends.cpu.rules.window import channels_last, direct_convolution, framed
from aidge_onnx.backends.cpu.rules.winograd_safety import is_diffuse, require_even_tiles
from aidge_onnx.backends.cpu.rules.winograd_tiles import Pairs, Tiling
from aidge_onnx.core.dtypes import FLOAT32, Array
from aidge_onnx.ops.window import Window

_PAIRS = {4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}
"""By the size of a tile. They keep the rounding low."""
_LONGEST_SIDE = 6
"""A longer tile rounds too much to be used along several axes."""
_PRODUCTS_PER_LANE = 2


def plan(target: Target, x: Tensor, w: Tensor, window: Window) -> tuple[Tiling, ...] | None:
    if w.weights is None or w.dtype != FLOAT32:
        return None
    best = tiles.fastest(
        target, x, w, window, filter(_rounds_little, tiles.choices(window, _PAIRS)), _PRODUCTS_PER_LANE
    )
    return best if best and is_diffuse(constant(w)) else None


def _rounds_little(tilings: Sequence[Tiling]) -> bool:
    sides = [t.points for t in tilings]
    return not math.prod(sides) > max(sides) > _LONGEST_SIDE


def convolve(b: Builder, x: Tensor, w: Tensor, window: Window, tilings: Sequence[Tiling]) -> Tensor:
    assert w.weights
    (outputs, inputs), points, order = w.shape[:2], math.prod(t.points for t in tilings), channels_last(x.rank)
    x = framed(b, x, window, order, spans=[t.span for t in tilings])
    axes = tuple((t.pairs, t.taps) for t in tilings if t.points > 1)
    kernel = Tensor.of(w.weights.then(_evaluated_kernel, axes, shape=(points, inputs, outputs))).transposed((0, 2, 1))

    def multiply(evaluated: Tensor) -> Tensor:
        return dot_last(1, evaluated, kernel.reshaped(points, 1, outputs, inputs))

    def parts() -> Iterator[Part]:
        require_even_tiles(b, x, w, tilings)
        method = tiles.Method(FLOAT32, multiply, lambda pairs: [1] * (len(pairs) + 2), finite)
        yield from tiles.by_tiles(b, x, outputs, tilings, method)

    detour = partial(direct_convolution, x, w, window, 1)
    return Tensor.deferred((x.shape[0], outputs, *window.output), FLOAT32, order, parts, detour)


@recipe_step
def _evaluated_kernel(w: Array, axes: tuple[tuple[Pairs, int], ...]) -> Array:
    return tiles.evaluated_kernel(
        w, (tiles.powers(pairs, taps) / tiles.denominators(pairs)[:, None] for pairs, taps in axes)
    )
