"""Pictures as the data of an image input."""

from __future__ import annotations

import os
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from aidge_onnx.core.dtypes import FLOATS, INT8, UINT8, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.limits import check_size
from aidge_onnx.core.node import Value
from aidge_onnx.errors import InputError, UnsupportedError
from aidge_onnx.inputs.fitting import Note

_FORMATS = "JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM"
_SUFFIXES = ".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not os.path.isdir(path)  # noqa: PTH112 (it never raises)


@dataclass(frozen=True)
class Scaling:
    """(pixel - mean) / std, in the words of the command line. Pixels go from 0 to 1, unless a number is above 1."""

    mean: str | None = None
    std: str | None = None
    bgr: bool = False

    def apply(self, pixels: Array, value: Value) -> tuple[Array, str]:
        """Of pixels with their channels last: the input's numbers, and words that say how they came about."""
        dtype = value.tensor.dtype
        if dtype not in FLOATS:
            if self.mean is not None or self.std is not None:
                raise InputError(f"The input {value!r} takes whole numbers, so --mean and --std do not apply to it.")
            return (pixels, "pixels from 0 to 255") if dtype == UINT8 else ((pixels ^ 128).view(INT8), "pixel - 128")
        mean, std = _numbers("--mean", self.mean, 0, pixels), _numbers("--std", self.std, 1, pixels)
        if (std <= 0).any():
            raise InputError(f"--std must be positive, not {self.std!r}.")
        unit = 1 if max(np.abs(mean).max(), std.max()) > 1 else 255
        formula = f"(pixel{' / 255' * (unit != 1)} - {self.mean or 0}) / {self.std or 1}"
        if self.mean is None and self.std is None:
            formula = "pixel / 255, which --mean and --std change"
        return ((pixels / unit - mean) / std).astype(dtype), formula


def image_input(graph: Graph, path: Path) -> Value:
    found = [value for value in graph.required_inputs if _channel_axis(value) is not None]
    if len(found) > 1:
        raise InputError(f"The model has several image inputs. Say which one is meant, as in {found[0].name}={path}.")
    if not found:
        raise _no_image(path, "the model has no image input", graph.required_inputs)
    return found[0]


def read_picture(path: Path, value: Value, scaling: Scaling, note: Note) -> Array:
    """Stretched to the input's height and width, where the model fixes those."""
    if (axis := _channel_axis(value)) is None or value.shape is None:
        raise _no_image(path, f"{value.name!r} is no image input", (value,))
    *batch, first, second, third = value.shape
    channels, height, width = (first, second, third) if axis == -3 else (third, first, second)
    pixels = _pixels(path, channels == 1, *(size if isinstance(size, int) else None for size in (height, width)))
    x, formula = scaling.apply(pixels[..., ::-1] if scaling.bgr else pixels, value)
    is_sized = isinstance(height, int) or isinstance(width, int)
    size = f"stretched to {x.shape[1]} wide and {x.shape[0]} high (bilinear)" if is_sized else "at their own size"
    colours = "grey" if channels == 1 else "BGR" if scaling.bgr else "RGB"
    order = "first" if axis == -3 else "last"
    note(f"Pictures are read for {value.name!r} {size}, in {colours} with the channels {order}, as {formula}.")
    x, copies = np.moveaxis(x, -1, axis), [size if isinstance(size, int) else 1 for size in batch]
    check_size((*copies, *x.shape), x.itemsize)
    return np.broadcast_to(x, (*copies, *x.shape)).copy()


def _no_image(path: Path, cause: str, inputs: tuple[Value, ...]) -> InputError:
    return InputError(
        f"{str(path)!r} is a picture, but {cause}: that has a height, a width and 1 or 3 channels, "
        f"unlike {', '.join(map(repr, inputs)) or 'nothing'}. Give arrays in an .npz or .npy file."
    )


def _channel_axis(value: Value) -> int | None:
    shape = value.shape or ()
    if len(shape) not in (3, 4) or value.dtype not in {*FLOATS, UINT8, INT8}:
        return None
    # Of three axes, one of size 1 is more likely a batch of sequences.
    options = [(count, axis) for count in ((3, 1) if len(shape) == 4 else (3,)) for axis in (-3, -1)]
    axis = next((axis for count, axis in options if shape[axis] == count), None)
    return None if axis is None or 1 in (shape[-2:] if axis == -3 else shape[-3:-1]) or 0 in shape else axis


def _pixels(path: Path, grey: bool, height: int | None, width: int | None) -> Array:
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError as error:
        raise UnsupportedError("Reading pictures needs Pillow: pip install 'aidge-onnx-bridge[images]'.") from error
    try:
        with Image.open(path, formats=_FORMATS) as opened:
            picture = ImageOps.exif_transpose(opened)
            if picture.mode[0] == "I":  # Pillow would clip 16-bit samples where they should be scaled
                picture = Image.fromarray((np.asarray(picture) >> 8).astype(UINT8))
            size = width or picture.width, height or picture.height
            check_size((*size, 3), 8)
            return np.atleast_3d(picture.convert("L" if grey else "RGB").resize(size, Image.Resampling.BILINEAR))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "it is damaged, or no picture" if unknown else getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the picture {str(path)!r}: {cause}.") from error


def _numbers(option: str, text: str | None, default: float, pixels: Array) -> Array:
    try:
        parts = [] if text is None else text.strip("[]() ").split(",")
        numbers = [float(Fraction(part) if "/" in part else part) for part in parts] or [default]
    except (ValueError, ArithmeticError):
        numbers = []
    if len(numbers) not in (1, pixels.shape[-1]) or not np.isfinite(numbers).all():
        raise InputError(f"{option} takes one number, or one for each of {pixels.shape[-1]} channels, not {text!r}.")
    return np.array(numbers)
