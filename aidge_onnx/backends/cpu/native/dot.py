"""Exact sums of products of narrow integers, with the instructions that the target has for them."""

from functools import reduce
from operator import add

import numpy as np

from aidge_onnx.backends.cpu.native.access import join
from aidge_onnx.backends.cpu.native.casts import cast
from aidge_onnx.backends.cpu.native.code import Reg, type_name
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.core.dtypes import INT8, INT16, INT32, UINT8, DType

_UINT16 = np.dtype("uint16")
_LEAST_LANES = 4


def quickest_bytes(target: Target) -> DType:
    """The first factor that `dot` likes best when the second is int8."""
    return UINT8 if target.is_x86 else INT8


def viewed(x: Reg, dtype: DType) -> Reg:
    """The same bits as a vector of wider or narrower elements."""
    lanes = x.lanes * x.dtype.itemsize // dtype.itemsize
    return x.code.reg(f"bitcast {x} to {type_name(dtype, lanes)}", dtype, lanes)


def dot(total: Reg, a: Reg, b: Reg, *, small: bool = False) -> Reg:
    """To each int32 lane of `total`, add the products of its own 2 or 4 neighbouring elements of `a` and `b`.

    These are bytes of any sign, or int16. Nothing saturates, and the total wraps as int32 does. `small` promises that
    no two neighbouring products sum to more than int16 holds, as with 4-bit weights.
    """
    target, depth = total.code.target, a.lanes // total.lanes
    assert a.lanes == b.lanes == depth * total.lanes and a.dtype.itemsize == b.dtype.itemsize
    if not target.integer_bytes:
        return total + _summed(cast(a, INT32) * cast(b, INT32), depth)
    lanes = min(max(total.lanes, _LEAST_LANES), target.integer_bytes // INT32.itemsize)
    if lanes == total.lanes:
        return _on_x86(total, a, b, small) if target.is_x86 else _on_arm(total, a, b)

    def piece(x: Reg, start: int) -> Reg:
        each = x.lanes // total.lanes
        return x.shuffle([i % x.lanes for i in range(start * each, (start + lanes) * each)])

    pieces = [dot(*(piece(x, start) for x in (total, a, b)), small=small) for start in range(0, total.lanes, lanes)]
    return join(pieces).shuffle(range(total.lanes))


def _summed(products: Reg, depth: int) -> Reg:
    return reduce(add, (products.shuffle(range(i, products.lanes, depth)) for i in range(depth)))


def _instruction(name: str, like: Reg, *operands: Reg, dtype: DType = INT32) -> Reg:
    """An intrinsic whose result is as many bytes as `like`."""
    lanes = like.lanes * like.dtype.itemsize // dtype.itemsize
    function = f"{type_name(dtype, lanes)} @llvm.{name}"
    like.code.declare(f"{function}({', '.join(x.type for x in operands)})")
    return like.code.reg(f"call {function}({', '.join(map(str, operands))})", dtype, lanes)


def _on_x86(total: Reg, a: Reg, b: Reg, small: bool) -> Reg:
    has_dot, bits = total.code.target.has_dot, 32 * total.lanes
    if a.lanes == 2 * total.lanes:
        a, b = cast(a, INT16), cast(b, INT16)
        if has_dot:
            return _instruction(f"x86.avx512.vpdpwssd.{bits}", total, total, a, b)
        name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
        return total + _instruction(f"x86.{name}", total, a, b)
    if a.dtype == INT16:
        return total + _summed(cast(a, INT32) * cast(b, INT32), a.lanes // total.lanes)
    unsigned, signed = (a, b) if a.dtype == UINT8 else (b, a)
    if a.dtype != b.dtype and has_dot:
        return _instruction(f"x86.avx512.vpdpbusd.{bits}", total, total, unsigned, signed)
    if a.dtype != b.dtype and small:
        name = {128: "ssse3.pmadd.ub.sw.128", 256: "avx2.pmadd.ub.sw", 512: "avx512.pmaddubs.w.512"}[bits]
        pairs = _instruction(f"x86.{name}", total, unsigned, signed, dtype=INT16)
        return dot(total, pairs, pairs.like(1))
    (a_even, a_odd), (b_even, b_odd) = _unzipped(a), _unzipped(b)
    return dot(dot(total, a_even, b_even), a_odd, b_odd)


def _unzipped(x: Reg) -> tuple[Reg, Reg]:
    """The even and the odd bytes, as int16."""
    pairs = viewed(x, INT16 if x.dtype == INT8 else _UINT16)
    return viewed(pairs << 8 >> 8, INT16), viewed(pairs >> 8, INT16)


def _on_arm(total: Reg, a: Reg, b: Reg) -> Reg:
    depth = a.lanes // total.lanes
    if a.dtype == INT16:
        return total + _summed(cast(a, INT32) * cast(b, INT32), depth)
    if total.code.target.has_dot and depth == 4 and a.dtype == b.dtype:
        return _instruction(f"aarch64.neon.{a.pick('', 'sdot', 'udot')}.v4i32.v16i8", total, total, a, b)
    wide = _UINT16 if a.dtype == b.dtype == UINT8 else INT16  # it holds any one product
    products = cast(a, wide) * cast(b, wide)
    name = f"aarch64.neon.{products.pick('', 'saddlp', 'uaddlp')}.v4i32.v8i16"
    pairs = [_instruction(name, total, products.shuffle(range(i, i + 8))) for i in range(0, products.lanes, 8)]
    return total + _summed(join(pairs), depth // 2)
