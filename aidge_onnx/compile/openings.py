"""The symbols of a program: where in its inputs each one is read, and which of them have proved to be tied."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.node import Value
from aidge_onnx.core.sizes import LEAST, Symbols
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.inference.size_arithmetic import objects


class Opening(NamedTuple):
    """An axis of a value, or an element of one that follows from earlier shapes."""

    value: Value
    position: int
    is_element: bool = False


class _Tie(NamedTuple):
    """A constant, plus multiples of the sizes at other openings."""

    constant: int
    factors: Mapping[Opening, int]


class Openings:
    """`openings` are those that get a symbol, each with whether it has been seen to change."""

    def __init__(
        self, openings: Mapping[Opening, bool], types: Mapping[Value, Type | None], constants: Mapping[Value, Array]
    ):
        self._open, self._types, self._constants = openings, types, constants
        self._ties: dict[Opening, _Tie] = {}
        self.restart()

    def restart(self) -> None:
        self.symbols = Symbols()
        self.by_term: dict[int, Opening] = {}
        """By the number of each symbol's term."""
        self._sizes: dict[Opening, int] = {}
        self._named: dict[Hashable, Opening] = {}

    def has(self, value: Value) -> bool:
        return value in self._types

    def given_type(self, value: Value) -> Type | None:
        return self._types[value]

    def type_of(self, value: Value) -> Type | None:
        type = self._types[value]
        if not (self._open and isinstance(type, TensorType)):
            return type
        return TensorType(type.dtype, tuple(self._size(Opening(value, axis)) for axis in range(len(type.dims))))

    def numbers_of(self, value: Value) -> Array:
        data = self._constants[value]
        if not any(opening.value is value and opening.is_element for opening in self._open):
            return data
        return objects([self._size(Opening(value, i, True)) for i in range(data.size)], data.shape)

    def tie(self) -> bool:
        """Solve the guards that are equations for a symbol. If there are any, compiling again gives plainer code."""
        before = len(self._ties)
        for core, guard in self.symbols.guards.items():
            if guard.low != guard.high or not all(len(m) == 1 and m[0] in self.by_term for m, _ in core):
                continue
            factors = {self.by_term[monomial[0]]: factor for monomial, factor in core}
            units = [opening for opening, factor in factors.items() if abs(factor) == 1]
            if units and self._ties.keys().isdisjoint(factors):
                # The largest is the sum of the others, as a mask's length is of the past's and the present's.
                opening = max(reversed(units), key=self._hint)
                sign = factors.pop(opening)
                self._ties[opening] = _Tie(int(guard.low) * sign, {p: -f * sign for p, f in factors.items()})
        return len(self._ties) > before

    def _hint(self, opening: Opening) -> int:
        if opening.is_element:
            return int(self._constants[opening.value].flat[opening.position])
        type = self._types[opening.value]
        assert isinstance(type, TensorType)
        return type.dims[opening.position]

    def _size(self, opening: Opening) -> int:
        if opening not in self._open or self._hint(opening) < LEAST:
            return self._hint(opening)
        if opening not in self._sizes:
            self.by_term[len(self.symbols.terms)] = opening
            size = symbol = self.symbols.symbol(self._hint(opening), changing=self._open[opening])
            if tie := self._ties.get(opening) or self._namesake(opening):
                size = sum((self._size(other) * factor for other, factor in tie.factors.items()), tie.constant)
                if size != symbol:  # which also guards the tie
                    raise AssertionError("A tie does not hold for the sizes that it was found with.")
            self._sizes[opening] = size
        return self._sizes[opening]

    def _namesake(self, opening: Opening) -> _Tie | None:
        """Axes of one name are taken to be equal for as long as they are."""
        shape = opening.value.shape or ()
        name = shape[opening.position] if opening.value.is_input and opening.position < len(shape) else None
        if isinstance(name, str) and not opening.is_element:
            first = self._named.setdefault((name, self._hint(opening)), opening)
            if first != opening:
                self._ties[opening] = _Tie(0, {first: 1})
        return self._ties.get(opening)
