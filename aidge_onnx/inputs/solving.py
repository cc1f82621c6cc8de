"""Changing the guesses for generated inputs until the graph can take them.

The search looks at the first node that is stuck, and tries one change at a time to the inputs that bear on it. It
goes on from any change that gets further, and comes back if that leads nowhere.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TypeAlias

from aidge_onnx.core.dtypes import BOOL, INT64, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Type
from aidge_onnx.errors import InputError
from aidge_onnx.inference.node import SMALL
from aidge_onnx.inputs.rehearsal import Obstacle, Rehearsal
from aidge_onnx.inputs.usage import Range, compared_with

Axis: TypeAlias = tuple[Value, int]

_STARTING_SIZES = 8, 1
"""If no single change helps, as when the user's mask is shorter than both its parts, all start again this small."""
_ROUND_SIZES = [1 << power for power in range(1, 17)]
_TRIALS, _VISITS = 1000, 200_000
"""The most calls that are rehearsed from one start, and the most nodes in them."""


@dataclass(frozen=True)
class Choice:
    """The shapes of the generated inputs, and the ranges of those that do not get the usual one."""

    shapes: Mapping[Value, tuple[int, ...]]
    ranges: Mapping[Value, Range]

    def size(self, axis: Axis) -> int:
        return self.shapes[axis[0]][axis[1]]

    def resized(self, axes: Set[Axis], size: int) -> Choice:
        shapes = {
            value: tuple(size if (value, axis) in axes else old for axis, old in enumerate(shape))
            for value, shape in self.shapes.items()
        }
        return replace(self, shapes=shapes)


class Solver:
    """It may change the `axes`, and the number in each of the `switches`. `sketch` says what a choice would feed."""

    def __init__(
        self,
        graph: Graph,
        axes: list[Axis],
        switches: list[Value],
        sketch: Callable[[Choice], Mapping[Value, Array | Type | None]],
    ) -> None:
        self._rehearsal, self._sketch = Rehearsal(graph), sketch
        self._groups, self._switches = _groups(axes), switches
        self._tried: set[Hashable] = set()

    def solve(self, guess: Choice, guessed: Set[Axis]) -> Choice:
        """The guess itself if it works, or if nothing else does. `guessed` are the axes that follow no given size."""
        starts = (guess.resized({axis for axis in guessed if guess.size(axis) > n}, n) for n in _STARTING_SIZES)
        for start in guess, *(start for start in starts if start != guess):
            self._tried.clear()
            self._rehearsal.visits = 0
            if found := self._search(start, 0):
                return found
        return guess

    def _search(self, choice: Choice, reached: int) -> Choice | None:
        """A choice that works, by way of this one, which has to get beyond the node `reached`."""
        key: Hashable = tuple(choice.shapes.values()), frozenset(choice.ranges.items())
        if key in self._tried:
            return None
        self._tried.add(key)
        try:
            obstacle = self._rehearsal.obstacle(self._sketch(choice))
        except InputError:  # an input cannot hold that number
            return None
        if obstacle is None:
            return choice
        if obstacle.position > reached:
            for changed in self._changes(choice, obstacle):
                if len(self._tried) > _TRIALS or self._rehearsal.visits > _VISITS:
                    break
                if found := self._search(changed, obstacle.position):
                    return found
        return None

    def _changes(self, choice: Choice, obstacle: Obstacle) -> Iterator[Choice]:
        """The likeliest first. A size of 1 comes late, since it broadcasts where the model means something longer."""
        groups = [group for group in self._groups if any(value in obstacle.inputs for value, _ in group)]
        met, lengths = obstacle.sizes, _lengths(choice)
        sums = {a + b for a, b in combinations(lengths, 2)}
        differences = {abs(a - b) for a, b in combinations(lengths, 2)}
        for sizes in sums & met, sums - met, differences, met:
            for size in sorted(sizes - {0, 1}):
                # A batch grows last, since all the work grows with it.
                yield from (choice.resized(group, size) for group in groups if any(choice.size(a) > 1 for a in group))
        for value in self._switches:
            if value in obstacle.inputs:
                others = sorted(met | sums | {*lengths})
                for number in (1, 0) if value.dtype == BOOL else (*compared_with(value), 1, 0, *others, -1):
                    yield replace(choice, ranges={**choice.ranges, value: (number, number)})
        for size in 1, *sorted((met | sums | differences) - {0}), *_ROUND_SIZES, 0:
            # A list of axes that is too long to be followed would seem to work.
            yield from (choice.resized(g, size) for g in groups if size <= SMALL or not any(_is_list(v) for v, _ in g))
            if len(groups) > 1 and size > 1:  # such as both sides of an image
                yield choice.resized({axis for group in groups for axis in group if choice.size(axis) > 1}, size)


def _is_list(value: Value) -> bool:
    return value.dtype == INT64 and len(value.shape or ()) == 1


def _lengths(choice: Choice) -> list[int]:
    """Each size that a length might be made of, once for each kind of input that has it."""
    kinds = {(value.type, axis, size) for value, shape in choice.shapes.items() for axis, size in enumerate(shape)}
    return sorted(
        size
        for type, axis, size in kinds
        if size == 1 or not isinstance((getattr(type, "shape", None) or {axis: None})[axis], int)
    )


def _groups(axes: list[Axis]) -> list[frozenset[Axis]]:
    """Axes that may have to change together: those of one name, those of inputs of one type, and each by itself."""
    named: dict[Hashable, set[Axis]] = defaultdict(set)
    alike: dict[Hashable, set[Axis]] = defaultdict(set)
    for value, axis in axes:
        dim = value.shape[axis] if value.shape else None
        named[dim or (value, axis)].add((value, axis))
        alike[value.type, axis].add((value, axis))
    return list(dict.fromkeys(map(frozenset, [*named.values(), *alike.values(), *({axis} for axis in axes)])))
