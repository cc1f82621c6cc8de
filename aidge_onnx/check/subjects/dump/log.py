"""The tensors in what a board has printed, as the example of `export-c` prints them.

    #tensor 3_conv1 int8 [1,64,25,5]
    #data 8080f3...
    #end 0a1b2c3d

The data are each element's bits, and the end has the Adler-32 of those digits. Other lines are passed over, and so is
whatever a terminal puts before a line, such as the time.
"""

from __future__ import annotations

import codecs
import math
import re
import zlib

import numpy as np

from aidge_onnx.core.dtypes import Array, as_dtype
from aidge_onnx.errors import InputError

_TYPES = r"u?int(?:8|16|32|64)|float(?:16|32|64)|bool"
_HEAD = re.compile(rf"#tensor ([\w-]+) ({_TYPES}) \[((?:\d{{1,10}},){{0,31}}\d{{1,10}}|)\]", re.ASCII)
_DATA, _END = re.compile(r"#data ([0-9a-f]+)"), re.compile(r"#end ([0-9a-f]{8})")


def is_log(content: bytes) -> bool:
    return _HEAD.search(_text(content)) is not None


def read_log(content: bytes, what: str) -> dict[str, Array]:
    """By their keys. `what` is the log's name in a message."""
    parts = _HEAD.split(_text(content))[1:]
    if not parts:
        raise InputError(
            f"There is no tensor in {what}. A dump is a folder, an .npz, or what the example of export-c prints when "
            "it is built with TRACE=1."
        )
    tensors: dict[str, Array] = {}
    for key, dtype, sizes, body in zip(*(parts[i::4] for i in range(4)), strict=True):
        if (data := _tensor(dtype, [int(size) for size in sizes.split(",") if size], body)) is None:
            raise InputError(f"{key!r} in {what} is cut short, or was damaged on its way. Record the output again.")
        if tensors.setdefault(key, data).tobytes() != data.tobytes():
            raise InputError(f"{what} has {key!r} from two runs, which differ. Keep the output of one run.")
    return tensors


def _tensor(type_name: str, shape: list[int], body: str) -> Array | None:
    dtype, end = as_dtype(type_name), _END.search(body)
    digits = "".join(_DATA.findall(body, 0, end.start() if end else 0))
    if not (end and digits) or len(digits) != 2 * dtype.itemsize * math.prod(shape):
        return None
    if zlib.adler32(digits.encode()) != int(end[1], 16):
        return None
    return np.frombuffer(bytes.fromhex(digits), dtype.newbyteorder(">")).astype(dtype).reshape(shape)


def _text(content: bytes) -> str:
    """PowerShell redirects as UTF-16, and a serial line may begin with any bytes."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "ascii", "replace")
