"""Decoding image files, and operators on boxes."""

from typing import Literal

from aidge_onnx.core.accuracy import EXACT, THRESHOLD, Accuracy
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.operator import Operator, operator


@operator()
class ImageDecoder(Operator):
    """The pixels of an image file, as [height, width, channels], or none if it cannot be decoded."""

    pixel_format: Literal["RGB", "BGR", "Grayscale"] = "RGB"


@operator()
class RoiAlign(Operator):
    """Each box cut into bins, each of which pools a grid of bilinear samples."""

    accuracy = Accuracy("interpolation")
    output_height: int = 1
    output_width: int = 1
    mode: Literal["avg", "max"] = "avg"
    sampling_ratio: int = 0
    spatial_scale: float = 1.0
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel"

    def validate(self) -> None:
        if min(self.output_height, self.output_width) < 1 or self.sampling_ratio < 0:
            raise ValueError("the output's sizes must be positive, and sampling_ratio must not be negative")


@operator()
class MaxRoiPool(Operator):
    """Each box, rounded to whole pixels and cut into bins, each of which gives its largest pixel."""

    accuracy = EXACT
    pooled_shape: Ints
    spatial_scale: float = 1.0

    def validate(self) -> None:
        if len(self.pooled_shape) != 2 or min(self.pooled_shape) < 1:
            raise ValueError(f"pooled_shape must be a height and a width, not {list(self.pooled_shape)}")


@operator()
class NonMaxSuppression(Operator):
    """Rows of (batch, class, box): the best boxes that do not overlap a better one too much."""

    accuracy = THRESHOLD
    center_point_box: Literal[0, 1] = 0
