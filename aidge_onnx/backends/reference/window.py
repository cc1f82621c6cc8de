"""Moving data through a sliding window, for convolutions and pools."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.limits import check_size
from aidge_onnx.ops.window import Window


def padded(x: Array, window: Window, fill: float = 0) -> Array:
    """The images `x` with all the padding that the windows reach."""
    inner = [slice(head, head + size) for head, size in zip(window.before, x.shape[2:], strict=True)]
    sizes = [max(axis.stop, reach) for axis, reach in zip(inner, window.reach(window.output), strict=True)]
    shape = (*x.shape[:2], *sizes)
    if shape == x.shape:
        return x
    check_size(shape, x.itemsize)
    result = np.full(shape, fill, x.dtype)
    result[:, :, *inner] = x
    return result


def patches(x: Array, window: Window, fill: float = 0) -> Array:
    """A view [batch, channel, *kernel, *output] of what each tap meets at each position."""
    spatial = tuple(range(2, x.ndim))
    views = sliding_window_view(padded(x, window, fill), window.extents, spatial)
    positions = (slice(0, n * stride, stride) for n, stride in zip(window.output, window.strides, strict=True))
    views = views[:, :, *positions, *(slice(None, None, dilation) for dilation in window.dilations)]
    return np.moveaxis(views, spatial, range(-len(spatial), 0))


def tap_views(x: Array, window: Window, fill: float = 0) -> Iterator[Array]:
    """For each tap, a view [batch, channel, *output] of what it meets."""
    x = padded(x, window, fill)
    return (x[:, :, *elements] for _, elements in window.taps(window.output))


def overlap_add(columns: Array, window: Window, sizes: tuple[int, ...]) -> Array:
    """The transpose of `patches`: [batch, channel, *kernel, *positions] summed into images of these sizes."""
    positions = columns.shape[2 + len(sizes) :]
    inner = [slice(head, head + size) for head, size in zip(window.before, sizes, strict=True)]
    full = [max(axis.stop, reach) for axis, reach in zip(inner, window.reach(positions), strict=True)]
    check_size(shape := (*columns.shape[:2], *full), columns.itemsize)
    images = np.zeros(shape, columns.dtype)
    by_tap = np.moveaxis(columns, (0, 1), (len(sizes), len(sizes) + 1))
    for tap, elements in window.taps(positions):
        images[:, :, *elements] += by_tap[tap]
    return images[:, :, *inner]
