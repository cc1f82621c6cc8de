"""Following an input's dimension through a graph, by typing it with sample sizes and seeing what differs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import TypeAlias

from aidge_onnx import ops
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Dim, Shape, TensorType
from aidge_onnx.inference.node import small_constant
from aidge_onnx.inference.proven import Proven, prove
from aidge_onnx.ops.convolution import Convolution
from aidge_onnx.ops.pooling import Pool
from aidge_onnx.ops.recurrent import Recurrent
from aidge_onnx.ops.reduction import Cumulative

Shapes: TypeAlias = Mapping[Value, Shape]
Sizes: TypeAlias = dict[Value, Ints]
Change: TypeAlias = tuple[int, Dim]
"""A fixed size, and what it becomes."""

_STRIDE = 32
"""Sample sizes are multiples of this, which suits models that halve an image several times."""
_BATCH = re.compile(r"batch|^bs?$", re.IGNORECASE)
_TIME = re.compile(
    r"(?<![a-z])(time|seq|sequence|(seq)?len|length|(time)?steps?|frames?|tokens?)(?![a-z])|^[tl]$", re.IGNORECASE
)


class Samples:
    """Made-up sizes for open dimensions: one for each name."""

    def __init__(self, old: Shapes, new: Shapes) -> None:
        taken = {dim for shapes in (old, new) for dims in shapes.values() for dim in dims}
        self._unused = (size for size in count(3 * _STRIDE, 2 * _STRIDE) if size not in taken)
        self._old, self._new, self._sizes = old, new, dict[object, int]()

    def name(self, size: Dim, other: Dim) -> str | None:
        """Of the dimension that has these sizes in the two choices."""
        return next((k for k, n in self._sizes.items() if isinstance(k, str) and (size, other) == (n, 2 * n)), None)

    def of(self, shapes: Shapes, *, other: bool = False) -> Sizes:
        """Sizes that fit the old shapes, the new ones or some in between. With `other`, a second choice of them."""
        return {
            value: tuple(
                dim if isinstance(dim, int) else self._size(value, axis, other) for axis, dim in enumerate(dims)
            )
            for value, dims in shapes.items()
        }

    def _size(self, value: Value, axis: int, other: bool) -> int:
        old, new = self._old[value][axis], self._new[value][axis]
        if isinstance(new, int):
            return new
        key = new or (old if isinstance(old, int) else (value, axis))
        if key not in self._sizes:
            self._sizes[key] = next(self._unused)
        return self._sizes[key] * (2 if other else 1)


class Typed:
    """What a graph's values are for some sizes of its inputs."""

    def __init__(self, inference: Proven, values: Iterable[Value] | None = None) -> None:
        if values is None:
            values = (value for part in inference.root.graphs() for value in part.values)
        self.folded, self.failures = inference.folded, inference.failures
        self.types = {value: value.type for value in values}
        self.shapes = {v: type.shape for v, type in self.types.items() if isinstance(type, TensorType)}

    @classmethod
    def at(cls, graph: Graph, sizes: Sizes) -> Typed:
        set_sizes(graph, sizes)
        return cls(prove(graph, Proven))

    def small(self, value: Value) -> Array | None:
        return self.folded.get(value, small_constant(value))

    def changed_axes(self, value: Value | None) -> list[int]:
        """Those of a value that have another size now."""
        before, now = (self.shapes.get(value), value.shape) if value else (None, None)
        pairs = zip(before or (), now or (), strict=False)
        return [axis for axis, (a, b) in enumerate(pairs) if isinstance(a, int) and isinstance(b, int) and a != b]


def set_sizes(graph: Graph, sizes: Sizes) -> None:
    for value, dims in sizes.items():
        value.type = TensorType(value.tensor.dtype, dims)


def changes(old: Shape, new: Shape) -> dict[int, Change]:
    """The fixed sizes that do not stay, by axis."""
    return {axis: (a, b) for axis, (a, b) in enumerate(zip(old, new, strict=False)) if isinstance(a, int) and a != b}


def with_changes(old: Shapes, new: Shapes, chosen: set[Change]) -> dict[Value, Shape]:
    return {v: tuple(b if (a, b) in chosen else a for a, b in zip(old[v], new[v], strict=True)) for v in old}


def batches(graph: Graph, old: Shapes, new: Shapes) -> set[Change]:
    """The changes that are to a batch of independent samples, and not to a length. The graph is left as it is.

    The name `batch` decides, then how the graph reads it, then the name of a length, then whether it is first.
    """
    axes: dict[Change, set[int]] = {}
    for value in old:
        for axis, change in changes(old[value], new[value]).items():
            axes.setdefault(change, set()).add(axis)

    def is_batch(change: Change) -> bool:
        name = change[1] if isinstance(change[1], str) else ""
        if _BATCH.search(name):
            return True
        if roles := set(_roles(graph, old, new, change)) - {""}:
            return "time" not in roles
        return not _TIME.search(name) and 0 in axes[change]

    return set(filter(is_batch, axes))


def _roles(graph: Graph, old: Shapes, new: Shapes, change: Change) -> Iterator[str]:
    copy, samples = graph.clone(), Samples(old, new)
    before, after = (
        {copy.value(value.name): dims for value, dims in samples.of(shapes).items()}
        for shapes in (old, with_changes(old, new, {change}))
    )
    earlier = Typed.at(copy, before)
    Typed.at(copy, after)
    for node in copy.all_nodes():
        for position, value in enumerate(node.inputs):
            for axis in earlier.changed_axes(value):
                assert value and value.shape
                yield _role(node, position, axis, len(value.shape))


def _role(node: Node, position: int, axis: int, rank: int) -> str:
    op = node.op
    if isinstance(op, ops.Scan) and not op.batched and 0 <= (scanned := position - op.num_states) < op.num_scan_inputs:
        return "time" if axis == op.input_axes[scanned] % rank else ""
    if position == 0 and isinstance(op, Recurrent | ops.ReverseSequence):
        time = op.layout if isinstance(op, Recurrent) else op.time_axis
        return {time: "time", 1 - time: "batch"}.get(axis, "")
    if position == 0 and isinstance(op, Cumulative):
        along = node.inputs[1].fixed if node.inputs[1:] and node.inputs[1] else None
        return "time" if along is not None and along.size == 1 and along.item() in (axis, axis - rank) else ""
    if position == 0 and isinstance(op, Convolution | Pool):
        return {0: "batch", 1: ""}.get(axis, "time")
    return "time" if position == 0 and axis >= 1 and isinstance(op, ops.Attention | ops.STFT | ops.DFT) else ""
