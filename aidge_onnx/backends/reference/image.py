import io
import math

import numpy as np

from aidge_onnx.backends.reference.operands import expect_indices, expect_shape
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT32, FLOATS, UINT8, Array
from aidge_onnx.core.limits import check_size
from aidge_onnx.errors import UnsupportedError
from aidge_onnx.ops.image import ImageDecoder, MaxRoiPool, NonMaxSuppression, RoiAlign

_FORMATS = ["BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP"]


@register_forward(ImageDecoder, "reference", [UINT8])
def image_decoder(op: ImageDecoder, stream: Array) -> Array:
    try:
        from PIL import Image
    except ImportError as error:
        raise UnsupportedError("decoding images needs Pillow: pip install 'aidge-onnx-bridge[images]'") from error
    channels = 1 if op.pixel_format == "Grayscale" else 3
    try:
        with Image.open(io.BytesIO(stream.tobytes()), formats=_FORMATS) as image:
            check_size((image.height, image.width, channels), 1)
            # Pillow would clip 16-bit samples where they should be scaled.
            narrow = Image.fromarray((np.asarray(image) >> 8).astype(UINT8)) if image.mode[0] == "I" else image
            pixels = np.atleast_3d(np.asarray(narrow.convert("L" if channels == 1 else "RGB")))
    except (OSError, SyntaxError, ValueError):
        return np.empty((0, 0, channels), UINT8)
    return pixels[..., ::-1] if op.pixel_format == "BGR" else pixels


@register_forward(RoiAlign, "reference", FLOATS)
def roi_align(op: RoiAlign, x: Array, rois: Array, batch_indices: Array) -> Array:
    _, channels, height, width = x.shape
    expect_shape("rois", rois, (len(batch_indices), 4))
    expect_indices("batch index", batch_indices, len(x))
    if not np.isfinite(rois).all():
        raise ValueError("its rois must be finite")
    boxes = rois * op.spatial_scale - (0.5 if op.coordinate_transformation_mode == "half_pixel" else 0)
    y = np.zeros((len(rois), channels, op.output_height, op.output_width), x.dtype)
    for pooled, index, (left, top, right, bottom) in zip(y, batch_indices, boxes, strict=True):
        rows, row_weights = _bin_samples(op, top, bottom, op.output_height, height)
        columns, column_weights = _bin_samples(op, left, right, op.output_width, width)
        if rows.size and columns.size:
            check_size((channels, rows.size, columns.size), x.itemsize)
            terms = x[index][:, rows[..., None, None], columns] * np.multiply.outer(row_weights, column_weights)
            # As ONNX's conformance data have it, the maximum is that of the weighted corners, not of their sums.
            samples = rows.shape[1] * columns.shape[1] // 4
            pooled[...] = terms.max((2, 4)) if op.mode == "max" else terms.sum((2, 4)) / samples
    return y


def _bin_samples(op: RoiAlign, start: Array, stop: Array, bins: int, size: int) -> tuple[Array, Array]:
    """Along one axis, [bin, 2 * sample]: the pixels on either side of each sample, and their weights."""
    length = stop - start if op.coordinate_transformation_mode == "half_pixel" else np.maximum(stop - start, 1)
    step = length / bins
    count = op.sampling_ratio or max(math.ceil(step), 0)
    check_size((bins, count), 32)
    at = (
        start
        + np.arange(bins, dtype=step.dtype)[:, None] * step
        + (np.arange(count, dtype=step.dtype) + 0.5) * step / count
    )
    inside = (at >= -1) & (at <= size)
    fraction, below = np.modf(at.clip(0, size - 1))
    pixels = np.hstack([below, np.minimum(below + 1, size - 1)]).astype(np.int64)
    return pixels, np.hstack([(1 - fraction) * inside, fraction * inside])


@register_forward(MaxRoiPool, "reference", FLOATS)
def max_roi_pool(op: MaxRoiPool, x: Array, rois: Array) -> Array:
    _, channels, height, width = x.shape
    expect_shape("rois", rois, (len(rois), 5))
    expect_indices("batch index", rois[:, 0], len(x))
    if not np.isfinite(rois).all():
        raise ValueError("its rois must be finite")
    boxes = rois[:, 1:] * op.spatial_scale
    boxes = np.trunc(boxes + np.copysign(0.5, boxes))
    y = np.empty((len(rois), channels, *op.pooled_shape), x.dtype)
    for pooled, index, (left, top, right, bottom) in zip(y, rois[:, 0], boxes, strict=True):
        rows, columns = _bins(top, bottom, op.pooled_shape[0], height), _bins(left, right, op.pooled_shape[1], width)
        maxima = _max_per_bin(_max_per_bin(x[int(index)], columns).mT, rows).mT
        pooled[...] = np.where(np.outer(rows.any(1), columns.any(1)), maxima, 0)
    return y


def _bins(first: Array, last: Array, count: int, size: int) -> Array:
    """[bin, pixel]: whether the pixel is in the bin. Neighbouring bins may share one."""
    edges = np.arange(count + 1, dtype=first.dtype)[:, None] * (np.maximum(last - first + 1, 1) / count)
    pixels = np.arange(size) - first
    return np.asarray((pixels >= np.floor(edges[:-1])) & (pixels < np.ceil(edges[1:])))


def _max_per_bin(x: Array, bins: Array) -> Array:
    used = bins.any(0)
    x, bins = x[..., None, used], bins[:, used]
    return np.asarray(np.broadcast_to(x, (*x.shape[:-2], *bins.shape)).max(-1, where=bins, initial=-np.inf))


@register_forward(NonMaxSuppression, "reference", [FLOAT32])
def non_max_suppression(
    op: NonMaxSuppression,
    boxes: Array,
    scores: Array,
    max_boxes: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
) -> Array:
    batch, _, count = scores.shape
    expect_shape("boxes", boxes, (batch, count, 4))
    most, overlap = (0 if given is None else given.item() for given in (max_boxes, iou_threshold))
    if not 0 <= overlap <= 1:
        raise ValueError(f"its iou_threshold must be from 0 to 1, not {overlap}")
    a, b = boxes[..., :2], boxes[..., 2:]
    low, high = (a - b / 2, a + b / 2) if op.center_point_box else (np.minimum(a, b), np.maximum(a, b))
    eligible = np.full(scores.shape, True) if score_threshold is None else scores > score_threshold.item()
    selected = []
    for image, label in np.argwhere(eligible.any(2)):
        candidates = np.flatnonzero(eligible[image, label])
        ranked = candidates[np.argsort(-scores[image, label, candidates], kind="stable")]
        selected += [(image, label, box) for box in _survivors(low[image], high[image], ranked, most, overlap)]
    return np.array(selected, np.int64).reshape(-1, 3)


def _survivors(low: Array, high: Array, ranked: Array, most: int, overlap: float) -> list[int]:
    areas = (high - low).prod(1)
    kept: list[int] = []
    while ranked.size and len(kept) < most:
        best, ranked = ranked[0], ranked[1:]
        kept.append(best)
        shared = (np.minimum(high[best], high[ranked]) - np.maximum(low[best], low[ranked])).clip(0).prod(1)
        ranked = ranked[~(shared / (areas[best] + areas[ranked] - shared) > overlap)]
    return kept
