"""Nodes that hard-code a size that is about to change.

The graph is typed with sample sizes, first for the old shapes and then for the new. A node whose input differs between
the two while its target does not is hard-coded.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import count

import numpy as np

from aidge_onnx.core.dtypes import INT64, Array
from aidge_onnx.core.errors import NodeError, UnsupportedError
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Dim, Shape, TensorType
from aidge_onnx.inference.graph import Inference
from aidge_onnx.inference.node import infer_node
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.movement import Concat
from aidge_onnx.ops.resize import Resize
from aidge_onnx.ops.shape import Reshape
from aidge_onnx.ops.shape import Shape as ShapeOf
from aidge_onnx.ops.slice import Slice
from aidge_onnx.transforms.surgery import drop_orphans

_ADVICE = "Edit that node, or export the model again with these dimensions dynamic."
_STRIDE = 32
"""Sample sizes are multiples of this, which suits models that halve an image several times."""


def mend(graph: Graph, new: Mapping[Value, Shape]) -> dict[Value, Shape]:
    """Make the graph fit the `new` shapes of its inputs, or raise. Returns the shapes of values as the samples show."""
    types = {value: value.tensor for value in graph.required_inputs if value.shape is not None}
    samples: dict[object, int] = {}
    unused = (n * _STRIDE for n in count(3, 2))
    changes: set[tuple[int, int]] = set()
    old_sizes, new_sizes = {}, {}
    for value, type in types.items():
        pairs = []
        for axis, (before, after) in enumerate(zip(type.shape or (), new.get(value) or type.shape or (), strict=True)):
            key = after or (value, axis)
            if not isinstance(after, int) and key not in samples:
                samples[key] = _unlike(before, unused)
            size = after if isinstance(after, int) else samples[key]
            pairs.append((before if isinstance(before, int) else size, size))
        changes.update(pair for pair in pairs if pair[0] != pair[1])
        old_sizes[value], new_sizes[value] = tuple(a for a, _ in pairs), tuple(b for _, b in pairs)

    before_pass = _typed(graph, old_sizes, Inference())
    mender = _Mender(graph, before_pass, min(changes)[0] if len(changes) == 1 else None)
    _typed(graph, new_sizes, mender)
    drop_orphans(mender.replaced)
    names: dict[Dim, Dim] = {size: key if isinstance(key, str) else None for key, size in samples.items()}
    settled = not any(dim is None or isinstance(dim, str) for type in types.values() for dim in type.shape or ())
    shapes = {
        value: tuple(
            b if not samples or (a == b and settled) else names.get(b) if a != b else None
            for a, b in zip(mender.before[value], value.tensor.dims, strict=True)
        )
        for value in mender.before
        if value.is_static and len(value.tensor.dims) == len(mender.before[value])
    }
    for value, type in types.items():
        value.type = type
    _forget_subgraph_inputs(graph)
    return shapes


def _unlike(size: Dim, candidates: Iterator[int]) -> int:
    return next(candidate for candidate in candidates if candidate != size)


def _forget_subgraph_inputs(graph: Graph) -> None:
    for body in list(graph.graphs())[1:]:
        for value in body.required_inputs:
            value.type = None if isinstance(value.declared, TensorType) else value.type


def _typed(graph: Graph, sizes: Mapping[Value, tuple[int, ...]], inference: Inference) -> Inference:
    for value, dims in sizes.items():
        value.type = TensorType(value.tensor.dtype, dims)
    _forget_subgraph_inputs(graph)
    inference.graph(graph)
    return inference


class _Mender(Inference):
    def __init__(self, graph: Graph, earlier: Inference, old_size: int | None) -> None:
        super().__init__()
        self.model, self.earlier = graph.model, earlier
        self.before = {v: v.tensor.dims for part in graph.graphs() for v in part.values if v.is_static}
        self.replaced: list[Value | None] = []
        self.old_size = old_size
        """Of the one dimension that changes, if it is only one."""

    def node(self, node: Node, depth: int = 0) -> None:
        if node.graph.model is self.model and all(value in self.before for value in node.results):
            x = node.inputs[0] if node.inputs else None
            if x and x.is_static and self.before.get(x, x.shape) != x.shape:
                if isinstance(node.op, Reshape):
                    self._reshape(node, x)
                elif isinstance(node.op, Resize):
                    self._resize(node, x)
            try:
                infer_node(node)
            except NodeError as error:
                raise UnsupportedError(f"The model cannot take the new shapes. {error} {_ADVICE}") from error
        super().node(node, depth)

    def _hard_coded(self, value: Value | None) -> Array | None:
        if value is None:
            return None
        before, after = (inference.folded.get(value, value.fixed) for inference in (self.earlier, self))
        return after if before is not None and after is not None and np.array_equal(before, after) else None

    def _reshape(self, node: Node, x: Value) -> None:
        if (data := self._hard_coded(node.inputs[1])) is None:
            return
        target, old, new, result = data.tolist(), self.before[x], x.tensor.dims, self.before[node.results[0]]
        changed = [
            axis for axis, (a, b) in enumerate(zip(old, new, strict=False)) if a != b and target[axis : axis + 1] != [0]
        ]
        if not changed or (len(changed) > 1 and -1 in target):
            return
        axes = self._heirs(old, changed[0], result) if len(changed) == 1 else []
        if any(target[axis] == -1 for axis in axes):
            return
        if len(axes) == 1:
            (axis,) = axes
            if axis == changed[0] and result[axis] == old[axis] and (-1 in target or 0 not in target):
                target[axis] = 0 if -1 in target else -1
            else:
                target = [-1 if i == axis else result[i] if n == -1 else n for i, n in enumerate(target)]
            self.replaced.append(node.inputs[1])
            node.graph.replace(node, Reshape(), [x, np.array(target, INT64)])
            return
        raise UnsupportedError(
            f"The model cannot take the new shapes: {node.describe()} hard-codes the shape {target}, and it is not "
            f"clear what that should become when its input goes from {list(old)} to {list(new)}. {_ADVICE}"
        )

    def _heirs(self, shape: tuple[int, ...], axis: int, result: tuple[int, ...]) -> list[int]:
        """The axes of `result` that may hold the dimension that changes at `axis` of `shape`."""
        outer = math.prod(shape[:axis])
        touching = [i for i in range(len(result)) if math.prod(result[:i]) <= outer <= math.prod(result[: i + 1])]
        alone = [i for i in touching if math.prod(result[:i]) == outer and result[i] == self.old_size]
        merged = [i for i in touching if math.prod(result[: i + 1]) % (outer * (self.old_size or shape[axis])) == 0]
        return alone[:1] if alone and outer == 1 and axis == 0 else [axis] if axis in alone else alone or merged

    def _resize(self, node: Node, x: Value) -> None:
        """Hard-coded sizes would resample the batch."""
        assert isinstance(node.op, Resize)
        _, roi, scales, sizes = operands(node.inputs, 4)
        data, add = self._hard_coded(sizes), node.graph.add
        if data is not None and data.size and not node.op.axes and data[0] == self.before[x][0] != x.tensor.dims[0]:
            self.replaced.append(sizes)
            shape = add(ShapeOf(), x)
            batch = add(Slice([0], [1]), shape)
            node.inputs = [x, roi, scales, add(Concat(0), batch, data[1:])]
            for value in shape, batch, node.inputs[3]:
                assert value and value.producer
                super().node(value.producer)
