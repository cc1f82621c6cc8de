"""The list of known differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from aidge_onnx.check.verdict.appeal.dispute import Dispute, Elements
from aidge_onnx.core.operator import Operator
from aidge_onnx.errors import AidgeError

Excuse: TypeAlias = Callable[[Dispute], Elements]


@dataclass(frozen=True)
class Entry:
    operators: tuple[type[Operator], ...]
    reason: str
    """As the report and the manual give it."""
    excuse: Excuse


ENTRIES: list[Entry] = []


def known(reason: str, *operators: type[Operator]) -> Callable[[Excuse], Excuse]:
    def add(excuse: Excuse) -> Excuse:
        ENTRIES.append(Entry(operators, reason, excuse))
        return excuse

    return add


def known_differences(dispute: Dispute) -> Iterator[tuple[str, Elements]]:
    """The reasons that may apply, each with the elements that it excuses."""
    for entry in ENTRIES:
        if type(dispute.evaluation.op) in entry.operators:
            try:
                with np.errstate(all="ignore"):
                    elements = entry.excuse(dispute)
            except AidgeError:  # without the right value there is no excuse
                continue
            yield entry.reason, elements
