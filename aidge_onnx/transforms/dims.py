"""What shape arithmetic computes, as far as that is known while some dimensions are open."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.dtypes import INT64
from aidge_onnx.core.node import Node, Value
from aidge_onnx.inference.graph import Inference
from aidge_onnx.ops.movement import slices

_LONGEST = 32
_DEEPEST = 32


@dataclass(frozen=True)
class _Opaque:
    """An element of which nothing is known."""

    value: Value
    position: int


class Dims:
    """An element is a number, or else a token. Equal tokens stand for equal numbers, if the types are proven."""

    def __init__(self, inference: Inference) -> None:
        self.inference = inference
        self._known: dict[Value, list[Hashable] | None] = {}

    def of(self, value: Value) -> list[Hashable] | None:
        """The dimensions of a tensor whose rank is known."""
        if value.shape is None:
            return None
        return [(value, i) if dim is None else dim for i, dim in enumerate(value.shape)]

    def is_dimension(self, token: Hashable) -> bool:
        return not isinstance(token, _Opaque)

    def elements(self, value: Value | None, depth: int = 0) -> list[Hashable] | None:
        """Those of a short int64 vector or scalar."""
        if value is None or value.dtype != INT64:
            return None
        if value not in self._known:
            found = None
            if (data := self.inference.data(value)) is not None:
                found = data.ravel().tolist() if data.ndim <= 1 and data.size <= _LONGEST else None
            elif value.is_static and len(value.tensor.dims) <= 1 and value.tensor.size <= _LONGEST:
                found = self._computed(value.producer, depth + 1) if value.producer and depth < _DEEPEST else None
                if found is None or len(found) != value.tensor.size:
                    found = [_Opaque(value, i) for i in range(value.tensor.size)]
            self._known[value] = found
        return self._known[value]

    def _computed(self, node: Node, depth: int) -> list[Hashable] | None:
        op, (source, *others) = node.op, node.inputs or [None]
        if isinstance(op, ops.Shape) and source:
            return (dims := self.of(source)) and dims[op.start : op.end]
        if isinstance(op, ops.Concat):
            parts = [self.elements(value, depth) for value in node.inputs]
            return None if None in parts else [element for part in parts for element in part or ()]
        if (elements := self.elements(source, depth)) is None:
            return None
        if isinstance(op, Identity | ops.Cast | ops.Squeeze | ops.Unsqueeze | ops.Reshape):
            return elements
        settings: list[Any] = [self.inference.data(value) for value in others]
        if not settings or any(value and data is None for value, data in zip(others, settings, strict=True)):
            return None
        try:
            if isinstance(op, ops.Gather):
                return [elements[index] for index in np.ravel(settings[0]).tolist()]
            if isinstance(op, ops.Slice):
                return elements[slices([len(elements)], *settings)[0]]
        except (IndexError, ValueError, TypeError):
            pass
        return None
