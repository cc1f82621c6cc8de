"""Rounding the weights of a layer, so that its result changes least."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.reference.fixed_point import encode
from aidge_onnx.backends.reference.window import patches
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, INT8, INT32, Array
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.convolution import conv_window
from aidge_onnx.ops.fixed_point import WIDEST_EXPONENT, Encoding, channel_axis
from aidge_onnx.quantization.calibration import Format, Sketch, best_encoding, covering_exponent
from aidge_onnx.quantization.selection import PRODUCTS

_ROWS = 8192
"""How many of a layer's patches are looked at, over all samples."""
_BLOCK = 576
"""So many weights of a filter make up for each other's rounding."""
_LARGEST_BIAS = 2.0**30
_ZERO_BITS = 24
"""Weights that are all 0 fit any scale, and a fine one leaves the bias its digits."""


@dataclass(frozen=True)
class Coded:
    codes: Array
    encoding: Encoding
    is_nearest: bool = True
    """Each code is the nearest to the model's own number."""


class Filters:
    """The weights of a product, as [group, channel of the result, what it sums over]."""

    def __init__(self, node: Node, x: Value, w: Value, axis: int) -> None:
        self.node, self.x, self.w, self.axis = node, x, w, axis
        self.groups = node.op.group if isinstance(node.op, ops.Conv) else 1
        self.channels = w.tensor.dims[axis]

    @classmethod
    def of(cls, node: Node) -> Filters | None:
        x, w = operands(node.inputs, 2)
        if not (isinstance(node.op, PRODUCTS) and x and w and x.constant is None and w.constant is not None):
            return None
        axis = channel_axis(node.op, w.constant.ndim)
        return None if axis is None or not w.constant.size else cls(node, x, w, axis)

    @property
    def bias(self) -> Value | None:
        return operands(self.node.inputs, 3)[2]

    @property
    def is_tunable(self) -> bool:
        """Whether its weights are its own, and a bias is one constant for each channel."""
        op, bias = self.node.op, self.bias
        if len(self.w.uses) > 1 or self.w.is_output or (isinstance(op, ops.Gemm) and op.transA):
            return False
        return bias is None or (bias.constant is not None and bias.constant.shape == (self.channels,))

    def matrix(self) -> Array:
        assert self.w.constant is not None
        by_channel = np.moveaxis(self.w.constant.astype(FLOAT64), self.axis, 0)
        return by_channel.reshape(self.groups, self.channels // self.groups, -1)

    def tensor(self, matrix: Array) -> Array:
        return np.ascontiguousarray(matrix[0].T if self.axis else matrix.reshape(self.w.tensor.dims))


class Moments:
    """Of what the filters are multiplied with."""

    def __init__(self, filters: Filters, samples: int) -> None:
        self.filters, self.rows = filters, 0
        self._wanted, self._random = math.ceil(_ROWS / samples), np.random.default_rng(0)
        depth = filters.w.tensor.size // filters.channels
        self.blocks = [slice(start, min(start + _BLOCK, depth)) for start in range(0, depth, _BLOCK)]
        self.sums = np.zeros((filters.groups, depth))
        self.products = [np.zeros((filters.groups, *[block.stop - block.start] * 2)) for block in self.blocks]

    def add(self, x: Array) -> None:
        op = self.filters.node.op
        if isinstance(op, ops.Conv):
            views = np.moveaxis(
                patches(x, conv_window(op, x.shape, self.filters.w.tensor.dims)), range(1, x.ndim), range(1 - x.ndim, 0)
            )
            places = views.shape[: x.ndim - 1]
        else:
            views, places = np.atleast_2d(x), np.atleast_2d(x).shape[:-1]
        count = min(self._wanted, math.prod(places))
        drawn = views[np.unravel_index(self._random.choice(math.prod(places), count, replace=False), places)]
        rows = np.ascontiguousarray(drawn.reshape(count, *self.sums.shape).transpose(1, 0, 2), FLOAT32)
        self.rows += count
        self.sums += rows.sum(1)
        for block, total in zip(self.blocks, self.products, strict=True):
            total += rows[..., block].mT @ rows[..., block]


def round_layer(filters: Filters, x: Encoding, moments: Moments | None, format: Format) -> tuple[Coded, Coded | None]:
    """Its weights and its bias. With `moments`, the bias takes up what rounding does to the mean."""
    matrix, bias = filters.matrix(), filters.bias.constant if filters.bias else None
    encoding = _weight_encoding(filters, matrix, bias, x, format)
    if moments is None or not moments.rows or not all(np.isfinite(total).all() for total in moments.products):
        weights = Coded(encode(filters.tensor(matrix), encoding), encoding)
        return weights, None if bias is None else round_bias(bias, x, encoding, format)
    scales = np.broadcast_to(encoding.scales, filters.channels).reshape(*matrix.shape[:2], 1)
    takes_bias, mean = not isinstance(filters.node.op, ops.MatMul), moments.sums / moments.rows
    codes = np.empty(matrix.shape)
    for block, total in zip(moments.blocks, moments.products, strict=True):
        spread = total / moments.rows
        if takes_bias:
            spread -= mean[:, block, None] * mean[:, None, block]
        codes[..., block] = _compensating(matrix[..., block] / scales, spread, moments.rows, encoding.limits[1])
    weights = Coded(filters.tensor(codes).astype(format.dtype), encoding, is_nearest=False)
    if not takes_bias:
        return weights, None
    lost = ((matrix - codes * scales) @ mean[..., None]).ravel()
    corrected = round_bias(lost if bias is None else lost + bias, x, encoding, format)
    return weights, Coded(corrected.codes, corrected.encoding, is_nearest=False)


def _weight_encoding(filters: Filters, matrix: Array, bias: Array | None, x: Encoding, format: Format) -> Encoding:
    if format.scheme == "pow2":
        return round_constant(matrix, format).encoding
    scales = np.abs(matrix).max(2).ravel() / np.iinfo(format.dtype).max
    scales = np.where(scales > 0, scales, scales.max() or 2.0**-_ZERO_BITS)
    if bias is not None and bias.shape == scales.shape and format.dtype == INT8:  # runtimes add it to the sums as it is
        scales = np.maximum(scales, np.abs(bias.astype(FLOAT64)) / x.scales[0] / _LARGEST_BIAS)
    return Encoding.of(format.dtype, np.maximum(scales, 2.0**-WIDEST_EXPONENT), axis=filters.axis)


def round_constant(data: Array, format: Format) -> Coded:
    sketch = Sketch()
    sketch.add(data)
    encoding = best_encoding(*sketch.joined(), format)
    return Coded(encode(data.astype(FLOAT64), encoding), encoding)


def round_bias(bias: Array, x: Encoding, w: Encoding, format: Format) -> Coded:
    """In units of the sums, unless it would then not fit int32."""
    scales, bias = np.multiply(x.scales, w.scales, dtype=FLOAT32), bias.astype(FLOAT64)
    bias = np.broadcast_to(bias, np.broadcast_shapes(bias.shape, scales.shape)) if scales.size > 1 else bias
    if format.scheme == "pow2":
        scales = np.maximum(scales, 2.0 ** (covering_exponent(float(np.abs(bias).max(initial=0)), INT32) or 0))
    else:
        peaks = np.abs(bias).reshape(-1, scales.size).max(0, initial=0)
        scales = np.where(peaks / scales < 1.99 * _LARGEST_BIAS, scales, peaks / _LARGEST_BIAS)
    encoding = Encoding.of(INT32, scales, axis=bias.ndim - 1)
    return Coded(encode(bias, encoding), encoding)


def _compensating(steps: Array, spread: Array, rows: int, largest: int) -> Array:
    """Rounds one weight of each filter after another, and lets those that remain make up for it.

    `spread` is the covariance of what the weights multiply. With spread = L L^T, the error of the result is the length
    of (steps - codes) L, and going from the last weight to the first leaves one term of that to each choice.
    """
    depth = steps.shape[2]
    variances = np.maximum(np.diagonal(spread, axis1=1, axis2=2), 0)
    # Few rows show correlations that are not there, and an input that was always 0 may yet be something.
    damping = variances * (0.01 + depth / rows) + 0.01 * variances.mean(1, keepdims=True) + 1e-30
    order = np.argsort(variances.sum(0))
    try:
        lower = np.linalg.cholesky((spread + damping[..., None] * np.eye(depth))[:, order][:, :, order])
    except np.linalg.LinAlgError:  # an input that hardly varies leaves only the noise of float32
        return np.asarray(np.clip(np.rint(steps), -largest, largest))
    pull = np.ascontiguousarray((lower / np.diagonal(lower, axis1=1, axis2=2)[:, None]).mT, FLOAT32)
    wanted = np.ascontiguousarray(steps[..., order].mT, FLOAT32)
    codes, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for i in reversed(range(depth)):
        aim = wanted[:, i] + (pull[:, i, None, i + 1 :] @ errors[:, i + 1 :])[:, 0]
        codes[:, i] = np.clip(np.rint(aim), -largest, largest)
        errors[:, i] = wanted[:, i] - codes[:, i]
    return np.asarray(codes.mT[..., np.argsort(order)])
