"""Conversions between the dtypes that generated code computes with, as the reference Cast does them."""

import numpy as np

from aidge_onnx.backends.cpu.native.code import Reg, Variable, where
from aidge_onnx.backends.cpu.native.maths import is_nan
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.core.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, HALVES, INT32, INT64, NUMBERS, DType

_UINT32, _UINT64 = np.dtype("uint32"), np.dtype("uint64")


def computes_with(dtype: DType, target: Target) -> bool:
    return dtype == BOOL or (dtype in NUMBERS and (dtype != FLOAT16 or target.has_float16))


def is_castable(source: DType, to: DType) -> bool:
    """The way to a half leads through float32, which must not round first."""
    return to not in HALVES or source.itemsize < 4 or source == FLOAT32


def widen(x: Reg) -> Reg:
    """Halves become float32, in which all their arithmetic is done."""
    if x.dtype == BFLOAT16:
        return (x.convert("zext", _UINT32) << 16).convert("bitcast", FLOAT32)
    # Without the fence LLVM compares the halves, and then has to widen the masks.
    return x.convert("fpext", FLOAT32).intrinsic("arithmetic.fence") if x.dtype == FLOAT16 else x


def cast(x: Reg, to: DType) -> Reg:
    if x.dtype == to:
        return x
    x = widen(x)
    if to in HALVES:
        x = cast(x, FLOAT32)
        return x.convert("fptrunc", to) if to == FLOAT16 else _to_bfloat16(x)
    if to == BOOL:
        return ~x.equals(0)
    if x.dtype.kind != "f":
        return x.convert(x.pick("", "sitofp", "uitofp"), to) if to.kind == "f" else _resize(x, to)
    if to.kind != "f":
        return _truncate(x, to)
    return x if x.dtype == to else x.convert("fpext" if to == FLOAT64 else "fptrunc", to)


def whole_to_integer(x: Reg, to: DType) -> Reg:
    """For floats that are known to fit 32 bits."""
    return _resize(x.convert("fptosi", INT32), to)


def _resize(x: Reg, to: DType) -> Reg:
    if x.dtype == BOOL or to.itemsize > x.dtype.itemsize:
        return x.convert(x.pick("", "sext", "zext"), to)
    return x.convert("trunc" if to.itemsize < x.dtype.itemsize else "bitcast", to)


def _to_bfloat16(x: Reg) -> Reg:
    bits = x.convert("bitcast", _UINT32)
    nearest = bits + 0x7FFF + (bits >> 16 & 1)
    return (where(is_nan(x), bits & 0x80000000 | 0x7FC00000, nearest) >> 16).convert("trunc", BFLOAT16)


def _truncate(x: Reg, to: DType) -> Reg:
    """Saturates at 64 bits and then wraps. Few processors convert to 64 bits in vectors, so that path is kept rare."""
    code, small = x.code, abs(x) < 2.0**31
    fitting = whole_to_integer(where(small, x, 0), to)
    if to.itemsize < 4 or to == INT32:  # what does not fit has no meaning in ONNX, so it need not be quick
        code.require(small)
        return fitting
    result = Variable(fitting)
    with code.when(code.call("llvm.vector.reduce.or", [~small], BOOL)):
        whole = code.call("llvm.fptosi.sat", [x], INT64, x.lanes)
        if to == _UINT64:
            whole = where(x > 0, code.call("llvm.fptoui.sat", [x], INT64, x.lanes), whole)
        result.set(_resize(whole, to))
    return result.get()
