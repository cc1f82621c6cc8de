import numpy as np

from aidge_onnx.backends.reference.gguf import decode
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import INT64, UINT8, Array
from aidge_onnx.ops.packed import GGUF_BLOCKS, DequantizePacked, Pack, Unpack


@register_forward(Pack, "reference", [UINT8])
def pack(op: Pack, x: Array) -> Array:
    if int(x.max(initial=0)) >= op.base:
        raise ValueError(f"the codes must be below {op.base}, but one is {x.max()}")
    numbers = _grouped(np.moveaxis(x, op.axis, -1), op.digits) @ op.base ** np.arange(op.digits)
    word = op.output_type.itemsize * 8
    words = _grouped(_digits(numbers, 2, op.width), word) @ 2 ** np.arange(word)
    return np.moveaxis(words.astype(op.output_type), -1, op.axis)


@register_forward(Unpack, "reference", ["uint8", "uint32"])
def unpack(op: Unpack, x: Array, count: Array) -> Array:
    words, word = np.moveaxis(x, op.axis, -1), x.itemsize * 8
    used = -(-count.item() // op.digits) * op.width
    if count < 0 or words.shape[-1] != -(-used // word):
        raise ValueError(f"{words.shape[-1]} words do not hold {count} codes")
    numbers = _grouped(_digits(words, 2, word)[..., :used], op.width) @ 2 ** np.arange(op.width)
    if int(numbers.max(initial=0)) >= op.base**op.digits:
        raise ValueError(f"{numbers.max()} is not a number of {op.digits} digits in base {op.base}")
    return np.moveaxis(_digits(numbers, op.base, op.digits)[..., : count.item()], -1, op.axis)


def _digits(numbers: Array, base: int, count: int) -> Array:
    """Each number along the last axis as `count` digits, the least significant first."""
    digits = numbers.astype(INT64)[..., None] // base ** np.arange(count) % base
    return np.asarray(digits, UINT8).reshape(*numbers.shape[:-1], numbers.shape[-1] * count)


def _grouped(x: Array, size: int) -> Array:
    """The last axis in groups of `size`, padded with zeros."""
    x = np.pad(x, [*[(0, 0)] * (x.ndim - 1), (0, -x.shape[-1] % size)])
    return x.reshape(*x.shape[:-1], x.shape[-1] // size, size)


@register_forward(DequantizePacked, "reference", [UINT8])
def dequantize_packed(op: DequantizePacked, x: Array) -> Array:
    if not x.size:
        return np.empty(op.shape, op.output_dtype)
    blocks = x.reshape(-1, GGUF_BLOCKS[op.format].nbytes)
    return decode(op.format.removeprefix("gguf:"), blocks).reshape(op.shape).astype(op.output_dtype, copy=False)
