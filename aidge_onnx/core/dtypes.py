"""Element types: NumPy's, ml_dtypes' for the narrow ones, and `object` for strings."""

import weakref
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

from aidge_onnx.errors import InputError, did_you_mean

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

_BY_CODE: dict[int, DType] = {
    code: onnx.helper.tensor_dtype_to_np_dtype(code) for code in sorted(onnx.helper.get_all_tensor_dtypes())
}
_CODES = {dtype: code for code, dtype in _BY_CODE.items()}

_TEXT = "utf-8", "surrogateescape"
"""Bytes that are not UTF-8 become lone surrogates, and are the same bytes again when they are encoded."""


def dtype_name(dtype: DType) -> str:
    return "string" if dtype.kind == "O" else dtype.name


# ONNX's spellings come second: its "float" is float32, where NumPy's is float64.
_BY_NAME = {dtype_name(dtype): dtype for dtype in _CODES} | {
    onnx.TensorProto.DataType.Name(code).lower(): dtype for code, dtype in _BY_CODE.items()
}


def as_dtype(spec: Any) -> DType:
    """The element type for a name, an ONNX code, or anything that NumPy takes as a dtype."""
    found: DType | None = None
    if isinstance(spec, np.dtype) and spec in _CODES:  # NumPy is slow to give a name
        found = _BY_CODE[_CODES[spec]]
    elif isinstance(spec, str):
        found = _BY_NAME.get({"str": "string", "object": "string"}.get(spec, spec.lower()))
    elif isinstance(spec, int):
        found = _BY_CODE.get(spec)
    elif isinstance(spec, np.dtype | type):
        dtype = np.dtype(spec)
        found = STRING if dtype.kind in "OUST" else _BY_NAME.get(dtype.name)
    if found is None:
        raise InputError(f"{spec!r} is not an ONNX element type.{did_you_mean(spec, _BY_NAME)}")
    return found


def onnx_code(dtype: DType) -> int:
    return _CODES[dtype]


def decoded(data: bytes) -> str:
    return data.decode(*_TEXT)


def encoded(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode(*_TEXT)


def as_tensor(data: Any, dtype: DType | None = None) -> Array:
    """`data` as an array of an ONNX element type, in the machine's byte order."""
    array = np.asarray(data, dtype)
    if array.dtype.kind == "S":
        array = np.asarray(np.strings.decode(array, *_TEXT))
    return array if array.dtype in _CODES else array.astype(as_dtype(array.dtype))


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


_sealed: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def sealed(array: Array) -> Array:
    """Make `array` itself read-only, and vouch that nobody will write to its memory, so that it need not be copied."""
    array.flags.writeable = False
    owner = _owner(array)
    _sealed[id(owner)] = owner
    return array


def frozen(data: Any) -> Array:
    """`data` as a tensor that cannot change: a copy, unless its memory is sealed.

    Being read-only is not enough, since another view or the owner may still write to the same memory.
    """
    array = as_tensor(data)
    return array if not array.flags.writeable and id(_owner(array)) in _sealed else sealed(array.copy()).view()


def seal_within(item: Any) -> None:
    """Seal the arrays that deepcopy or pickle has just made, which both leave writable."""
    if isinstance(item, np.ndarray):
        sealed(item)
    elif isinstance(item, dict | tuple):
        for part in item.values() if isinstance(item, dict) else item:
            seal_within(part)


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _group(names: str) -> frozenset[DType]:
    # Sets, because `None in (float64,)` is true: NumPy reads None as float64.
    return frozenset(_BY_NAME[name] for name in names.split())


BOOL, STRING = _BY_NAME["bool"], _BY_NAME["string"]
FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = (_BY_NAME[name] for name in ("float16", "bfloat16", "float32", "float64"))
INT8, UINT8, INT16, INT32, INT64 = (_BY_NAME[name] for name in ("int8", "uint8", "int16", "int32", "int64"))

HALVES = _group("float16 bfloat16")
FLOATS = HALVES | _group("float32 float64")
SIGNED = _group("int8 int16 int32 int64")
UNSIGNED = _group("uint8 uint16 uint32 uint64")
INTEGERS = SIGNED | UNSIGNED
NUMBERS = FLOATS | INTEGERS
FLOAT8S = _group("float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz")
NARROW_FLOATS = FLOAT8S | _group("float8_e8m0fnu float6_e2m3fn float6_e3m2fn float4_e2m1fn")
NARROW_INTEGERS = _group("int4 uint4 int2 uint2")
ALL_DTYPES = frozenset(_CODES)
