"""Weights of a few bits. They stay packed in words of 32 bits, and are unpacked in registers.

A product sums over the pieces of each block. A piece is a few words of codes, and is one term of that sum.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import or_

import numpy as np

from aidge_onnx.backends.cpu.builder import Builder, Declined
from aidge_onnx.backends.cpu.loops.reducing import MAXIMUM, SUM, reduce_last
from aidge_onnx.backends.cpu.loops.tensor import Tensor, apply
from aidge_onnx.backends.cpu.loops.weights import recipe_step
from aidge_onnx.backends.cpu.native import maths as m
from aidge_onnx.backends.cpu.native.casts import cast, whole_to_integer
from aidge_onnx.backends.cpu.native.code import Reg, where
from aidge_onnx.backends.cpu.native.dot import dot, viewed
from aidge_onnx.backends.cpu.rulebook import SINGLES, rule
from aidge_onnx.backends.cpu.rules.words import in_words
from aidge_onnx.core.dtypes import FLOAT32, INT8, INT32, UINT8, Array
from aidge_onnx.core.sizes import Span
from aidge_onnx.ops.block_quantized import MatMulNBits, codes_in

_WORD_BITS = 32
_ROUNDED_PIECE, _EXACT_PIECE = 32, 8
"""How many codes it has at most. Unpacked, they take 8 registers either way: as bytes, or as floats."""
_PIECES = replace(SUM, unpacked=8)


@recipe_step
def _words_by_block(packed: Array, rows: int, blocks: int) -> Array:
    return np.ascontiguousarray(packed).reshape(rows, blocks, -1).view(INT32)


@recipe_step
def _zero_points(packed: Array, bits: int, rows: int, blocks: int) -> Array:
    return codes_in(packed.reshape(rows, -1), bits)[:, :blocks]


def _weights(op: MatMulNBits, packed: Tensor, scales: Tensor, zeros: Tensor | None) -> tuple[Tensor, list[Tensor]]:
    """The words as [column, block, word], and the scales and any zero points as [column, block, 1]."""
    rows, blocks, words = op.N, op.blocks, op.block_size * op.bits // _WORD_BITS
    if not packed.weights or packed.dtype != UINT8 or packed.size != rows * blocks * words * 4:
        raise Declined
    if zeros and zeros.dtype == UINT8:
        if not zeros.weights or zeros.size != rows * -(-blocks * op.bits // 8):
            raise Declined
        zeros = Tensor.of(zeros.weights.then(_zero_points, op.bits, rows, blocks, shape=(rows, blocks)))
    by_block = [scales, zeros] if zeros else [scales]
    if not all(x.weights and x.size == rows * blocks for x in by_block) or scales.dtype not in SINGLES:
        raise Declined
    codes = packed.weights.then(_words_by_block, rows, blocks, shape=(rows, blocks, words), dtype=INT32)
    return Tensor.of(codes), [x.reshaped(rows, blocks, 1) for x in by_block]


def _in_blocks(b: Builder, op: MatMulNBits, a: Tensor) -> Tensor:
    """[..., 1, block, element] in float32. Zeros fill up the last block."""
    a, length, last = b.stored(a), op.blocks * op.block_size, a.rank - 1
    if length > op.K or a.dtype != FLOAT32:
        whole = b.scratch((*a.shape[:-1], length), FLOAT32)
        b.store([(whole.sliced({last: Span(0, op.K)}), a.widened())])
        if length > op.K:
            rest = whole.sliced({last: Span(op.K, length)})
            b.store([(rest, Tensor.of(np.zeros((), FLOAT32)).broadcast(rest.shape))])
        a = whole
    return a.reshaped(*a.shape[:-1], 1, op.blocks, op.block_size)


def _members(x: Tensor, count: int) -> list[Tensor]:
    """The last axis in pieces of `count`: the first member of each piece, the second, and so on."""
    return [x.sliced({x.rank - 1: Span(i, x.shape[-1], count)}) for i in range(count)]


def exact_product(a: Tensor, words: Tensor, by_block: Sequence[Tensor], bits: int) -> Tensor:
    """Each operand ends in a block and a place in it. `by_block` are the scales and any zero points."""
    count = max(_EXACT_PIECE, _WORD_BITS // bits)
    width = count * bits // _WORD_BITS

    def term(*operands: Reg) -> Reg:
        xs, words, zeros = operands[:count], operands[count : count + width], operands[count + width :]
        codes = [cast(word >> at & (1 << bits) - 1, FLOAT32) for word in words for at in range(0, _WORD_BITS, bits)]
        zero = cast(zeros[0], FLOAT32) if zeros else 1 << bits - 1
        total = xs[0] * (codes[0] - zero)
        for x, code in zip(xs[1:], codes[1:], strict=True):
            total = m.multiply_add(x, code - zero, total)
        return total

    sums = apply(term, *_members(a, count), *_members(words, width), *by_block[1:])
    return apply(m.finite, reduce_last(2, _PIECES, sums, by_block[0]))  # a sum may overflow before it is scaled


def _code(x: Reg, peak: Reg) -> Reg:
    """NaN, an infinity, or a block so small that its factor overflows, leaves the call to the registered kernels."""
    return whole_to_integer(m.rint(m.finite(x * where(peak.equals(0), 0, 127 / peak))), INT8)


def _interleaved(plane: int, *words: Reg) -> Reg:
    """The bytes that meet the codes at one place in the bytes of a word of weights. `words` hold all that meet it."""
    picks = (divmod(i * len(words) + plane, 4) for i in range(4))
    return reduce(or_, ((words[word] >> 8 * byte & 255) << 8 * i for i, (word, byte) in enumerate(picks)))


def _rounded(b: Builder, a: Tensor, bits: int, count: int) -> tuple[list[Tensor], Tensor, Tensor]:
    """`a` in 8 bits: the words of each piece as its weights need them, its sum, and the scale of its block."""
    peaks = b.stored(reduce_last(1, MAXIMUM, apply(abs, a))).reshaped(*a.shape[:-1], 1)
    codes = b.write(apply(_code, a, peaks, dtype=INT8), b.scratch(a.shape, INT8))
    in_order = _members(in_words(b, codes, a.rank - 1, 4), 8 // bits)
    planes = [b.scratch(x.shape, INT32) for x in in_order] if bits < 8 else in_order
    if bits < 8:
        b.store([(plane, apply(partial(_interleaved, i), *in_order)) for i, plane in enumerate(planes)])
    by_word = zip(*(_members(plane, count * bits // _WORD_BITS) for plane in planes), strict=True)
    sums = reduce_last(1, SUM, codes.reshaped(*a.shape[:-1], a.shape[-1] // count, count).cast(INT32))
    return [x for word in by_word for x in word], sums, b.stored(peaks / 127)


def _rounded_product(b: Builder, a: Tensor, words: Tensor, by_block: Sequence[Tensor], bits: int) -> Tensor:
    count = min(_ROUNDED_PIECE, a.shape[-1])
    (xs, sums, steps), (scales, *zeros) = _rounded(b, a, bits, count), by_block
    # Where bytes must be signed, a code of 8 bits is taken from the middle.
    is_signed = bits == 8 and not b.target.is_x86
    middle = 0 if is_signed else 1 << bits - 1
    mask = np.uint32(0x01010101 * ((1 << bits) - 1)).view(INT32).item()

    def term(start: Reg, *operands: Reg) -> Reg:
        xs, words = operands[: count // 4], operands[count // 4 :]
        planes = (word ^ -0x7F7F7F80 if is_signed else word >> at & mask for word in words for at in range(0, 8, bits))
        for x, plane in zip(xs, planes, strict=True):
            start = dot(start, viewed(plane, UINT8 if x.code.target.is_x86 else INT8), viewed(x, INT8), small=bits < 8)
        return cast(start, FLOAT32)

    sums = b.stored(sums * -middle if middle and not zeros else sums)
    start = sums if middle and not zeros else Tensor.of(np.zeros((), INT32))
    totals = apply(term, start, *xs, *_members(words, count * bits // _WORD_BITS), dtype=FLOAT32)
    if zeros:
        totals -= (zeros[0].cast(FLOAT32) - 128 * is_signed) * sums.cast(FLOAT32)
    return reduce_last(2, _PIECES, totals, steps * scales)


@rule(MatMulNBits, dtypes=SINGLES)
def product_with_codes(
    b: Builder, op: MatMulNBits, a: Tensor, packed: Tensor, scales: Tensor, *optional: Tensor | None
) -> Tensor:
    zeros, groups, bias = (*optional, None, None, None)[:3]
    if groups or (bias and (bias.shape != (op.N,) or bias.dtype != a.dtype)):
        raise Declined
    (words, by_block), a = _weights(op, packed, scales, zeros), _in_blocks(b, op, a)
    if op.accuracy_level == 4:
        y = _rounded_product(b, a, words, by_block, op.bits)
    else:
        y = exact_product(a, words, by_block, op.bits)
    return y + b.stored(bias) if bias else y
