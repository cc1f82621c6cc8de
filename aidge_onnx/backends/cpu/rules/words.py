"""Codes as the target multiplies them: those that follow each other in a sum share a word.

So an integer product is an ordinary one over words, with a multiply-add of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from aidge_onnx.backends.cpu.builder import Builder, constant
from aidge_onnx.backends.cpu.loops.expressions import Load, Reducer
from aidge_onnx.backends.cpu.loops.reducing import SUM
from aidge_onnx.backends.cpu.loops.tensor import Tensor, apply, filled
from aidge_onnx.backends.cpu.loops.weights import recipe_step
from aidge_onnx.backends.cpu.native.casts import cast
from aidge_onnx.backends.cpu.native.code import Reg
from aidge_onnx.backends.cpu.native.dot import dot, quickest_bytes, viewed
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.backends.cpu.rules.window import innermost
from aidge_onnx.core.dtypes import INT8, INT16, INT32, UINT8, Array, DType
from aidge_onnx.core.sizes import Span, alike, is_fixed


class WordFormat(NamedTuple):
    """The dtypes of both factors, and how many of each make a word."""

    first: DType
    second: DType
    depth: int

    @classmethod
    def of(cls, target: Target) -> WordFormat:
        if target.has_dot:
            return cls(quickest_bytes(target), INT8, 4)
        return cls(INT16 if target.is_x86 else INT8, INT8, 2)

    @property
    def reducer(self) -> Reducer:
        return _reducer(self)


@cache
def _reducer(form: WordFormat) -> Reducer:
    def multiply_add(x: Reg, w: Reg, total: Reg) -> Reg:
        if form.depth == 1:
            return cast(x, INT32) * cast(w, INT32) + total
        return dot(total, viewed(x, form.first), cast(viewed(w, form.second), INT16 if is_wide else INT8))

    is_wide, instructions = form.first == INT16, 2 if form.depth == 2 else 1
    plain = Reducer(SUM.combine, SUM.identity, instructions, multiply_add=multiply_add, dtype=INT32)
    return replace(plain, depth=form.depth, suits_amx=form == (UINT8, INT8, 4))


def folded(function: Callable[..., Any], *operands: Tensor) -> Tensor:
    """Arithmetic that is done at once if its operands are constants."""
    if not all(x.weights for x in operands):
        return apply(function, *operands)
    with np.errstate(all="ignore"):
        return Tensor.of(np.asarray(function(*map(constant, operands))))


def is_zero(x: Tensor) -> bool:
    return bool(x.weights and not constant(x).any())


class Factor(NamedTuple):
    """It stands for `codes - zero`. The zero point is int32, and broadcasts to the codes."""

    codes: Tensor
    zero: Tensor

    def centred(self, b: Builder, dtype: DType) -> Tensor:
        """In a dtype that holds it."""
        if self.codes.weights and self.zero.weights:
            return self._shifted(constant(self.zero), dtype)
        return b.stored(self.codes).cast(dtype) - self.zero.cast(dtype)

    def recoded(self, b: Builder, dtype: DType) -> Factor:
        """The same numbers as codes of `dtype`, without a zero point if that can be."""
        if dtype.itemsize > self.codes.dtype.itemsize or self._fits_centred(dtype):
            return Factor(self.centred(b, dtype), filled(0, INT32))
        if dtype == self.codes.dtype:
            return self
        shift = np.iinfo(self.codes.dtype).min - np.iinfo(dtype).min
        zero = folded(lambda zero: zero - shift, self.zero)
        if self.codes.weights:
            return Factor(self._shifted(np.array(shift), dtype), zero)
        return Factor(apply(lambda x: cast(x ^ -128, dtype), b.stored(self.codes), dtype=dtype), zero)

    def _fits_centred(self, dtype: DType) -> bool:
        if not (self.codes.weights and self.zero.weights) or is_zero(self.zero):
            return False
        centred = constant(self.codes) - constant(self.zero).astype(INT16)
        return bool(np.iinfo(dtype).min <= centred.min() and centred.max() <= np.iinfo(dtype).max)

    def _shifted(self, shifts: Array, dtype: DType) -> Tensor:
        assert self.codes.weights
        recipe = tuple(shifts.ravel().tolist()), shifts.shape, dtype
        return Tensor.of(self.codes.weights.then(_less, *recipe, shape=self.codes.shape, dtype=dtype))


@recipe_step
def _less(codes: Array, shifts: tuple[int, ...], shape: tuple[int, ...], dtype: DType) -> Array:
    """Integers wrap on the way to a result that fits."""
    return np.asarray(codes.astype(dtype) - np.reshape(shifts, shape).astype(dtype))


def _word(dtype: DType, depth: int) -> DType:
    return np.dtype(f"i{dtype.itemsize * depth}")


def ones(dtype: DType, depth: int) -> Tensor:
    """The word whose product with another is the sum of that one's codes."""
    return Tensor.of(np.ones(depth, dtype).view(_word(dtype, depth)).reshape(()))


