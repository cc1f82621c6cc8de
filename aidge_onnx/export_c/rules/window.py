"""The geometry of convolutions and pools, as the kernels take it."""

import math
from collections.abc import Sequence

from aidge_onnx.export_c.builder import Builder
from aidge_onnx.export_c.syntax import Refused
from aidge_onnx.export_c.tensors import Tensor, channels_last
from aidge_onnx.ops.window import Window


def images(b: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
    """The input and a new result, with their channels last."""
    if not x.size:
        raise Refused("its input is empty")
    order = channels_last(x.rank)
    return b.packed(x, order), b.result(order=order)


def in_plane(numbers: Sequence[int], height: int = 1) -> tuple[int, int]:
    """One number for each of two spatial axes. A signal is an image of one row."""
    if len(numbers) > 2:
        raise Refused("its window has more than two axes")
    return (height, numbers[0]) if len(numbers) == 1 else (numbers[0], numbers[1])


def window_fields(window: Window, x: Tensor, y: Tensor) -> dict[str, int]:
    numbers = {
        "in_height in_width in_channels": (*in_plane(x.shape[2:]), x.shape[1]),
        "out_height out_width out_channels": (*in_plane(y.shape[2:]), y.shape[1]),
        "kernel_height kernel_width": in_plane(window.kernel),
        "stride_y stride_x": in_plane(window.strides),
        "dilation_y dilation_x": in_plane(window.dilations),
        "pad_top pad_left": in_plane(window.before, 0),
    }
    steps = (dilation * x.shape[1] * math.prod(x.shape[i + 3 :]) for i, dilation in enumerate(window.dilations))
    if max(*window.reach(y.shape[2:]), *window.strides, *steps, *map(abs, window.before)) >= 2**30:
        raise Refused("its window reaches beyond what 32 bits count")
    pairs = (pair for names, each in numbers.items() for pair in zip(names.split(), each, strict=True))
    return {"batch": x.shape[0], **dict(pairs)}
