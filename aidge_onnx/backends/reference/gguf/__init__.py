"""GGUF's block formats, as ONNX's DequantizePacked specifies them.

Every array here has one row for each block. `codebooks.npz` holds the specification's tables for the IQ formats,
which come from the ggml project, under the licence beside this file.
"""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

import ml_dtypes
import numpy as np

from aidge_onnx.core.dtypes import FLOAT32, INT16, UINT8, Array

_IQ4 = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], FLOAT32)
_DOUBLED_FP4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], FLOAT32)
_DECODERS: dict[str, tuple[np.dtype[Any], Callable[..., Array]]] = {}


def decode(name: str, blocks: Array) -> Array:
    """The float32 elements of blocks of bytes."""
    layout, decoder = _DECODERS[name]
    records = np.ascontiguousarray(blocks).view(layout)
    fields = (records[field].reshape(len(blocks), -1) for field in layout.names or ())
    return decoder(*(field.astype(FLOAT32) if field.dtype.kind == "f" else field for field in fields))


def _block(layout: str) -> Callable[[Callable[..., Array]], None]:
    """Register the decoder of the format that it is named after. It gets the fields of `layout`, a NumPy dtype."""
    dtype = np.dtype(layout).newbyteorder("<")
    return lambda decoder: _DECODERS.update({decoder.__name__.lstrip("_"): (dtype, decoder)})


