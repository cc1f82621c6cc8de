"""Weights of a few bits with a scale for each block, as onnxruntime's quantizer for language models writes them."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from aidge_onnx.core.dtypes import FLOAT16, FLOAT32, INT8, INT32, INT64, NARROW_INTEGERS, UINT8, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.axes import axis_of
from aidge_onnx.ops.cast import Cast
from aidge_onnx.ops.composite import END, MICROSOFT, Composite, positions, rank, size
from aidge_onnx.ops.elementwise import Add, And, Div, GreaterOrEqual, Less, Mul, Sub, Where
from aidge_onnx.ops.fused import plus
from aidge_onnx.ops.indexing import Gather
from aidge_onnx.ops.matrix import MatMul
from aidge_onnx.ops.movement import Concat, Expand, Reshape, Shape, Slice, Transpose, Unsqueeze

Bits = Literal[2, 4, 8]
_FP4 = [sign * size / 12 for sign in (1, -1) for size in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
]
"""Quantiles of the normal distribution."""


def codes_in(packed: Array, bits: int) -> Array:
    """Those in the bytes along the last axis. The first of a byte has its lowest bits."""
    codes = packed[..., None] >> np.arange(0, 8, bits, dtype=UINT8) & (1 << bits) - 1
    return np.asarray(codes.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits))


def unpacked(g: Graph, packed: Value, bits: int, axes: int) -> Value:
    """The same as nodes, and in float32, for a tensor of so many `axes`."""
    if bits == 8:
        return g.add(Cast(FLOAT32), packed)
    codes = codes_in(np.arange(256, dtype=UINT8)[:, None], bits)
    by_byte = g.add(Gather(), codes.astype(FLOAT32), g.add(Cast(INT32), packed))
    count = g.add(Mul(), g.add(Shape(start=-1), packed), [8 // bits])
    return g.add(Reshape(), by_byte, g.add(Concat(axis=0), np.zeros(axes - 1, INT64), count))


def _first(g: Graph, x: Value, count: int) -> Value:
    return g.add(Slice(), x, [0], [count], [-1])


def _expect_block_size(block_size: int) -> None:
    if block_size < 16 or block_size & block_size - 1:
        raise ValueError("block_size must be a power of 2, and at least 16")


@operator(domain=MICROSOFT)
class MatMulNBits(Composite):
    """a times the transpose of an N x K matrix of packed codes, with a scale for each block of a row, plus a bias."""

    K: int
    N: int
    block_size: int
    bits: Bits = 4
    accuracy_level: int = 0
    """The least precision that `a` may be rounded to. At 4, `cpu` rounds each of its blocks to 8 bits."""
    weight_prepacked: Literal[0] = 0

    def validate(self) -> None:
        _expect_block_size(self.block_size)

    @property
    def blocks(self) -> int:
        return -(-self.K // self.block_size)

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type] | None:
        a = inputs[0] if inputs else None
        if a is None or a.dtype is None or a.shape is None:
            return None
        if not a.shape or (isinstance(a.shape[-1], int) and a.shape[-1] != self.K):
            raise ValueError(f"the rows of A must have K = {self.K} elements")
        return [TensorType(a.dtype, (*a.shape[:-1], self.N))]

    def define(
        self,
        g: Graph,
        a: Value,
        b: Value,
        scales: Value,
        zeros: Value | None = None,
        groups: Value | None = None,
        bias: Value | None = None,
    ) -> Value:
        if 0 in (b.shape or ()):  # it stands for a projection that is left out
            return plus(g, g.add(MatMul(), _first(g, a, 0), np.zeros((0, self.N), a.tensor.dtype)), bias)

        def rows(x: Value) -> Value:
            return g.add(Reshape(), x, [self.N, -1])

        def spread(x: Value) -> Value:
            """From one number for each block to what broadcasts to the codes. `groups` has the block of each column."""
            x = g.add(Reshape(), x, [self.N, self.blocks])
            return g.add(Gather(axis=1), x, _first(g, groups, self.K)) if groups else g.add(Unsqueeze(), x, [2])

        codes = g.add(Reshape(), unpacked(g, rows(b), self.bits, 2), [self.N, self.blocks, self.block_size])
        codes = _first(g, rows(codes), self.K) if groups else codes
        if zeros and zeros.dtype == UINT8:
            zeros = _first(g, unpacked(g, rows(zeros), self.bits, 2), self.blocks)
        centred = g.add(Sub(), codes, spread(zeros) if zeros else np.float32(1 << self.bits - 1))
        w = _first(g, rows(g.add(Mul(), centred, spread(scales))), self.K)
        return plus(g, g.add(MatMul(), a, g.add(Transpose(perm=(1, 0)), w)), bias)


@operator(domain=MICROSOFT)
class MatMulBnb4(Composite):
    """a times the transpose of an N x K matrix of 4-bit floats, whose scales go by blocks that run across its rows."""

    K: int
    N: int
    block_size: int
    quant_type: Literal[0, 1]
    """FP4 or NF4, as bitsandbytes defines them."""
    transB: Literal[1] = 1
    training_mode: bool = False

    def validate(self) -> None:
        _expect_block_size(self.block_size)
        if min(self.K, self.N) < 1:
            raise ValueError("K and N must be positive")

    def define(self, g: Graph, a: Value, b: Value, peaks: Value) -> Value:
        if b.dtype != UINT8:
            raise ValueError("B must be uint8")
        pairs = codes_in(np.arange(256, dtype=UINT8)[:, None], 4)[:, ::-1]  # here the high bits come first
        count, by_byte = self.N * self.K, np.array(_NF4 if self.quant_type else _FP4, FLOAT32)[pairs]
        numbers = _first(g, g.add(Reshape(), g.add(Gather(), by_byte, g.add(Cast(INT32), b)), [-1]), count)
        spread = g.add(Expand(), g.add(Reshape(), peaks, [-1, 1]), [1, self.block_size])
        w = g.add(Reshape(), g.add(Mul(), numbers, _first(g, g.add(Reshape(), spread, [-1]), count)), [self.N, self.K])
        return g.add(MatMul(), a, g.add(Transpose(perm=(1, 0)), w))


@operator(domain=MICROSOFT)
class GatherBlockQuantized(Composite):
    """Gather on a table of codes, with a scale for each block along `quantize_axis`. An index out of range gives zeros.

    Bytes hold codes of `bits` along their last axis, whose zero point is by default the middle one.
    """

    gather_axis: int = 0
    quantize_axis: int = 1
    block_size: int = 128
    """0 makes the whole axis one block."""
    bits: Bits = 4

    def validate(self) -> None:
        _expect_block_size(self.block_size or 16)

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> None:
        data, _, scales = (*inputs, None, None, None)[:3]
        if not (data and scales and data.is_static and scales.is_static):
            return
        dims, axis = list(data.tensor.dims), axis_of(self.quantize_axis, rank(data))
        if data.dtype == UINT8:
            dims[-1] *= 8 // self.bits
            if axis_of(self.gather_axis, len(dims)) or (self.bits < 8 and (axis == 0 or axis != len(dims) - 1)):
                raise ValueError("uint8 must be gathered along its first axis, and if packed, quantized along its last")
        dims[axis] = -(-dims[axis] // self.block_size) if self.block_size else 1
        pairs = list(enumerate(zip(scales.tensor.dims, dims, strict=False)))
        if rank(scales) != len(dims) or any(given != full and (given != 1 or i == axis) for i, (given, full) in pairs):
            raise ValueError(f"its scales must have the shape {dims}")

    def define(self, g: Graph, data: Value, indices: Value, scales: Value, zeros: Value | None = None) -> Value:
        gathered, quantized = (axis_of(axis, rank(data)) for axis in (self.gather_axis, self.quantize_axis))
        axes, zero, is_packed = rank(data) + rank(indices) - 1, np.array(0), data.dtype == UINT8
        table = _gatherable(g, data)
        count = size(g, table, gathered)
        block = np.array(self.block_size or END)
        rows = g.add(Cast(INT64), indices)
        rows = g.add(Where(), g.add(Less(), rows, zero), g.add(Add(), rows, count), rows)
        exists = g.add(And(), g.add(GreaterOrEqual(), rows, zero), g.add(Less(), rows, count))
        rows = g.add(Where(), exists, rows, zero)
        blocks = g.add(Div(), rows, block) if gathered == quantized else rows

        def codes(x: Value, at: Value) -> Value:
            return unpacked(g, g.add(Gather(gathered), x, at), self.bits if is_packed else 8, axes)

        y = codes(table, rows)

        def spread(x: Value) -> Value:
            if gathered == quantized:
                return x
            axis = quantized if quantized < gathered else quantized + rank(indices) - 1
            return g.add(Gather(axis), x, g.add(Div(), positions(g, y, axis), block))

        shared = scales.shape and scales.shape[gathered] == 1
        factors = spread(g.add(Gather(gathered), scales, g.add(Mul(), blocks, zero) if shared else blocks))
        middle = np.float32(1 << self.bits - 1 if is_packed else 0)
        y = g.add(Mul(), g.add(Sub(), y, spread(codes(_gatherable(g, zeros), blocks)) if zeros else middle), factors)
        if later := list(range(rank(indices), axes - gathered)):
            exists = g.add(Unsqueeze(), exists, later)
        return g.add(Where(), exists, y, np.float32(0))


def _gatherable(g: Graph, codes: Value) -> Value:
    """Gather takes no narrower types than these, and neither does onnxruntime's Shape."""
    return codes if codes.dtype == UINT8 else g.add(Cast(INT8 if codes.dtype in NARROW_INTEGERS else FLOAT16), codes)
