"""Whatever gives tensors under the names of our model, each at its own precision."""

from __future__ import annotations

from collections.abc import Container
from typing import Protocol

from aidge_onnx.check.verdict.difference import Bound
from aidge_onnx.check.verdict.side_by_side.counterpart import Counterpart
from aidge_onnx.core.types import Data


class Tensors(Protocol):
    """All names are ours."""

    noun: str
    """What a report calls it."""

    def __contains__(self, name: str) -> bool: ...

    def counterparts(self, name: str) -> list[Counterpart]:
        """Of an input, a weight or a result. There are several if it is used both quantized and not, say."""

    def noise(self, name: str, known: Container[str]) -> Bound:
        """How far it may be off by rounding to narrow types on the way from the `known` tensors."""

    def release(self, name: str) -> None:
        """It will not be asked for again."""

    def output(self, name: str) -> Data: ...
