"""Operators that only move elements: each gradient goes back to where its element came from."""

from itertools import accumulate

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.backward import register_backward
from aidge_onnx.backends.registry import FORWARD, REFERENCE
from aidge_onnx.core.dtypes import INT64, Array
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops.cast import Convert
from aidge_onnx.ops.movement import slices


def same_order(op: Operator, dy: Array, x: Array, *settings: Array | None) -> Array:
    return dy.reshape(x.shape)


for _op_class in (ops.Identity, ops.Cast, ops.CastLike, Convert, ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze):
    register_backward(_op_class, "reference")(same_order)


@register_backward(ops.Expand, "reference")
def expand(op: ops.Expand, dy: Array, x: Array, shape: Array) -> Array:
    return dy


@register_backward(ops.Transpose, "reference")
def transpose(op: ops.Transpose, dy: Array, x: Array) -> Array:
    return dy.T if op.perm is None else dy.transpose(np.argsort(np.mod(op.perm, x.ndim)))


@register_backward(ops.Slice, "reference")
def slice_(op: ops.Slice, dy: Array, x: Array, starts: Array, ends: Array, *others: Array | None) -> Array:
    dx = np.zeros(x.shape, dy.dtype)
    dx[slices(x.shape, starts, ends, *others)] = dy
    return dx


@register_backward(ops.Concat, "reference")
def concat(op: ops.Concat, dy: Array, *inputs: Array) -> tuple[Array, ...]:
    return tuple(np.split(dy, list(accumulate(x.shape[op.axis] for x in inputs[:-1])), op.axis))


@register_backward(ops.Split, "reference")
def split(op: ops.Split, dy: Array, x: Array, lengths: Array | None = None, *, dys: list[Array | None]) -> Array:
    sizes = op.lengths(x.shape[op.axis], lengths, len(dys))
    parts = np.split(np.zeros_like(x), list(accumulate(sizes))[:-1], op.axis)
    return np.concatenate([zeros if dy is None else dy for zeros, dy in zip(parts, dys, strict=True)], op.axis)


def scatter_add(indices: Array, dy: Array, size: int) -> Array:
    """The sum of `dy` at each of `size` indices."""
    return np.bincount(indices.ravel(), dy.ravel(), size)


def traced(op: Operator, dy: Array, x: Array, *settings: Array | None) -> Array:
    """The forward kernel, run on the elements' positions, tells where each came from."""
    return scatter_add(_origins(op, x, *settings), dy, x.size).reshape(x.shape)


for _traceable in (ops.Gather, ops.Tile, ops.DepthToSpace, ops.SpaceToDepth):
    register_backward(_traceable, "reference")(traced)


@register_backward(ops.Pad, "reference")
def pad(
    op: ops.Pad, dy: Array, x: Array, pads: Array, value: Array | None = None, axes: Array | None = None
) -> tuple[Array, None, Array]:
    sums = scatter_add(_origins(op, x, pads, np.array(x.size), axes), dy, x.size + 1)  # the value comes last
    return sums[:-1].reshape(x.shape), None, sums[-1:]


def _origins(op: Operator, x: Array, *settings: Array | None) -> Array:
    kernel = FORWARD.own(op, REFERENCE, (INT64, INT64))
    assert kernel is not None
    return np.asarray(kernel.function(op, np.arange(x.size).reshape(x.shape), *settings))
