"""Making a graph fit other sizes of its inputs.

The graph is typed with sample sizes, first for the old shapes and then for the new. Each node that reads something
which differs between the two is put to its remedy in `hard_coded`.
"""

from __future__ import annotations

from collections.abc import Hashable

from aidge_onnx import ops
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.fields import comparable
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.limits import check_nesting
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import Shape, Type
from aidge_onnx.errors import UnsupportedError
from aidge_onnx.inference.proven import Proven, prove
from aidge_onnx.protos.functions import called_function, function_body
from aidge_onnx.transforms.shapes.hard_coded import apply_remedy
from aidge_onnx.transforms.shapes.resizing import Resizing
from aidge_onnx.transforms.shapes.sampling import Samples, Shapes, Typed, batches, changes, set_sizes, with_changes
from aidge_onnx.transforms.surgery import drop_orphans


def mend(graph: Graph, new: Shapes) -> dict[Value, Shape]:
    """Make the graph fit the `new` shapes of its inputs, or raise. Returns what the samples show of values' shapes."""
    types = {value: value.type for part in graph.graphs() for value in part.inputs}
    old = {value: value.shape for value in graph.required_inputs if value.shape is not None}
    new = {value: new.get(value, shape) for value, shape in old.items()}
    samples, batch = Samples(old, new), batches(graph, old, new)
    every = {change for value in old for change in changes(old[value], new[value]).values()}
    # A batch of one has its own turn, or a -1 in a shape would seem to stand for it and the other sizes too.
    first = batch if batch == every or all(size == 1 for size, _ in batch) else set()
    shapes: Shapes = old
    for chosen in filter(None, (first, every - first)):
        before, shapes = shapes, with_changes(shapes, new, chosen)
        is_static = all(isinstance(dim, int) for dims in before.values() for dim in dims)
        other = None if is_static else Typed.at(graph, samples.of(before, other=True))
        sizes = {size for size, _ in chosen}
        mender = Mender(graph, Typed.at(graph, samples.of(before)), other, chosen is first, sizes)
        set_sizes(graph, tried := samples.of(shapes))
        try:
            mender.graph(graph)
        except NodeError as error:
            such = ", ".join(f"{value.name!r} as {list(tried[value])}" for value in old if old[value] != shapes[value])
            raise UnsupportedError(
                f"The model cannot take the new shapes, such as {such}. {error} "
                "Edit that node, or export the model again with these dimensions dynamic."
            ) from error
        drop_orphans(mender.replaced)
    other, final = (Typed.at(graph, samples.of(new, other=other)) for other in (True, False))
    for value, type in types.items():
        value.type = type
    return {
        value: tuple(a if a == b else samples.name(a, b) for a, b in zip(dims, others, strict=True))
        for value, dims in final.shapes.items()
        if dims is not None and (others := other.shapes.get(value)) is not None and len(others) == len(dims)
    }


