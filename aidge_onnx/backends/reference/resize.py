import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from aidge_onnx.backends.reference.operands import expect_shape
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, FLOATS, INTEGERS, Array, DType
from aidge_onnx.core.limits import check_size
from aidge_onnx.ops.resize import AffineGrid, GridSample, Resize, Sampling, Upsample, cubic_weights, samplings

_FAR = 2.0**40


@register_forward(Resize, "reference")
def resize(
    op: Resize, x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None
) -> Array:
    if op.mode != "nearest" and x.dtype.kind in "bO":
        raise ValueError(f"booleans and strings cannot take the mode {op.mode!r}")
    tables = samplings(op, x.shape, roi, scales, sizes, FLOAT32 if x.dtype == FLOAT32 else FLOAT64)
    check_size([len(tables[axis].indices) if axis in tables else n for axis, n in enumerate(x.shape)], x.itemsize)
    y = x
    # Shrinking first keeps every intermediate no larger than the input or the output.
    for axis in sorted(tables, key=lambda axis: len(tables[axis].indices) > x.shape[axis]):
        y = y.take(tables[axis].indices[:, 0], axis) if op.mode == "nearest" else _interpolated(y, tables[axis], axis)
    if x.dtype in INTEGERS and y.dtype != x.dtype:
        y = _as_integers(op, y, x.dtype)
    for axis, table in tables.items():
        if table.outside.any():
            np.moveaxis(y, axis, 0)[table.outside] = np.array(op.extrapolation_value).astype(x.dtype)
    return y


def _interpolated(x: Array, table: Sampling, axis: int) -> Array:
    weights = table.weights.T.reshape(*table.weights.T.shape, *[1] * (x.ndim - 1 - axis))
    y: Array = x.take(table.indices[:, 0], axis) * weights[0]
    for indices, weight in zip(table.indices.T[1:], weights[1:], strict=True):
        y += x.take(indices, axis) * weight
    return y


def _as_integers(op: Resize, y: Array, dtype: DType) -> Array:
    """The specification does not say how to round. As in onnxruntime, plain linear interpolation truncates."""
    y = np.trunc(y.round(6)) if op.mode == "linear" and not op.antialias else np.rint(y)
    return np.asarray(y.clip(np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


@register_forward(Upsample, "reference")
def upsample(op: Upsample, x: Array, scales: Array) -> Array:
    if (scales < 1).any():
        raise ValueError(f"its scales must be at least 1, not {scales.tolist()}")
    return resize(op.as_resize, x, None, scales)


@register_forward(GridSample, "reference")
def grid_sample(op: GridSample, x: Array, grid: Array) -> Array:
    if x.ndim < 3 or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), x.ndim - 2):
        raise ValueError(f"a grid of shape {list(grid.shape)} does not fit images of shape {list(x.shape)}")
    if op.mode != "nearest" and x.dtype.kind == "O":
        raise ValueError(f"strings cannot take the mode {op.mode!r}")
    axes = zip(np.moveaxis(grid, -1, 0)[::-1], x.shape[2:], strict=True)
    y = sample(x, [(g + 1) / 2 * (n - 1) if op.align_corners else ((g + 1) * n - 1) / 2 for g, n in axes], op)
    if x.dtype in INTEGERS and y.dtype != x.dtype:
        y = y.clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return y.astype(x.dtype, copy=False)


def sample(x: Array, coordinates: Sequence[Array], how: GridSample | None = None) -> Array:
    """[batch, channel, *points] for the pixel coordinates [batch, *points] of each axis. By default it is linear."""
    how, points = how or GridSample(), coordinates[0].shape[1:]
    check_size((*x.shape[:2], *points), x.itemsize)
    # Channels last, so that a point is one run of memory; and one more element on each axis, for what is outside.
    pixels: Array = np.full(
        (len(x), *(n + 1 for n in x.shape[2:]), x.shape[1]), "" if x.dtype.kind == "O" else 0, x.dtype
    )
    pixels[:, *map(slice, x.shape[2:])] = np.moveaxis(x, 1, -1)
    batch = np.arange(len(x)).reshape(-1, *[1] * len(points))
    taps = [_taps(how, along, size) for along, size in zip(coordinates, x.shape[2:], strict=True)]
    if how.mode == "nearest":
        return np.asarray(np.moveaxis(pixels[batch, *(index for ((index, _),) in taps)], -1, 1))
    terms = (
        pixels[batch, *(index for index, _ in corner)] * np.asarray(math.prod(w for _, w in corner))[..., None]
        for corner in product(*taps)
    )
    return np.asarray(np.moveaxis(sum(terms, next(terms)), -1, 1))


def _taps(how: GridSample, coordinates: Array, size: int) -> list[tuple[Array, Array]]:
    """The indices that contribute along one axis, each with its weight."""
    coordinates = coordinates.clip(-_FAR, _FAR)
    if how.mode == "nearest":
        return [(_within(how, np.rint(coordinates), size), np.ones_like(coordinates))]
    below, taps = np.floor(coordinates), []
    for step in (0, 1) if how.mode == "linear" else (-1, 0, 1, 2):
        distance = np.abs(coordinates - below - step)
        weights = 1 - distance if how.mode == "linear" else cubic_weights(distance, -0.75)
        taps.append((_within(how, below + step, size), weights))
    return taps


def _within(how: GridSample, positions: Array, size: int) -> Array:
    """Where a position reads. The index `size` stands for zero padding."""
    indices = np.nan_to_num(positions, nan=-1).astype(np.int64)
    if how.padding_mode == "zeros":
        return np.where((indices >= 0) & (indices < size), indices, size)
    if how.padding_mode == "reflection":
        mirror = 2 * size - (2 if how.align_corners else 1)
        indices %= max(mirror if how.align_corners else mirror + 1, 1)
        indices = np.minimum(indices, mirror - indices)
    return np.asarray(indices.clip(0, size - 1))


@register_forward(AffineGrid, "reference", FLOATS)
def affine_grid(op: AffineGrid, theta: Array, size: Array) -> Array:
    batch, _, *sizes = size.tolist()
    expect_shape("theta", theta, (batch, len(sizes), len(sizes) + 1))
    check_size((batch, *sizes, len(sizes) + 1), 8)
    axes = [np.linspace(-1, 1, n) if op.align_corners else (2 * np.arange(n) + 1) / n - 1 for n in sizes]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(sizes)], axis=-1)
    return np.asarray(np.einsum("...j,nij->n...i", points, theta), theta.dtype)
