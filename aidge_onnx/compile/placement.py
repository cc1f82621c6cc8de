"""Deciding in whose memory each value of a program lies, and moving it at the borders between backends."""

from __future__ import annotations

from functools import partial

from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.registry import FORWARD, REFERENCE, key_of, load_backend
from aidge_onnx.backends.transfers import HOST, Place, find_transfer, has_own_memory, move
from aidge_onnx.compile.devices import Foreign, Move, call_kernel
from aidge_onnx.compile.nested import Nested
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.errors import UnsupportedError
from aidge_onnx.ops.cast import Cast
from aidge_onnx.ops.convert import Convert


def place_values(graph: Graph, options: Options) -> None:
    """Rewrite a program's own graph. Its inputs and outputs stay NumPy arrays."""
    if options.training:  # all is on the host, and Convert runs on its kernel
        return
    backends = set(map(options.backend_of, graph.nodes))
    if any(map(has_own_memory, backends)) or any(isinstance(node.op, Convert) for node in graph.nodes):
        _Placer(graph, options).run()


class _Placer:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options = graph, options
        self._moved: dict[tuple[Value, Place | None], Value] = {}

    def run(self) -> None:
        for node in self.graph.nodes:
            if isinstance(node.op, Convert):
                self._convert(node, node.op)
            else:
                self._compute(node)
        self.graph.outputs = [self._at(value, None) for value in self.graph.outputs]

    def _at(self, value: Value, place: Place | None) -> Value:
        """`value` in the memory of `place`, moved there once for all its readers."""
        if value.place != place and (value, place) not in self._moved:
            name = self.graph.fresh_name(f"{value.name}@{(place or HOST).backend}")
            moved = self._moved[value, place] = self.graph.new_value(name, value.type)
            self._make_move(self.graph.add_node(Convert(), [value], [moved]), value, place)
        return self._moved.get((value, place), value)

    def _make_move(self, node: Node, value: Value, place: Place | None) -> None:
        source, target = value.place or HOST, place or HOST
        node.op = Move(find_transfer(source.backend, target.backend), target)
        node.backend = (place or source).backend if place or value.place else node.backend
        node.results[0].place = place

    def _place_for(self, node: Node, backend: str, device: int | None = None) -> Place | None:
        """A node stays on the device that its inputs are on."""
        if not has_own_memory(backend):
            return None
        near = [value.place.device for value in node.reads() if value.place and value.place.backend == backend]
        device = (*near, self.options.device)[0] if device is None else device
        return Place(backend, device, self.options.provider)

    def _convert(self, node: Node, op: Convert) -> None:
        (x,) = node.reads()
        source = (x.place or HOST).backend
        backend = op.backend or source
        load_backend(backend)
        if op.backend:
            find_transfer(source, backend)
        place = self._place_for(node, backend, op.device)
        if place is None and op.device:
            raise NodeError.at(node, f"the backend {backend!r} has only the device 0")
        if op.to is None or op.to == x.dtype:
            self._make_move(node, x, place)
            return
        node.op, node.inputs = Cast(op.to), [self._at(x, place)]
        if place or op.backend or has_own_memory(self.options.backend_of(node)):
            node.backend = backend
        self._compute(node)

    def _compute(self, node: Node) -> None:
        place = self._place_for(node, self.options.backend_of(node))
        foreign = self._foreign(node, place) if place else None
        if place and foreign is None:
            place, node.backend = None, REFERENCE
        node.inputs = [v if v is None or v.constant is not None else self._at(v, place) for v in node.inputs]
        node.op = foreign or node.op
        for value in node.results:
            value.place = place

    def _foreign(self, node: Node, place: Place) -> Foreign | None:
        """The node as its backend runs it, or None if it has to fall back."""
        if isinstance(node.op, Nested):
            return None
        if kernel := FORWARD.own(node.op, place.backend, key_of(node)):
            name, function = kernel.name, partial(call_kernel, kernel, node.op, len(node.outputs))
        elif prepare := FORWARD.open_ended.get(place.backend):
            try:
                name, function = node.op_type, prepare(node, place)
            except UnsupportedError:
                if FORWARD.own(node.op, REFERENCE, key_of(node)):
                    return None
                raise
        else:
            FORWARD.find(node, place.backend)  # raises if there is nothing to fall back to
            return None
        constants = {i: v.constant for i, v in enumerate(node.inputs) if v and v.constant is not None}
        return Foreign(name, function, {i: move(data, None, place) for i, data in constants.items()})