def in_words(b: Builder, x: Tensor, axis: int, depth: int) -> Tensor:
    """`x` with every `depth` neighbours along `axis` as one element. Zeros fill up the last."""
    if depth == 1:
        return x
    size, word = x.shape[axis], _word(x.dtype, depth)
    is_whole = alike(size // depth * depth, size)
    count = size // depth + (not is_whole)  # a size that changes may get a word of zeros, and needs no guard
    shape = *x.shape[:axis], count, *x.shape[axis + 1 :]
    if x.weights:
        return Tensor.of(x.weights.then(_weights_in_words, axis, depth, shape=shape, dtype=word))
    is_innermost = innermost(x) == axis
    if is_whole and (view := _viewed_in_words(x := b.stored(x), axis, depth)):
        return view
    if is_innermost or not is_whole:
        order = sorted(x.order, key=lambda i: is_innermost and i == axis)
        home = b.scratch((*shape[:axis], count * depth, *shape[axis + 1 :]), x.dtype, order)
        if not is_whole:
            last = home.sliced({axis: Span(size if is_fixed(size) else (count - 1) * depth, count * depth)})
            b.store([(last, filled(0, x.dtype, last.shape))])
        b.write(x, home.sliced({axis: Span(0, size)}))
        x = home
    parts = (x.sliced({axis: Span(i, count * depth, depth)}) for i in range(depth))
    return _viewed_in_words(x, axis, depth) or apply(_joined, *parts, dtype=word)


def _viewed_in_words(x: Tensor, axis: int, depth: int) -> Tensor | None:
    """If they lie in memory as such."""
    load = x.memory
    assert load
    others = *load.strides[:axis], *load.strides[axis + 1 :], load.offset, load.advance
    if not alike(load.strides[axis], 1) or not all(alike(n // depth * depth, n) for n in others):
        return None
    count = x.shape[axis] // depth
    strides = tuple(int(count != 1) if i == axis else stride // depth for i, stride in enumerate(load.strides))
    load = Load(_word(x.dtype, depth), load.source, strides, load.offset // depth, advance=load.advance // depth)
    return Tensor((*x.shape[:axis], count, *x.shape[axis + 1 :]), load)


def _joined(*parts: Reg) -> Reg:
    size, word = parts[0].dtype.itemsize, _word(parts[0].dtype, len(parts))
    return reduce(or_, (part.convert("zext", word) << 8 * size * i for i, part in enumerate(parts)))


@recipe_step
def _weights_in_words(codes: Array, axis: int, depth: int) -> Array:
    rows = np.moveaxis(codes, axis, -1)
    whole = np.zeros((*rows.shape[:-1], rows.shape[-1] + -rows.shape[-1] % depth), codes.dtype)
    whole[..., : rows.shape[-1]] = rows
    return np.moveaxis(whole.view(_word(codes.dtype, depth)), -1, axis)