class Mender(Resizing):
    """Puts each node to its remedy just before it is typed."""

    def __init__(self, graph: Graph, earlier: Typed, other: Typed | None, is_batch: bool, sizes: set[int]) -> None:
        super().__init__(graph, earlier, other, is_batch, sizes)
        self.replaced: list[Value | None] = []
        self.may_edit = True
        self._checked: set[Hashable] = set()

    def formal_type(self, node: Node, position: int, formal: Value, given: Type | None) -> Type | None:
        """A Loop's state that kept its shape is taken to keep the new one."""
        is_state = isinstance(node.op, ops.Loop) and 2 <= position < len(node.inputs)
        initial = node.inputs[position] if is_state else None
        if initial and self.earlier.types.get(formal) != self.earlier.types.get(initial):
            return given
        return super().formal_type(node, position, formal, given)

    def node(self, node: Node, depth: int = 0) -> None:
        is_own = node.graph.model is self.root.model
        follows = is_own and any(self.earlier.changed_axes(value) or value in self.lost for value in node.reads())
        was_sound = node not in self.earlier.failures and all(map(self.earlier.types.get, node.results))
        if follows and was_sound and node.results and node.inputs and (x := node.inputs[0]):
            op, inputs = node.op, node.inputs
            apply_remedy(self, node, x)
            if (op, inputs) != (node.op, node.inputs):
                self.replaced += inputs
                if not self.may_edit:
                    raise NodeError.at(node, "it hard-codes a size that changes, and is not mended in a function")
        super().node(node, depth)
        is_touched = follows or (is_own and any(value in self.folded for value in node.inputs))
        if is_touched and was_sound and node in self.failures:
            raise self.failures[node]
        if follows and was_sound:
            _check_results(self, node)
        if follows:
            self.lost.update(value for value in node.results if not value.is_static)
            if called_function(node):
                self._call(node, depth)
        if all(map(self.is_weight, node.reads())) and not node.op.is_random(node.inputs):
            self.from_weights.update(node.results)

    def _call(self, call: Node, depth: int) -> None:
        """A function serves all its callers, so what it hard-codes is only named."""
        check_nesting(depth, "The nesting of functions, which may not call themselves,")
        actuals = list(call.reads())
        views = self.other, self.earlier, Typed(self, actuals)
        seen = [[(view.types.get(value), view.small(value)) for value in actuals] for view in views]
        key = call.op, *((type, comparable(data)) for row in seen for type, data in row), *map(bool, call.outputs)
        if key in self._checked or (body := function_body(call)) is None:
            return
        self._checked.add(key)

        def hand(row: list[tuple[Type | None, Array | None]]) -> dict[Value, Array]:
            for formal, (type, _) in zip(body.inputs, row, strict=True):
                formal.type = type
            return {formal: data for formal, (_, data) in zip(body.inputs, row, strict=True) if data is not None}

        other, earlier = (Typed(prove(body, Proven, hand(row))) for row in seen[:2])
        inner = Mender(body, earlier, other, self.is_batch, self.sizes)
        inner.may_edit, inner._checked, inner.folded = False, self._checked, hand(seen[2])
        pairs = list(zip(body.inputs, actuals, strict=True))
        inner.lost.update(formal for formal, actual in pairs if actual in self.lost)
        inner.from_weights.update(formal for formal, actual in pairs if self.is_weight(actual))
        try:
            inner.graph(body, depth + 1)
        except NodeError as error:
            raise NodeError(f"In the function of {call.describe()}: {error}", call) from error


def _check_results(m: Resizing, node: Node) -> None:
    """Name a node, once it is typed, that keeps an old size or shares one draw of noise among the samples."""
    stays = not any(map(m.earlier.changed_axes, node.results)) and all(value.is_static for value in node.results)
    changes = [(value, *change) for value in filter(None, node.inputs) for change in m.changed(value).items()]
    for x, axis, (old, new) in changes:
        back = axis - len(m.old(x))
        is_broadcast = new == 1 and any(m.old(y)[back:][:1] == (old,) for y in node.results)
        has_partner = isinstance(node.op, ops.Expand) or any(m.old(y)[back:][:1] == (old,) for y in _others(node, x))
        is_sized = isinstance(node.op, ops.AffineGrid | ops.Col2Im | ops.ConvTranspose | ops.MaxUnpool)
        is_cut = isinstance(node.op, ops.DFT) and m.old(node.results[0])[axis : axis + 1] in ((old,), (old // 2 + 1,))
        if stays and (is_sized or is_cut or (is_broadcast and has_partner)):
            m.refuse(node, x, axis, "the shape of its result")
        for source in filter(None, map(_noise, _others(node, x))):
            if m.is_batch and len(m.old(source.results[0])) == len(m.old(x)):
                m.refuse(source, x, axis, "its shape")


def _others(node: Node, x: Value) -> list[Value]:
    return [value for value in node.inputs if value and value is not x]


def _noise(value: Value) -> Node | None:
    """The node that draws noise of a constant shape, of which `value` is a function."""
    while node := value.producer:
        if isinstance(node.op, ops.RandomNormal | ops.RandomUniform):
            return node
        if len(sources := [source for source in node.reads() if source.fixed is None]) != 1:
            break
        (value,) = sources
    return None
