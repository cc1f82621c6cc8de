"""Codes of a few bits, packed into words."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from aidge_onnx.core.dtypes import FLOAT32, FLOATS, UINT8, DType
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type


@operator(onnx="")
class Packing(Operator):
    """Either `bits` for each code, or `group_size` digits in base `radix` for each number."""

    axis: int = -1
    bits: int | None = None
    radix: int | None = None
    group_size: int | None = None

    def validate(self) -> None:
        if {self.radix is None, self.group_size is None} != {self.bits is not None}:
            raise ValueError("it takes either bits, or both radix and group_size")
        if not 1 <= (self.bits or 1) <= 8 or self.bits == 0 or self.group_size == 0:
            raise ValueError("bits must be from 1 to 8, and group_size positive")
        if not (2 <= self.base <= 256 and 1 <= self.digits < 64 and self.base**self.digits < 2**63):
            raise ValueError("radix must be from 2 to 256, and radix ** group_size must fit int64")

    @property
    def base(self) -> int:
        return 1 << self.bits if self.bits else self.radix or 0

    @property
    def digits(self) -> int:
        return self.group_size or 1

    @property
    def width(self) -> int:
        """The bits of one group."""
        return int(self.base**self.digits - 1).bit_length()


@operator()
class Pack(Packing):
    """The codes along `axis` as a stream of bits, the least significant first."""

    output_type: DType = UINT8


@operator()
class Unpack(Packing):
    """The first `count` codes along `axis`, as Pack stored them."""


class GgufBlock(NamedTuple):
    elements: int
    nbytes: int


GGUF_BLOCKS = {
    f"gguf:{name}": GgufBlock(elements, nbytes)
    for elements, sizes in {
        32: {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17},
        64: {"nvfp4": 36, "q2_0": 18},
        128: {"q1_0": 18},
        256: {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292, "tq1_0": 54, "tq2_0": 66}
        | {"iq1_s": 50, "iq1_m": 56, "iq2_xxs": 66, "iq2_xs": 74, "iq2_s": 82, "iq3_xxs": 98, "iq3_s": 110}
        | {"iq4_xs": 136},
    }.items()
    for name, nbytes in sizes.items()
}


@operator()
class DequantizePacked(Operator):
    """The tensor of `shape` that a vector of bytes holds in one of GGUF's block formats."""

    format: str
    shape: Ints
    output_dtype: DType = FLOAT32

    def validate(self) -> None:
        if self.format not in GGUF_BLOCKS or self.output_dtype not in FLOATS:
            raise ValueError(f"the format must be one of {', '.join(GGUF_BLOCKS)}, and the output a float type")
        if min(self.shape, default=-1) < 0 or self.shape[-1] % GGUF_BLOCKS[self.format].elements:
            raise ValueError(f"the rows of {list(self.shape)} must be whole blocks")

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        block = GGUF_BLOCKS[self.format]
        nbytes = math.prod(self.shape) // block.elements * block.nbytes
        if (x := inputs[0]) and x.is_static and x.type != TensorType(UINT8, (nbytes,)):
            raise ValueError(f"the shape {list(self.shape)} takes a vector of {nbytes} bytes")
        return [TensorType(self.output_dtype, self.shape)]
