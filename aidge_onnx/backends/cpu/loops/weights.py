"""Constants as kernels read them: rearranged on first use, and shared by every program that needs the same."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from aidge_onnx.core.dtypes import Array, DType
from aidge_onnx.system.locks import new_lock
from aidge_onnx.system.memory import aligned_bytes, release_pages

F = TypeVar("F", bound=Callable[..., Array])
_SLAB_BYTES, _MOST_SLABS = 1 << 21, 15
RECIPE_STEPS: dict[str, Callable[..., Array]] = {}
"""By name. A program from the cache on disk can ask for these functions, and for no other."""


def recipe_step(function: F) -> F:
    assert function.__name__ not in RECIPE_STEPS
    RECIPE_STEPS[function.__name__] = function
    return function


@dataclass(frozen=True, eq=False)
class Weights:
    """What `recipe` makes of `origin`: each step is a function and its further arguments."""

    origin: Array
    shape: tuple[int, ...]
    dtype: DType
    recipe: tuple[tuple[Callable[..., Array], tuple[Hashable, ...]], ...] = ()

    def then(
        self, function: Callable[..., Array], *arguments: Hashable, shape: tuple[int, ...], dtype: DType | None = None
    ) -> Weights:
        assert function in RECIPE_STEPS.values()
        return Weights(
            self.origin, shape, self.dtype if dtype is None else dtype, (*self.recipe, (function, arguments))
        )

    def compute(self) -> Array:
        array = self.origin
        for function, arguments in self.recipe:
            array = function(array, *arguments)
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        return array

    def resident(self) -> Resident:
        origin = self.origin
        key = origin.ctypes.data, origin.shape, origin.strides, origin.dtype, self.recipe
        with _packing:
            if (found := _resident.get(key)) is None:
                array = _aligned_copy(self.compute(), origin) if self.recipe else origin
                found = _resident[key] = Resident(array, origin)
        return found


class Resident:
    def __init__(self, array: Array, origin: Array) -> None:
        self.array = np.require(array, requirements="C")
        self.address: int = self.array.ctypes.data
        self._origin = origin  # while it lives, its address names no other data


_resident: weakref.WeakValueDictionary[Hashable, Resident] = weakref.WeakValueDictionary()
_packing = new_lock()
"""Threads that need the same weights at once get the same copy, since their kernels keep only its address."""


def _aligned_copy(array: Array, origin: Array) -> Array:
    """By slabs, so that the mapped `origin` of a view is never in memory as a whole beside its copy."""
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    slabs = min(origin.nbytes // _SLAB_BYTES, _MOST_SLABS) + 1
    for home, slab in zip(*(np.array_split(np.atleast_1d(x), slabs) for x in (copy, array)), strict=True):
        home[...] = slab
        release_pages(origin)
    return copy


@recipe_step
def window(array: Array, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Array:
    size, raw = array.itemsize, np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return np.ndarray(shape, array.dtype, raw, offset * size, [stride * size for stride in strides])


@recipe_step
def panels(array: Array, shape: tuple[int, ...], axis: int, order: tuple[int, ...], width: int) -> Array:
    """Cut `axis` into panels of `width`, filling up the last. The axes come in `order`, and then that of a panel."""
    array, size = array.reshape(shape), shape[axis]
    if size % width:
        array = array.take(np.minimum(np.arange(size + -size % width), size - 1), axis)
    cut = array.reshape(*shape[:axis], -1, width, *shape[axis + 1 :])
    return np.moveaxis(cut, axis + 1, -1).transpose(*order, len(shape))
