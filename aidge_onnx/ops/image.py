"""Decoding image files."""

from typing import Literal

from aidge_onnx.core.operator import Operator, operator


@operator()
class ImageDecoder(Operator):
    """The pixels of an image file, as [height, width, channels], or none if it cannot be decoded."""

    pixel_format: Literal["RGB", "BGR", "Grayscale"] = "RGB"
