"""Sizes that change from call to call.

A Size is a polynomial in terms, and stands wherever an int does. It has a hint: its value in the call for which a
program is compiled. Comparing it answers for the hint, and records a guard under which that answer holds. So code that
was written for ints is right for all sizes that pass its guards. What only bears on speed asks `hint` or `alike`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import floordiv
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

Monomial: TypeAlias = tuple[int, ...]
"""The numbers of the terms that are multiplied, in order."""
Polynomial: TypeAlias = tuple[tuple[Monomial, int], ...]
"""Monomials with their coefficients, in order. So the constant comes first."""
LEAST = 2
"""Of a symbol. An axis of 0 or 1 is laid out and broadcast unlike any other, so it is always a plain int."""

if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object  # NumPy would read a subclass of int without asking it


@dataclass(frozen=True, eq=False)
class Term:
    """A symbol, or what `function` gives for `operands`: sizes, other terms and constants."""

    symbols: Symbols
    number: int
    hint: Any
    function: Callable[..., Any] | None = None
    operands: tuple[Any, ...] = ()
    least: float = LEAST

    @property
    def size(self) -> int:
        return Size(self.symbols, (((self.number,), 1),))


class Guard(NamedTuple):
    """What has been assumed of a polynomial."""

    low: float = -math.inf
    high: float = math.inf
    excluded: frozenset[int] = frozenset()


class Pinned(Exception):
    """A plain number was asked for, where a size has been seen to change."""


class Symbols:
    """The terms and the guards of one program."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self.guards: dict[Polynomial, Guard] = {}
        self.sealed = False
        """The guards are final. A comparison that they do not decide is then a bug."""
        self._changing: set[int] = set()
        self._calls: dict[Hashable, Term] = {}
        self._pins: list[Size] | None = None

    def symbol(self, hint: int, *, changing: bool = True) -> int:
        """One that is not `changing` only might, so pinning it costs little."""
        assert hint >= LEAST
        self.terms.append(term := Term(self, len(self.terms), hint))
        if changing:
            self._changing.add(term.number)
        return term.size

    def term(self, function: Callable[..., Any], *operands: Any, least: float = -math.inf) -> Term:
        key = function, *((type(x), x.polynomial if isinstance(x, Size) else x) for x in operands)
        if key not in self._calls:
            term = Term(self, len(self.terms), function(*map(hint, operands)), function, operands, least)
            if not self._changing.isdisjoint(other.number for other in terms_of(operands)):
                self._changing.add(term.number)
            self.terms.append(term)
            self._calls[key] = term
        return self._calls[key]

    @contextmanager
    def unpinned(self) -> Iterator[None]:
        """Raises Pinned afterwards if the work inside needed a changing size as a plain number. Drop its results."""
        outer, self._pins = self._pins, []
        try:
            yield
        finally:
            pins, self._pins = self._pins, outer
        if pins:
            raise Pinned

    def pin(self, size: Size) -> int:
        if not self.is_known(size, size.hint, size.hint):
            if self._pins is not None and not self._changing.isdisjoint(term.number for term in terms_of([size])):
                self._pins.append(size)
            else:
                self.holds(size, size.hint, size.hint)
        return size.hint

    def is_known(self, size: Size, low: float, high: float) -> bool:
        """Whether the guards so far keep `size` within these bounds."""
        core, low, high = _normalised(size.polynomial, low, high)
        known = self._bounds(core)
        return low <= known.low and known.high <= high

    def holds(self, size: Size, low: float, high: float) -> bool:
        """Whether `size` is within these bounds. The answer is guarded."""
        core, low, high = _normalised(size.polynomial, low, high)
        known, now = self._bounds(core), int(evaluate(core, self._hint))
        if low <= known.low and known.high <= high:
            return True
        if low > high or known.high < low or high < known.low or (low == high and low in known.excluded):
            return False
        if self.sealed:
            raise AssertionError(f"No guard tells whether {size!r} is from {low} to {high}.")
        old = self.guards.get(core, Guard())
        if low <= now <= high:
            new = old._replace(low=max(old.low, low), high=min(old.high, high))
        elif low == high and known.low < low < known.high:
            new = old._replace(excluded=old.excluded | {int(low)})
        else:
            new = old._replace(high=low - 1) if now < low else old._replace(low=high + 1)
        self.guards[core] = new
        return low <= now <= high

    def least(self, x: int) -> float:
        if not isinstance(x, Size):
            return x
        return self._least(x.polynomial)

    def _hint(self, number: int) -> int:
        return int(self.terms[number].hint)

    def _least(self, polynomial: Polynomial) -> float:
        total: float = 0
        for monomial, coefficient in polynomial:
            lows = [max(self.terms[i].least, self.guards.get((((i,), 1),), Guard()).low) for i in monomial]
            if monomial and (coefficient < 0 or min(lows) < 0):
                return -math.inf
            total += coefficient * math.prod(lows)
        return total

    def _bounds(self, core: Polynomial) -> Guard:
        guard = self.guards.get(core, Guard())
        return guard._replace(low=max(guard.low, self._least(core)))


