"""Deciding in whose memory each value of a program lies, and moving it at the borders between backends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.registry import FORWARD, REFERENCE, key_of, load_backend
from aidge_onnx.backends.steps import Step
from aidge_onnx.backends.transfers import HOST, Device, find_transfer, has_own_memory
from aidge_onnx.compile.devices import DeviceStep, MoveStep, call_kernel
from aidge_onnx.compile.nested import Nested
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import Data
from aidge_onnx.errors import UnsupportedError
from aidge_onnx.ops.cast import Cast, Convert


class Placement:
    """Rewrites a program's own graph. Its inputs and outputs stay NumPy arrays."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options = graph, options
        self.devices: dict[Value, Device] = {}
        """Of the values that are not on the host."""
        self.steps: dict[Node, Step] = {}
        """Of the nodes that move a value, or that run on a device."""
        self._moved: dict[tuple[Value, Device], Value] = {}

    def run(self) -> Placement:
        nodes = self.graph.nodes
        leaves_host = any(map(has_own_memory, set(map(self.options.backend_of, nodes))))
        # In training all is on the host, and Convert runs on its kernel.
        if self.options.training or not (leaves_host or any(isinstance(node.op, Convert) for node in nodes)):
            return self
        for node in nodes:
            if isinstance(node.op, Convert):
                self._convert(node, node.op)
            else:
                self._compute(node)
        self.graph.outputs = [self._on(HOST, value) for value in self.graph.outputs]
        return self

    def _device_of(self, value: Value) -> Device:
        return self.devices.get(value, HOST)

    def _on(self, device: Device, value: Value) -> Value:
        """`value` in the memory of `device`, moved there once for all its readers."""
        if self._device_of(value) != device and (value, device) not in self._moved:
            name = self.graph.fresh_name(f"{value.name}@{device.backend}")
            moved = self._moved[value, device] = self.graph.new_value(name, value.type)
            self._move(self.graph.add_node(Convert(), [value], [moved]), value, device)
        return self._moved.get((value, device), value)

    def _move(self, node: Node, value: Value, target: Device) -> None:
        source = self._device_of(value)
        transfer = find_transfer(source.backend, target.backend)
        if target != HOST:
            node.backend, self.devices[node.results[0]] = target.backend, target
        elif source != HOST:
            node.backend = source.backend
        common = [node], node.inputs, node.outputs, self.options.backend_of(node)
        name = getattr(transfer.function, "__name__", "transfer")
        self.steps[node] = MoveStep(*common, name, transfer=transfer, device=target)

    def _device_for(self, node: Node, backend: str, index: int | None = None) -> Device:
        """A node stays on the device that its inputs are on."""
        if not has_own_memory(backend):
            return HOST
        if index is None:
            near = (device.index for device in map(self._device_of, node.reads()) if device.backend == backend)
            index = next(near, self.options.device)
        return Device(backend, index, self.options.provider)

    def _convert(self, node: Node, op: Convert) -> None:
        (x,) = node.reads()
        source = self._device_of(x).backend
        backend = op.backend or source
        load_backend(backend)
        if op.backend:
            find_transfer(source, backend)
        device = self._device_for(node, backend, op.device)
        if device == HOST and op.device:
            raise NodeError.at(node, f"the backend {backend!r} has only the device 0")
        if op.to is None or op.to == x.dtype:
            self._move(node, x, device)
            return
        node.op, node.inputs = Cast(op.to), [self._on(device, x)]
        if device != HOST or op.backend or has_own_memory(self.options.backend_of(node)):
            node.backend = backend
        self._compute(node)

    def _compute(self, node: Node) -> None:
        device = self._device_for(node, self.options.backend_of(node))
        found = None if device == HOST else _function_for(node, device)
        if device != HOST and found is None:
            device, node.backend = HOST, REFERENCE
        node.inputs = [v if v is None or v.constant is not None else self._on(device, v) for v in node.inputs]
        if found:
            name, function = found
            common = [node], node.inputs, node.outputs, device.backend, name
            self.steps[node] = DeviceStep(*common, function=function, device=device)
            self.devices |= dict.fromkeys(node.results, device)


def _function_for(node: Node, device: Device) -> tuple[str, Callable[..., Sequence[Data]]] | None:
    """What the device's backend runs the node with, and its name; or None if the node has to fall back."""
    if isinstance(node.op, Nested):
        return None
    if kernel := FORWARD.own(node.op, device.backend, key_of(node)):
        return kernel.name, partial(call_kernel, kernel, node, device)
    if prepare := FORWARD.open_ended.get(device.backend):
        try:
            return node.op_type, prepare(node, device)
        except UnsupportedError:
            if not FORWARD.own(node.op, REFERENCE, key_of(node)):
                raise
    FORWARD.find(node, device.backend)  # raises if there is nothing to fall back to
    return None
