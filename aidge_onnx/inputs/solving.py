"""Changing the guesses for generated inputs until the graph can take them.

The search looks at the first node that is stuck, and tries one change at a time to the inputs that bear on it. It
goes on from any change that gets further, and comes back if that leads nowhere.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import TypeAlias

from aidge_onnx.core.dtypes import BOOL, INT32, INT64, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Type
from aidge_onnx.errors import InputError
from aidge_onnx.inference.node import SMALL
from aidge_onnx.inputs.rehearsal import Obstacle, Rehearsal
from aidge_onnx.inputs.usage import Range, compared_with
from aidge_onnx.ops.decoder import GroupQueryAttention

Axis: TypeAlias = tuple[Value, int]

STEERING_TYPES = BOOL, INT32, INT64
_LARGEST_SWITCH = 8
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
    """It may change the `axes`, and the numbers in the `unranged` inputs. `sketch` says what a choice would feed."""

    def __init__(
        self,
        graph: Graph,
        axes: list[Axis],
        unranged: list[Value],
        sketch: Callable[[Choice], Mapping[Value, Array | Type | None]],
    ) -> None:
        has_cache = any(isinstance(node.op, GroupQueryAttention) for node in graph.all_nodes())
        self._rehearsals = [Rehearsal(graph, growing=growing) for growing in ((True, False) if has_cache else (False,))]
        """A cache that grows is tried first, since all of it is read."""
        self._sketch = sketch
        self._groups, self._unranged = _groups(axes), unranged
        self._tried: set[Hashable] = set()

    def solve(self, guess: Choice, guessed: Set[Axis]) -> Choice:
        """The guess itself if it works, or if nothing else does. `guessed` are the axes that follow no given size."""
        starts = (guess.resized({axis for axis in guessed if guess.size(axis) > n}, n) for n in _STARTING_SIZES)
        for rehearsal, start in product(self._rehearsals, (guess, *(start for start in starts if start != guess))):
            self._tried.clear()
            rehearsal.visits = 0
            if found := self._search(rehearsal, start, (0, 0)):
                return found
        return guess

    def _search(self, rehearsal: Rehearsal, choice: Choice, reached: tuple[int, int]) -> Choice | None:
        """A choice that works, by way of this one, which has to get further than `reached`."""
        key: Hashable = tuple(choice.shapes.values()), frozenset(choice.ranges.items())
        if key in self._tried:
            return None
        self._tried.add(key)
        try:
            obstacle = rehearsal.obstacle(self._sketch(choice))
        except InputError:  # an input cannot hold that number
            return None
        if obstacle is None:
            return choice
        if obstacle.progress > reached:
            for changed in self._changes(choice, obstacle):
                if len(self._tried) > _TRIALS or rehearsal.visits > _VISITS:
                    break
                if found := self._search(rehearsal, changed, obstacle.progress):
                    return found
        return None

    def _changes(self, choice: Choice, obstacle: Obstacle) -> Iterator[Choice]:
        """The likeliest first. A size of 1 comes late, since it broadcasts where the model means something longer."""
        groups = [group for group in self._groups if any(value in obstacle.inputs for value, _ in group)]
        met, lengths = obstacle.sizes, _lengths(choice)
        sums = {a + b for a, b in combinations(lengths, 2)}
        differences = {abs(a - b) for a, b in combinations(lengths, 2)}
        for sizes in met.intersection(lengths), sums & met, sums - met, differences, met:
            for size in sorted(sizes - {0, 1}):
                # A batch grows last, since all the work grows with it.
                yield from (choice.resized(group, size) for group in groups if any(choice.size(a) > 1 for a in group))
        for value, shape in choice.shapes.items():
            if value in obstacle.inputs and value in self._unranged:
                numbers: list[float] = [1]  # a long one may be a mask
                if is_switch(value, shape):
                    numbers = [*compared_with(value), 1, 0, *sorted(met | sums | {*lengths}), -1]
                yield from (replace(choice, ranges={**choice.ranges, value: (n, n)}) for n in numbers)
        for size in 1, *sorted((met | sums | differences) - {0}), *_ROUND_SIZES, 0:
            # A list of axes that is too long to be followed would seem to work.
            yield from (choice.resized(g, size) for g in groups if size <= SMALL or not any(_is_list(v) for v, _ in g))
            if len(groups) > 1 and size > 1:  # such as both sides of an image
                yield choice.resized({axis for group in groups for axis in group if choice.size(axis) > 1}, size)


def is_switch(value: Value, shape: Sequence[int]) -> bool:
    """It holds a few integers, such as a rate, a length or an axis."""
    return value.dtype in STEERING_TYPES and math.prod(shape) <= _LARGEST_SWITCH


def _is_list(value: Value) -> bool:
    return value.dtype == INT64 and len(value.shape or ()) == 1


def _lengths(choice: Choice) -> list[int]:
    """The sizes that a length might be made of: the open ones but a batch of 1, and a token that comes alone."""
    kinds = {}
    for value, shape in choice.shapes.items():
        for axis, (size, dim) in enumerate(zip(shape, value.shape or [None] * len(shape), strict=False)):
            is_fixed = isinstance(dim, int)
            if (axis > 0 and (not is_fixed or len(shape) == 2)) if size == 1 else not is_fixed:
                kinds[value.type, axis, size] = size  # inputs of one type, such as the layers of a cache, count once
    return sorted(kinds.values())


def _groups(axes: list[Axis]) -> list[frozenset[Axis]]:
    """Axes that may have to change together: those of one name, those of inputs of one type, and each by itself."""
    named: dict[Hashable, set[Axis]] = defaultdict(set)
    alike: dict[Hashable, set[Axis]] = defaultdict(set)
    for value, axis in axes:
        dim = value.shape[axis] if value.shape else None
        named[dim or (value, axis)].add((value, axis))
        alike[value.type, axis].add((value, axis))
    return list(dict.fromkeys(map(frozenset, [*named.values(), *alike.values(), *({axis} for axis in axes)])))