class Size(_Integer):
    """Never a constant: arithmetic whose terms cancel gives an int."""

    def __init__(self, symbols: Symbols, polynomial: Polynomial) -> None:
        self.symbols, self.polynomial, self._hash = symbols, polynomial, hash(polynomial)
        self.hint: int = evaluate(polynomial, symbols._hint)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return str(self.hint)  # a message speaks of the call at hand

    def __add__(self, other: Any) -> Any:
        return _sum(self.symbols, (*self.polynomial, *_polynomial(other))) if _is_whole(other) else NotImplemented

    def __mul__(self, other: Any) -> Any:
        if not _is_whole(other):
            return int(self) * other if isinstance(other, float | list | tuple) else NotImplemented
        pairs = ((tuple(sorted(m + n)), c * d) for m, c in self.polynomial for n, d in _polynomial(other))
        return _sum(self.symbols, pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return _quotient(self.symbols, self, other) if _is_whole(other) else NotImplemented

    def __rfloordiv__(self, other: Any) -> Any:
        return _quotient(self.symbols, other, self) if _is_whole(other) else NotImplemented

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)

    def _exceeds(self, other: Any, low: float, high: float) -> Any:
        """Whether it exceeds `other` by an amount within these bounds."""
        if not _is_whole(other):
            return NotImplemented
        excess = self - other
        return self.symbols.holds(excess, low, high) if isinstance(excess, Size) else low <= excess <= high

    def __eq__(self, other: object) -> Any:
        return int(self) == other if isinstance(other, float) else self._exceeds(other, 0, 0)

    def __lt__(self, other: Any) -> Any:
        return self._exceeds(other, -math.inf, -1)

    def __le__(self, other: Any) -> Any:
        return self._exceeds(other, -math.inf, 0)

    def __gt__(self, other: Any) -> Any:
        return self._exceeds(other, 1, math.inf)

    def __ge__(self, other: Any) -> Any:
        return self._exceeds(other, 0, math.inf)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        """Whoever needs a plain number gets the hint, and the program then holds for that alone."""
        return self.symbols.pin(self)


