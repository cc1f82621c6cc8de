"""The table of rules. A rule takes a builder, an operator and its inputs as lazy tensors, and gives its outputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from aidge_onnx.backends.cpu.loops.tensor import Tensor
from aidge_onnx.backends.cpu.native.casts import computes_with
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.core.dtypes import ALL_DTYPES, FLOAT16, FLOAT32, HALVES, DType
from aidge_onnx.core.node import Node
from aidge_onnx.core.operator import Operator

MOVABLE = frozenset(dtype for dtype in ALL_DTYPES if dtype.kind not in "Oc")
SINGLES = HALVES | {FLOAT32}
"""The dtypes whose arithmetic is done in float32."""
F = TypeVar("F", bound=Callable[..., Tensor | tuple[Tensor, ...]])


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Tensor | tuple[Tensor, ...]]
    dtypes: frozenset[DType]
    """Of the first input. A rule for MOVABLE does no arithmetic."""
    elementwise: bool

    def takes(self, node: Node, target: Target) -> bool:
        first = node.inputs[0] if node.inputs else None
        dtypes = {value.dtype for value in (*node.reads(), *node.results) if value.dtype is not None}
        if first is None or (first.dtype is not None and first.dtype not in self.dtypes):
            return False
        return all(computes_with(dtype, target) or (self.dtypes is MOVABLE and dtype != FLOAT16) for dtype in dtypes)


RULES: dict[type[Operator], Rule] = {}


def rule(*op_classes: type[Operator], dtypes: frozenset[DType], elementwise: bool = False) -> Callable[[F], F]:
    """An `elementwise` rule reads its inputs only at the position that it writes, broadcasting aside."""

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(op_classes, Rule(function, dtypes, elementwise)))
        return function

    return register