def _fields(words: Array, bits: int, group: int = 1, count: int | None = None) -> Array:
    """The fields of `bits` bits in each word. Within `group` words, all the lowest fields come first."""
    shifts = np.arange(count or words.itemsize * 8 // bits, dtype=words.dtype)[:, None] * bits
    fields = (words.reshape(len(words), -1, 1, group) >> shifts) & ((1 << bits) - 1)
    return np.asarray(fields, INT16).reshape(len(words), -1)


def _times(*factors: Array) -> Array:
    """The product in float32, from the left. Each column of a narrower factor covers several of the next."""
    product = factors[0].astype(FLOAT32)
    for factor in factors[1:]:
        product = _widened(product, factor) * factor.astype(FLOAT32)
    return product


def _widened(x: Array, like: Array) -> Array:
    return x.repeat(like.shape[1] // x.shape[1], 1)


@_block("f2, 16u1")
def _q4_0(d: Array, q: Array) -> Array:
    return _times(d, _fields(q, 4, 16) - 8)


@_block("f2, f2, 16u1")
def _q4_1(d: Array, m: Array, q: Array) -> Array:
    return np.asarray(_times(d, _fields(q, 4, 16)) + m)


@_block("f2, u4, 16u1")
def _q5_0(d: Array, high: Array, q: Array) -> Array:
    return _times(d, _fields(q, 4, 16) + 16 * _fields(high, 1) - 16)


@_block("f2, f2, u4, 16u1")
def _q5_1(d: Array, m: Array, high: Array, q: Array) -> Array:
    return np.asarray(_times(d, _fields(q, 4, 16) + 16 * _fields(high, 1)) + m)


@_block("f2, 32i1")
def _q8_0(d: Array, q: Array) -> Array:
    return _times(d, q)


@_block("f2, f2, 32i1")
def _q8_1(d: Array, total: Array, q: Array) -> Array:
    return _times(d, q)


@_block("f2, 16u1")
def _q1_0(d: Array, q: Array) -> Array:
    return np.where(_fields(q, 1), d, -d)


@_block("f2, 16u1")
def _q2_0(d: Array, q: Array) -> Array:
    return _times(d, _fields(q, 2) - 1)


def _with_minima(d: Array, scales: Array, q: Array, m: Array, minima: Array) -> Array:
    return np.asarray(_times(d, scales, q) - _widened(_times(m, minima), q))


def _six_bit_scales(packed: Array) -> tuple[Array, Array]:
    """Eight scales and eight minima. The last four of each take their high bits from the bytes of the first four."""
    scales, minima, low = np.split(packed, 3, 1)
    return np.hstack([scales & 63, low & 15 | scales >> 6 << 4]), np.hstack([minima & 63, low >> 4 | minima >> 6 << 4])


@_block("16u1, 64u1, f2, f2")
def _q2_k(scales: Array, q: Array, d: Array, m: Array) -> Array:
    return _with_minima(d, scales & 15, _fields(q, 2, 32), m, scales >> 4)


@_block("32u1, 64u1, 8u1, 4u1, f2")
def _q3_k(high: Array, q: Array, scales: Array, scales_high: Array, d: Array) -> Array:
    scales = _fields(scales, 4, 8) + 16 * _fields(scales_high, 2, 4) - 32
    return _times(d, scales, _fields(q, 2, 32) + 4 * _fields(high, 1, 32) - 4)


@_block("f2, f2, 12u1, 128u1")
def _q4_k(d: Array, m: Array, packed: Array, q: Array) -> Array:
    scales, minima = _six_bit_scales(packed)
    return _with_minima(d, scales, _fields(q, 4, 32), m, minima)


@_block("f2, f2, 12u1, 32u1, 128u1")
def _q5_k(d: Array, m: Array, packed: Array, high: Array, q: Array) -> Array:
    scales, minima = _six_bit_scales(packed)
    return _with_minima(d, scales, _fields(q, 4, 32) + 16 * _fields(high, 1, 32), m, minima)


@_block("128u1, 64u1, 16i1, f2")
def _q6_k(q: Array, high: Array, scales: Array, d: Array) -> Array:
    return _times(d, scales, _fields(q, 4, 64) + 16 * _fields(high, 2, 32) - 32)


@_block("f4, 256i1, 16i2")
def _q8_k(d: Array, q: Array, totals: Array) -> Array:
    return _times(d, q)


@_block("32u1, 16u1, 4u1, f2")
def _tq1_0(first: Array, second: Array, third: Array, d: Array) -> Array:
    # A byte is a fraction in base 3. Multiplying, with overflow, brings each digit to the front in turn.
    shifted = np.hstack([q * 3**digit for q, count in ((first, 5), (second, 5), (third, 4)) for digit in range(count)])
    return _times(d, shifted.astype(INT16) * 3 // 256 - 1)


@_block("64u1, f2")
def _tq2_0(q: Array, d: Array) -> Array:
    return _times(d, _fields(q, 2, 32) - 1)


@_block("u1, 16u1")
def _mxfp4(exponent: Array, q: Array) -> Array:
    return _times(2.0 ** (exponent - 128.0), _DOUBLED_FP4[_fields(q, 4, 16)])


@_block("4u1, 32u1")
def _nvfp4(scales: Array, q: Array) -> Array:
    # The scales are float8_e4m3 without a sign or a NaN: 0x7F is 0, and 0xFF continues the series.
    values = np.nan_to_num((scales & 127).view(ml_dtypes.float8_e4m3fn).astype(FLOAT32), nan=480)
    return _times(np.where(scales == 127, 0, values / 2), _DOUBLED_FP4[_fields(q, 4, 8)])


@_block("f2, 16u1")
def _iq4_nl(d: Array, q: Array) -> Array:
    return _times(d, _IQ4[_fields(q, 4, 16)])


@_block("f2, u2, 4u1, 128u1")
def _iq4_xs(d: Array, high: Array, scales: Array, q: Array) -> Array:
    return _times(d, _fields(scales, 4) + 16 * _fields(high, 2) - 32, _IQ4[_fields(q, 4, 16)])


@cache
def _codebooks() -> dict[str, Array]:
    with files(__name__).joinpath("codebooks.npz").open("rb") as file, np.load(file) as tables:
        return dict(tables)


def _grid(name: str, rows: Array) -> Array:
    return _codebooks()[name][rows].reshape(len(rows), -1)


def _signs(bits: Array) -> Array:
    return np.where(_fields(bits.astype(UINT8), 1), -1, 1)


def _signs_with_parity(seven_bits: Array) -> Array:
    return _signs(seven_bits | (np.bitwise_count(seven_bits) & 1) << 7)


@_block("f2, 16u4")
def _iq2_xxs(d: Array, words: Array) -> Array:
    rows, extra = _fields(words[:, ::2], 8), words[:, 1::2]
    scales = _times(d, 0.5 + (extra >> 28)) / 4
    return _times(scales, _grid("iq2xxs", rows), _signs_with_parity(_fields(extra, 7)))


@_block("f2, 32u2, 8u1")
def _iq2_xs(d: Array, q: Array, scales: Array) -> Array:
    return _times(_times(d, 0.5 + _fields(scales, 4)) / 4, _grid("iq2xs", q & 511), _signs_with_parity(q >> 9))


@_block("f2, 32u1, 32u1, 8u1, 8u1")
def _iq2_s(d: Array, q: Array, signs: Array, high: Array, scales: Array) -> Array:
    return _times(_times(d, 0.5 + _fields(scales, 4)) / 4, _grid("iq2s", q + 256 * _fields(high, 2)), _signs(signs))


@_block("f2, 64u1, 8u4")
def _iq3_xxs(d: Array, q: Array, extra: Array) -> Array:
    return _times(_times(d, 0.5 + (extra >> 28)) / 2, _grid("iq3xxs", q), _signs_with_parity(_fields(extra, 7)))


@_block("f2, 64u1, 8u1, 32u1, 4u1")
def _iq3_s(d: Array, q: Array, high: Array, signs: Array, scales: Array) -> Array:
    return _times(d, 1 + 2 * _fields(scales, 4), _grid("iq3s", q + 256 * _fields(high, 1)), _signs(signs))


def _ternary(rows: Array, lowered: Array) -> Array:
    values = _grid("iq1s", rows)
    return np.asarray(values + _widened(np.where(lowered, -0.125, 0.125), values))


@_block("f2, 32u1, 8u2")
def _iq1_s(d: Array, q: Array, high: Array) -> Array:
    return _times(d, 1 + 2 * (high >> 12 & 7), _ternary(q + 256 * _fields(high, 3, count=4), high >> 15))


@_block("32u1, 16u1, 4u2")
def _iq1_m(q: Array, high: Array, scales: Array) -> Array:
    d = ((scales >> 12) @ 16 ** np.arange(4)[:, None]).astype(np.uint16).view(np.float16)
    high = _fields(high, 4)
    return _times(d, 1 + 2 * _fields(scales, 3, count=4), _ternary(q + 256 * (high & 7), high & 8))
