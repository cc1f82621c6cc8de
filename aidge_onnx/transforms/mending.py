"""Nodes that hard-code a size that is about to change.

The graph is typed with sample sizes, first for the old shapes and then for the new. A node whose input differs between
the two while its target does not is hard-coded.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from aidge_onnx.core.dtypes import INT64, Array
from aidge_onnx.core.errors import NodeError, UnsupportedError
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import Dim, Shape, TensorType
from aidge_onnx.inference.graph import Inference
from aidge_onnx.inference.node import infer_node
from aidge_onnx.ops import shape
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.movement import Concat
from aidge_onnx.ops.resize import Resize
from aidge_onnx.ops.shape import Expand, Reshape
from aidge_onnx.ops.slice import Slice
from aidge_onnx.transforms.surgery import drop_orphans

Sizes: TypeAlias = dict[Value, Ints]

_STRIDE = 32
"""Sample sizes are multiples of this, which suits models that halve an image several times."""


def mend(graph: Graph, new: Mapping[Value, Shape]) -> dict[Value, Shape]:
    """Make the graph fit the `new` shapes of its inputs, or raise. Returns what the samples show of values' shapes."""
    types = {value: value.tensor for value in graph.required_inputs if value.shape is not None}
    old_sizes, new_sizes, names = _samples({value: type.shape or () for value, type in types.items()}, new)
    changes = {(a, b) for value in types for a, b in zip(old_sizes[value], new_sizes[value], strict=True) if a != b}
    mender = _Mender(graph, _typed(graph, old_sizes, Inference()), min(changes)[0] if len(changes) == 1 else None)
    try:
        _typed(graph, new_sizes, mender)
    except NodeError as error:
        tried = ", ".join(f"{value.name!r} as {list(new_sizes[value])}" for value in new if value in new_sizes)
        raise UnsupportedError(
            f"The model cannot take the new shapes, such as {tried}. {error} "
            "Edit that node, or export the model again with these dimensions dynamic."
        ) from error
    drop_orphans(mender.replaced)
    # A size that is the same in both passes may still follow a dimension that was open all along.
    was_static = all(type.is_static for type in types.values())
    shapes = {
        value: tuple(
            b if not names or (a == b and was_static) else names.get(b) if a != b else None
            for a, b in zip(before, value.tensor.dims, strict=True)
        )
        for value, before in mender.before.items()
        if value.is_static and len(value.tensor.dims) == len(before)
    }
    _set_inputs(graph, types)
    return shapes


def _samples(old: Mapping[Value, Shape], new: Mapping[Value, Shape]) -> tuple[Sizes, Sizes, dict[int, Dim]]:
    """Sizes for the inputs before and after, and the name that each made-up size stands for."""
    taken = {dim for shapes in (old, new) for dims in shapes.values() for dim in dims}
    unused = (size for size in count(3 * _STRIDE, 2 * _STRIDE) if size not in taken)
    samples: dict[object, int] = {}

    def size(dim: Dim, place: object) -> int:
        if not isinstance(dim, int) and (dim or place) not in samples:
            samples[dim or place] = next(unused)
        return dim if isinstance(dim, int) else samples[dim or place]

    after = {value: tuple(size(d, (value, i)) for i, d in enumerate(new.get(value, old[value]))) for value in old}
    before = {
        value: tuple(a if isinstance(a, int) else b for a, b in zip(old[value], after[value], strict=True))
        for value in old
    }
    return before, after, {size: key if isinstance(key, str) else None for key, size in samples.items()}


def _set_inputs(graph: Graph, types: Mapping[Value, TensorType]) -> None:
    for value, type in types.items():
        value.type = type
    for body in list(graph.graphs())[1:]:
        for value in body.required_inputs:  # inference gives them the types of what they are handed
            value.type = None if isinstance(value.declared, TensorType) else value.type


def _typed(graph: Graph, sizes: Sizes, inference: Inference) -> Inference:
    _set_inputs(graph, {value: TensorType(value.tensor.dtype, dims) for value, dims in sizes.items()})
    inference.graph(graph)
    return inference


