import io

import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import UINT8, Array
from aidge_onnx.core.limits import check_size
from aidge_onnx.errors import UnsupportedError
from aidge_onnx.ops.image import ImageDecoder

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
