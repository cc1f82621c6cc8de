"""Operators that only move elements: each gradient goes back to where its element came from."""

from itertools import accumulate

import numpy as np

from aidge_onnx.backends.backward import register_backward
from aidge_onnx.backends.registry import FORWARD, REFERENCE
from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.dtypes import INT64, Array
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops.cast import Cast, CastLike, Convert
from aidge_onnx.ops.indexing import Gather
from aidge_onnx.ops.movement import (
    Concat,
    DepthToSpace,
    Expand,
    Flatten,
    Pad,
    Reshape,
    Slice,
    SpaceToDepth,
    Split,
    Squeeze,
    Tile,
    Transpose,
    Unsqueeze,
    slices,
)


def same_order(op: Operator, dy: Array, x: Array, *settings: Array | None) -> Array:
    return dy.reshape(x.shape)


for _op_class in (Identity, Cast, CastLike, Convert, Reshape, Flatten, Squeeze, Unsqueeze):
    register_backward(_op_class, "reference")(same_order)


@register_backward(Expand, "reference")
def expand(op: Expand, dy: Array, x: Array, shape: Array) -> Array:
    return dy


@register_backward(Transpose, "reference")
def transpose(op: Transpose, dy: Array, x: Array) -> Array:
    return dy.T if op.perm is None else dy.transpose(np.argsort(np.mod(op.perm, x.ndim)))


@register_backward(Slice, "reference")
def slice_(op: Slice, dy: Array, x: Array, starts: Array, ends: Array, *others: Array | None) -> Array:
    dx = np.zeros(x.shape, dy.dtype)
    dx[slices(x.shape, starts, ends, *others)] = dy
    return dx


@register_backward(Concat, "reference")
def concat(op: Concat, dy: Array, *inputs: Array) -> tuple[Array, ...]:
    return tuple(np.split(dy, list(accumulate(x.shape[op.axis] for x in inputs[:-1])), op.axis))


@register_backward(Split, "reference")
def split(op: Split, dy: Array, x: Array, lengths: Array | None = None, *, dys: list[Array | None]) -> Array:
    sizes = op.lengths(x.shape[op.axis], lengths, len(dys))
    parts = np.split(np.zeros_like(x), list(accumulate(sizes))[:-1], op.axis)
    return np.concatenate([zeros if dy is None else dy for zeros, dy in zip(parts, dys, strict=True)], op.axis)


def scatter_add(indices: Array, dy: Array, size: int) -> Array:
    """The sum of `dy` at each of `size` indices."""
    return np.bincount(indices.ravel(), dy.ravel(), size)


def traced(op: Operator, dy: Array, x: Array, *settings: Array | None) -> Array:
    """The forward kernel, run on the elements' positions, tells where each came from."""
    return scatter_add(_origins(op, x, *settings), dy, x.size).reshape(x.shape)


for _traceable in (Gather, Tile, DepthToSpace, SpaceToDepth):
    register_backward(_traceable, "reference")(traced)


@register_backward(Pad, "reference")
def pad(
    op: Pad, dy: Array, x: Array, pads: Array, value: Array | None = None, axes: Array | None = None
) -> tuple[Array, None, Array]:
    sums = scatter_add(_origins(op, x, pads, np.array(x.size), axes), dy, x.size + 1)  # the value comes last
    return sums[:-1].reshape(x.shape), None, sums[-1:]


def _origins(op: Operator, x: Array, *settings: Array | None) -> Array:
    kernel = FORWARD.own(op, REFERENCE, (INT64, INT64))
    assert kernel is not None
    return np.asarray(kernel.function(op, np.arange(x.size).reshape(x.shape), *settings))