class Span(NamedTuple):
    """A range whose ends may be sizes."""

    start: int
    stop: int
    step: int = 1

    @classmethod
    def of(cls, part: slice, size: int) -> Span:
        """What a slice without negative bounds selects of an axis."""
        step = 1 if part.step is None else part.step
        first, end = (0, size) if step > 0 else (size - 1, -1)
        last = max(first, end)
        start, stop = (
            usual if given is None else min(given, last) for given, usual in ((part.start, first), (part.stop, end))
        )
        return cls(start, stop, step)

    @property
    def length(self) -> int:
        return max(-((self.start - self.stop) // self.step), 0)


@dataclass(frozen=True)
class Computed:
    """A small array that `function` makes of the sizes of each call."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]


def hint(x: Any) -> Any:
    return x.hint if isinstance(x, Size | Term) else x


def hints(sizes: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(hint, sizes))


def is_fixed(*sizes: Any) -> bool:
    return Size not in map(type, sizes)


def alike(a: Hashable, b: Hashable) -> bool:
    """Whether sizes, or tuples of them, are equal as they are written. So no guard is needed for either answer."""
    return hash(a) == hash(b) and a == b


def same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    """Tuples would compare their elements first, and leave guards on axes that have nothing in common."""
    return len(a) == len(b) and tuple(a) == tuple(b)


def settled(size: int) -> int:
    """An extent or a stride: as an int if it is -1, 0 or 1 in this call, and otherwise guarded never to be."""
    if not isinstance(size, Size) or size >= LEAST or size <= -LEAST:
        return size
    size.symbols.holds(size, size.hint, size.hint)
    return size.hint


def larger(a: int, b: int) -> int:
    """The maximum, with no guard on which it is."""
    excess = a - b
    if not isinstance(excess, Size):
        return a if excess >= 0 else b
    symbols = excess.symbols
    if symbols.is_known(excess, 0, math.inf) or symbols.is_known(excess, -math.inf, 0):
        return a if excess >= 0 else b
    return symbols.term(max, a, b, least=max(symbols.least(a), symbols.least(b))).size


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, -len(shape)):
            if size != 1:
                if result[axis] != 1 and result[axis] != size:
                    raise ValueError(
                        f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast"
                    )
                result[axis] = size if result[axis] == 1 or is_fixed(size) else result[axis]
    return tuple(result)


def terms_of(numbers: Iterable[Any]) -> list[Term]:
    """Those that are written in these numbers, once each."""
    found: dict[Term, None] = {}
    for x in numbers:
        if isinstance(x, Size):
            found.update((x.symbols.terms[i], None) for monomial, _ in x.polynomial for i in monomial)
        elif isinstance(x, Term):
            found[x] = None
    return list(found)


def constant_part(x: int) -> int:
    return dict(x.polynomial).get((), 0) if isinstance(x, Size) else x


def evaluate(polynomial: Polynomial, value_of: Callable[[int], Any]) -> Any:
    return sum(math.prod(map(value_of, monomial), start=coefficient) for monomial, coefficient in polynomial)


def resolved(x: Any, terms: Sequence[Any] | Mapping[int, Any]) -> Any:
    """A number, for these values of the terms."""
    if isinstance(x, Size):
        return evaluate(x.polynomial, terms.__getitem__)
    return terms[x.number] if isinstance(x, Term) else x


def _is_whole(x: Any) -> bool:
    return isinstance(x, Size | int | np.integer)


def _polynomial(x: int) -> Polynomial:
    return x.polynomial if isinstance(x, Size) else (((), int(x)),)


def _sum(symbols: Symbols, addends: Iterable[tuple[Monomial, int]]) -> int:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in addends:
        total[monomial] = total.get(monomial, 0) + coefficient
    polynomial = tuple(sorted(pair for pair in total.items() if pair[1]))
    return Size(symbols, polynomial) if polynomial and polynomial[-1][0] else total.get((), 0)


def _normalised(polynomial: Polynomial, low: Any, high: Any) -> tuple[Polynomial, float, float]:
    """The same bounds, on a polynomial without a constant, a common factor or a leading minus."""
    constant, rest = (0, polynomial) if polynomial[0][0] else (polynomial[0][1], polynomial[1:])
    factor, low, high = math.gcd(*(coefficient for _, coefficient in rest)), low - constant, high - constant
    low, high = low if low == -math.inf else -(-low // factor), high if high == math.inf else high // factor
    if rest[-1][1] < 0:
        factor, low, high = -factor, -high, -low
    return tuple((monomial, coefficient // factor) for monomial, coefficient in rest), low, high


def _quotient(symbols: Symbols, dividend: int, divisor: int) -> int:
    if not divisor:
        raise ZeroDivisionError("a size is divided by zero")
    if divisor < 0:
        dividend, divisor = -dividend, -divisor
    if isinstance(divisor, Size):
        factor = math.gcd(*(coefficient for _, coefficient in divisor.polynomial))
        if (exact := _exact_quotient(symbols, dividend, divisor // factor)) is not None:
            return exact // factor
        return symbols.term(floordiv, dividend, divisor, least=0 if symbols.least(dividend) >= 0 else -math.inf).size
    divisor, pairs = int(divisor), _polynomial(dividend)
    if pairs[-1][0] and pairs[-1][1] < 0:  # so that rounding up has one spelling too
        return -_quotient(symbols, divisor - 1 - dividend, divisor)
    whole, rest = (_sum(symbols, ((m, divmod(c, divisor)[part]) for m, c in pairs)) for part in (0, 1))
    if not isinstance(rest, Size):
        return whole
    factor = math.gcd(divisor, *(coefficient for monomial, coefficient in rest.polynomial if monomial))
    rest, divisor = _sum(symbols, ((m, c // factor) for m, c in _polynomial(rest))), divisor // factor
    constant, inner = constant_part(rest), terms_of([rest])[0]
    if inner.function is floordiv and is_fixed(inner.operands[1]) and alike(rest - constant, inner.size):
        return whole + _merged(inner, constant, divisor)
    least = symbols.least(rest)
    return whole + symbols.term(floordiv, rest, divisor, least=least // divisor if least >= 0 else -math.inf).size


def _merged(inner: Term, constant: int, divisor: int) -> int:
    """(a // b + c) // d is (a + b * c) // (b * d), so that a chain of strides has one spelling."""
    a, b = inner.operands
    return _quotient(inner.symbols, a + b * constant, b * divisor)


def _exact_quotient(symbols: Symbols, dividend: int, divisor: int) -> int | None:
    """By long division."""

    def leading(x: int) -> tuple[Monomial, int]:
        return max(_polynomial(x), key=lambda pair: (len(pair[0]), pair[0][::-1]))

    quotient, (factors, unit) = 0, leading(divisor)
    while not alike(dividend, 0):
        monomial, coefficient = leading(dividend)
        others = list(monomial)
        for factor in factors:
            if factor not in others:
                return None
            others.remove(factor)
        if coefficient % unit:
            return None
        part = _sum(symbols, [(tuple(others), coefficient // unit)])
        quotient, dividend = quotient + part, dividend - part * divisor
    return quotient
