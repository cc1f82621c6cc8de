"""The range of float32 numbers as two int32 peaks: the bits of the greatest, and of the greatest negated one.

As integers, the bits of floats that are not negative keep their order, with NaN above them all. Both start at 0.
"""

import numpy as np

from aidge_onnx.backends.cpu.native.code import Reg
from aidge_onnx.core.dtypes import BOOL, INT32

SIGN = -(2**31)
_UINT32 = np.dtype("uint32")


def raise_peaks(pointer: str, vectors: list[Reg]) -> None:
    """Any number of threads may do so at once. It is rare that a peak has to be written."""
    code = vectors[0].code
    high, low = vectors[0].convert("bitcast", INT32), vectors[0].convert("bitcast", _UINT32)
    for x in vectors[1:]:
        high, low = (
            high.intrinsic("smax", x.convert("bitcast", INT32)),
            low.intrinsic("umax", x.convert("bitcast", _UINT32)),
        )
    for side, bits in enumerate([high, low.convert("bitcast", INT32) ^ SIGN]):
        address = code.advance(pointer, side, INT32.itemsize)
        peak = code.reg(f"load atomic i32, ptr {address} monotonic, align 4", INT32)
        with code.when(code.call("llvm.vector.reduce.or", [bits > peak.spread(bits.lanes)], BOOL)):
            code.named(f"atomicrmw max ptr {address}, {code.call('llvm.vector.reduce.smax', [bits], INT32)} monotonic")
