"""A graph while it is typed at new sizes: what has changed, and the edits by which a node can follow."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import INT64, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import Shape
from aidge_onnx.inference.proven import Proven
from aidge_onnx.transforms.shapes.sampling import Typed


class Resizing(Proven):
    """`earlier` has the old sizes, and `other` too but with other samples, if any dimension was open already."""

    def __init__(self, graph: Graph, earlier: Typed, other: Typed | None, is_batch: bool, sizes: set[int]) -> None:
        super().__init__(graph)
        self.earlier, self.other = earlier, other or earlier
        self.is_batch = is_batch
        """What changes is a batch, so each sample must get its own result."""
        self.sizes = sizes
        """The old sizes of the inputs' dimensions that change."""
        self.lost: set[Value] = set()
        """Values that follow what changes, but whose sizes are not all known."""
        self.from_weights: set[Value] = set()

    def old(self, value: Value) -> Shape:
        return self.earlier.shapes.get(value) or ()

    def is_weight(self, value: Value) -> bool:
        return value.fixed is not None or value in self.from_weights or self.constant(value) is not None

    def constant(self, value: Value | None) -> Array | None:
        """What a value holds whatever the sizes, if that is known."""
        return self.data(value) if (mask := self.is_constant(value)) is not None and mask.all() else None

    def is_constant(self, value: Value | None) -> Array | None:
        """The same for each element of a value that is known at the new sizes."""
        if value is None or (data := self.data(value)) is None:
            return None
        others: list[Any] = [view.folded.get(value, value.fixed) for view in (self.earlier, self.other)]
        if value.fixed is not None or any(other is None or other.shape != data.shape for other in others):
            return np.broadcast_to(value.fixed is not None, data.shape)
        return np.asarray((others[0] == data) & (others[1] == data))

    def add(self, node: Node, op: Operator, *inputs: Any) -> Value:
        added = node.graph.add_node(op, inputs)
        Proven.node(self, added)  # only typed, since it needs no mending
        return added.results[0]

    def refuse(self, node: Node, x: Value, axis: int, what: str) -> NoReturn:
        raise NodeError.at(node, f"{what} hard-codes that axis {axis} of {x.name!r} has the size {self.old(x)[axis]}")

    def changed(self, x: Value, axis: int | None = None) -> dict[int, tuple[int, int]]:
        """The old and the new size of each axis that changes, or of the given one if it does."""
        old: Any = self.old(x)
        new: Any = x.shape
        return {i: (old[i], new[i]) for i in self.earlier.changed_axes(x) if axis in (None, i, i - len(old))}

    def patched(self, node: Node, vector: Value, elements: Mapping[int, int | Value]) -> Any:
        """A vector of integers with some elements replaced, by numbers or by vectors of one."""
        constant, length = vector.fixed, vector.tensor.size
        kept = np.array([i not in elements for i in range(length)], vector.dtype)
        limit = np.iinfo(vector.tensor.dtype).max
        numbers = [elements.get(i, 0) for i in range(length)]
        added = np.array([0 if isinstance(n, Value) else min(n, limit) for n in numbers], vector.dtype)
        result: Any
        if constant is None:
            result = self.add(node, ops.Add(), self.add(node, ops.Mul(), vector, kept), added)
        else:
            result = constant * kept + added
        for position, element in elements.items():
            if isinstance(element, Value):
                spread = self.add(node, ops.Mul(), element, np.eye(length, dtype=INT64)[position])
                result = self.add(node, ops.Add(), spread, result)
        return result

    def size(self, node: Node, x: Value, axis: int) -> Value:
        return self.add(node, ops.Slice([axis], [axis + 1]), self.add(node, ops.Shape(), x))

    def for_each_sample(self, node: Node, weight: Value, axis: int, batch: Value) -> Value:
        ones = node.graph.literal(np.ones(len(weight.shape or ()), INT64))
        return self.add(node, ops.Expand(), weight, self.patched(node, ones, {axis: batch}))
