"""One node as a session of onnxruntime."""

from __future__ import annotations

from collections.abc import Iterator

import onnxruntime as ort

from aidge_onnx.backends.onnxruntime.tensors import CPU, PACKED, device_type, download, upload
from aidge_onnx.backends.transfers import Device
from aidge_onnx.core.dtypes import FLOAT32
from aidge_onnx.core.graph import Graph, Model
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Data, TensorType
from aidge_onnx.errors import InputError, UnsupportedError, printable
from aidge_onnx.protos.schemas import NEWEST_OPSET
from aidge_onnx.protos.writer import write_model

_USUAL_OPSET, _IR_VERSION, _SMALL = 21, 10, 256


class NodeSession:
    """Raises UnsupportedError if onnxruntime cannot run the node."""

    def __init__(self, node: Node, device: Device) -> None:
        self._device, self._kind = device, device_type(device.provider, device.index)
        self._session = _open(node, device)
        self._outputs = [f"y{position}" if value else None for position, value in enumerate(node.outputs)]
        self._names = [name for name in self._outputs if name]
        types = [port.type for port in (*self._session.get_inputs(), *self._session.get_outputs())]
        self._only_numbers = all(type.startswith("tensor(") and "string" not in type for type in types)
        self._inputs = {port.name for port in self._session.get_inputs()}

    def __call__(self, *inputs: Data) -> list[Data]:
        feeds = {name: x for position, x in enumerate(inputs) if (name := f"x{position}") in self._inputs}
        results = iter(self._on_device(feeds) if self._only_numbers else self._through_host(feeds))
        return [name and next(results) for name in self._outputs]

    def _on_device(self, feeds: dict[str, Data]) -> list[Data]:
        binding = self._session.io_binding()
        for name, x in feeds.items():
            binding.bind_ortvalue_input(name, x)
        for name in self._names:
            binding.bind_output(name, self._kind, self._device.index if self._kind != "cpu" else 0)
        self._session.run_with_iobinding(binding)
        return list(binding.get_outputs())

    def _through_host(self, feeds: dict[str, Data]) -> list[Data]:
        results = self._session.run(self._names, {name: download(x) for name, x in feeds.items()})
        return [upload(x, device=self._device.index, provider=self._device.provider) for x in results]


def _open(node: Node, device: Device) -> ort.InferenceSession:
    if any(value.dtype in PACKED for value in (*node.reads(), *node.results)):
        raise UnsupportedError(f"The backend 'onnxruntime' cannot hold the narrow tensors of {node.describe()}.")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # There is a session for each node, and each would have its own pool of threads and of memory.
    options.intra_op_num_threads, options.enable_cpu_mem_arena, options.log_severity_level = 1, False, 4
    provider = device.provider or CPU
    providers = [(provider, {"device_id": device.index} if device.index else {})]
    graph, failures = _alone(node), []
    for opset in _opsets(node):
        graph.model.opsets = {node.op.domain: 1, **node.graph.model.opsets, "": opset}
        try:
            session = _start(_serialized(graph), options, providers)
        except UnsupportedError as error:
            failures.append(error)
            continue
        if provider not in session.get_providers():
            raise InputError(f"onnxruntime could not start {provider} on the device {device.index}.")
        session.disable_fallback()  # older releases ignore the argument
        return session
    if "is under development" in str(failures[0]):
        raise UnsupportedError(
            f"The backend 'onnxruntime' cannot run {node.describe()}: onnxruntime {ort.__version__} is too old for "
            f"opset {next(_opsets(node))}. Upgrade it, or pin the node to the backend 'cpu'."
        )
    raise UnsupportedError(
        f"The backend 'onnxruntime' cannot run {node.describe()}: {printable(str(failures[0]).rstrip('.'))}. "
        "Add the operator and its kernel with `operator` and `register_forward`."
    )


def _opsets(node: Node) -> Iterator[int]:
    """The model's own first. A node that was edited in, or that comes from a function, may need another."""
    own = node.graph.model.opsets.get("", _USUAL_OPSET)
    yield from dict.fromkeys((own, *range(_USUAL_OPSET, NEWEST_OPSET + 1)))


def _alone(node: Node) -> Graph:
    """Small constants are written into it, since an old opset may spell them as attributes. Weights are inputs."""
    graph = Graph("node", model=Model(ir_version=_IR_VERSION))
    inputs = [value and graph.new_value(f"x{position}", value.type) for position, value in enumerate(node.inputs)]
    for value, twin in zip(node.inputs, inputs, strict=True):
        if value and twin and value.constant is not None and value.constant.size <= _SMALL:
            twin.constant, twin.implicit = value.constant, True
    outputs = [
        value and graph.new_value(f"y{i}", value.type or TensorType(FLOAT32)) for i, value in enumerate(node.outputs)
    ]
    graph.outputs = graph.add_node(node.op, inputs, outputs).results
    graph.inputs = [value for value in inputs if value and value.constant is None]
    return graph


def _serialized(graph: Graph) -> bytes:
    model = write_model(graph)
    for output in model.graph.output:
        output.ClearField("type")  # onnxruntime knows it, also where we do not
    return model.SerializeToString()


def _start(model: bytes, options: ort.SessionOptions, providers: object) -> ort.InferenceSession:
    try:
        return ort.InferenceSession(model, options, providers, enable_fallback=False)
    except Exception as error:  # its errors have no common base
        raise UnsupportedError(str(error)) from error
