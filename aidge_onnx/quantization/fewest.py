"""Finding few nodes to leave in float32."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

_MOST_RELEASED = 48


def fewest(suspects: Sequence[T], suffice: Callable[[list[T]], bool]) -> list[T]:
    """The shortest start of the list that suffices, less those in it that prove needless. All of it if none does."""
    bound = 0
    while bound < len(suspects) and not suffice(list(suspects[:bound])):
        bound = 2 * bound or 1
    lengths = range(min(bound, len(suspects)))
    count = bisect_left(
        lengths, True, bound // 2 + 1 if bound > 1 else len(lengths), key=lambda n: suffice(list(suspects[:n]))
    )
    kept = list(suspects[: min(count, len(suspects))])
    for suspect in kept[-2::-1][:_MOST_RELEASED]:
        if suffice(others := [each for each in kept if each != suspect]):
            kept = others
    return kept
