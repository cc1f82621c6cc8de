"""The values that a program's sizes have in one call, and the function that finds them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from operator import floordiv
from typing import Any

import numpy as np

from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.sizes import LEAST, Computed, Polynomial, Size, Symbols, Term, resolved
from aidge_onnx.core.types import TensorType, Type


class Binding:
    def __init__(self, slots: Mapping[Polynomial, int], terms: Sequence[Any], table: Sequence[int]) -> None:
        self._slots, self._terms, self._numbers, self.table = slots, terms, table, np.array(table, np.int64)
        self._computed: dict[int, Array] = {}

    def of(self, size: int) -> int:
        if not isinstance(size, Size):
            return size
        slot = self._slots.get(size.polynomial)
        return int(resolved(size, self._terms)) if slot is None else self._numbers[slot]

    def shape(self, sizes: Iterable[int]) -> tuple[int, ...]:
        return tuple(map(self.of, sizes))

    def type(self, type: Type | None) -> Type | None:
        return TensorType(type.dtype, self.shape(type.dims)) if isinstance(type, TensorType) and type.varies else type

    def array(self, computed: Computed) -> Array:
        if (found := self._computed.get(id(computed))) is None:
            found = computed.function(*(resolved(x, self._terms) for x in computed.operands))
            self._computed[id(computed)] = found
        return found


FIXED = Binding({}, (), ())
"""Of every call of a program without symbols."""


class Binder:
    """Checks the guards and fills the table of the `wanted` sizes, in straight code that is written once."""

    def __init__(self, symbols: Symbols, wanted: Iterable[int]) -> None:
        polynomials = dict.fromkeys(size.polynomial for size in wanted if isinstance(size, Size))
        self._slots = {polynomial: slot for slot, polynomial in enumerate(polynomials)}
        self.slots = len(polynomials)
        # The text holds only numbers and these names. Nothing in it comes from a model's text.
        self._names: dict[str, Any] = {}
        given = [f"t{term.number}" for term in symbols.terms if term.function is None]
        lines = [f"if {name} < {LEAST}: return" for name in given]
        lines += [f"t{term.number} = {self._call(term)}" for term in symbols.terms if term.function]
        for core, (low, high, excluded) in symbols.guards.items():
            breaches = [f"x < {int(low)}"] if low > -math.inf else []
            breaches += [f"x > {int(high)}"] if high < math.inf else []
            lines += [f"x = {_spell(core)}", f"if {' or '.join([*breaches, *(f'x == {n}' for n in excluded)])}: return"]
        terms = ", ".join(f"t{term.number}" for term in symbols.terms)
        lines.append(f"return [{terms}], [{', '.join(map(_spell, polynomials))}]")
        exec("\n ".join([f"def bind({', '.join(given)}):", *lines]), self._names)
        self._function = self._names.pop("bind")

    def slot(self, size: int) -> int:
        """Where in the table a wanted size is."""
        assert isinstance(size, Size)
        return self._slots[size.polynomial]

    def bind(self, symbols: Sequence[int]) -> Binding | None:
        """For these values of the symbols, if they pass the guards."""
        try:
            found = self._function(*symbols)
            return found and Binding(self._slots, *found)
        except (ArithmeticError, ValueError):  # a term has no value here, so a guard would have failed too
            return None

    def _call(self, term: Term) -> str:
        operands = list(map(self._operand, term.operands))
        if term.function is floordiv:
            return f"({operands[0]}) // ({operands[1]})"
        return f"{self._operand(term.function)}({', '.join(operands)})"

    def _operand(self, x: Any) -> str:
        if isinstance(x, Size | Term):
            return _spell(x.polynomial) if isinstance(x, Size) else f"t{x.number}"
        self._names[name := f"c{len(self._names)}"] = x
        return name


def _spell(polynomial: Polynomial) -> str:
    products = ([f"t{i}" for i in monomial] + [str(c)] * (c != 1 or not monomial) for monomial, c in polynomial)
    return " + ".join(map("*".join, products))