class _Mender(Inference):
    """Made when the `earlier` inference has just typed the graph."""

    def __init__(self, graph: Graph, earlier: Inference, old_size: int | None) -> None:
        super().__init__()
        self.model, self.earlier = graph.model, earlier
        self.before: Sizes = {v: v.tensor.dims for part in graph.graphs() for v in part.values if v.is_static}
        self.old_size = old_size
        """Of the one dimension that changes, if it is only one."""
        self.replaced: list[Value | None] = []
        self._from_weights: set[Value] = set()

    def node(self, node: Node, depth: int = 0) -> None:
        if node.graph.model is self.model and all(value in self.before for value in node.results):
            changed = [value for value in node.reads() if value.is_static and value.shape != self.before.get(value)]
            if changed and (x := changed[0]) in self.before:
                if isinstance(node.op, Reshape) and x is node.inputs[0]:
                    self._reshape(node, x)
                elif isinstance(node.op, Resize) and not node.op.axes and x is node.inputs[0]:
                    self._resize(node, x)
                elif isinstance(node.op, Concat) and node.op.axis % len(self.before[x]):
                    self._concat(node, x)
            if changed:
                infer_node(node)
        super().node(node, depth)
        if all(map(self._is_weight, node.reads())) and not node.op.is_random(node.inputs):
            self._from_weights.update(node.results)

    def _is_weight(self, value: Value) -> bool:
        return value.fixed is not None or value in self._from_weights or self._hard_coded(value) is not None

    def _hard_coded(self, value: Value | None) -> Array | None:
        if value is None:
            return None
        before, after = (inference.folded.get(value, value.fixed) for inference in (self.earlier, self))
        return after if before is not None and after is not None and np.array_equal(before, after) else None

    def _reshape(self, node: Node, x: Value) -> None:
        if (data := self._hard_coded(node.inputs[1])) is None:
            return
        target, old, new, result = data.tolist(), self.before[x], x.tensor.dims, self.before[node.results[0]]
        pairs = enumerate(zip(old, new, strict=False))
        changed = [axis for axis, (a, b) in pairs if a != b and target[axis : axis + 1] != [0]]
        heirs = self._heirs(old, changed[0], result) if len(changed) == 1 else []
        if not changed or (len(changed) > 1 and -1 in target) or any(target[axis] == -1 for axis in heirs):
            return
        if len(heirs) != 1:
            raise NodeError.at(
                node, f"it hard-codes the shape {target}, and it is unclear what that is for an input of {list(new)}"
            )
        (heir,) = heirs
        if heir == changed[0] and result[heir] == old[heir] and -1 in target:
            target[heir] = 0
        else:
            target = [-1 if axis == heir else result[axis] if size == -1 else size for axis, size in enumerate(target)]
        self.replaced.append(node.inputs[1])
        node.graph.replace(node, Reshape(), [x, np.array(target, INT64)])

    def _heirs(self, dims: Ints, axis: int, result: Ints) -> list[int]:
        """The axes of `result` that may hold the dimension that changes at `axis` of `dims`."""
        outer, size = math.prod(dims[:axis]), self.old_size or dims[axis]
        touching = [i for i in range(len(result)) if math.prod(result[:i]) <= outer <= math.prod(result[: i + 1])]
        alone = [i for i in touching if math.prod(result[:i]) == outer and result[i] == size]
        merged = [i for i in touching if outer * size and math.prod(result[: i + 1]) % (outer * size) == 0]
        return [axis] if axis in alone else alone or merged

    def _resize(self, node: Node, x: Value) -> None:
        """Hard-coded sizes would resample the batch."""
        _, roi, scales, sizes = operands(node.inputs, 4)
        data = self._hard_coded(sizes)
        if data is not None and data.size and data[0] == self.before[x][0] != x.tensor.dims[0]:
            self.replaced.append(sizes)
            node.inputs = [x, roi, scales, self._with_batch(node, x, data[1:])]

    def _concat(self, node: Node, x: Value) -> None:
        """A weight that is joined to one sample, such as a class token, is joined to each."""
        if self.before[x][0] == 1 != x.tensor.dims[0]:
            ones = np.ones(len(self.before[x]) - 1, INT64)
            node.inputs = [
                self._add(node, Expand(), value, self._with_batch(node, x, ones))
                if value and self._is_weight(value)
                else value
                for value in node.inputs
            ]

    def _with_batch(self, node: Node, x: Value, rest: Array) -> Value:
        batch = self._add(node, Slice([0], [1]), self._add(node, shape.Shape(), x))
        return self._add(node, Concat(0), batch, rest)

    def _add(self, node: Node, op: Operator, *inputs: Any) -> Value:
        added = node.graph.add_node(op, inputs)
        super().node(added)
        return added.results[0]
