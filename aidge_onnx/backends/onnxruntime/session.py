"""One node as a session of onnxruntime."""

from __future__ import annotations

from collections.abc import Iterator

import onnxruntime as ort

from aidge_onnx.backends.onnxruntime.transfers import CPU, PACKED, device_type, download, upload
from aidge_onnx.backends.transfers import Device
from aidge_onnx.core.copying import isolate
from aidge_onnx.core.dtypes import FLOAT32
from aidge_onnx.core.graph import Graph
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
        graph = _isolated(node)
        self._session = _open(node, graph, device)
        (copy,) = graph.nodes
        self._inputs = {value.name: position for position, value in enumerate(copy.inputs) if value and value.is_input}
        self._outputs = [value and value.name for value in copy.outputs]
        self._names = [value.name for value in copy.results]
        types = [port.type for port in (*self._session.get_inputs(), *self._session.get_outputs())]
        self._only_numbers = all(type.startswith("tensor(") and "string" not in type for type in types)

    def __call__(self, *inputs: Data) -> list[Data]:
        feeds = {name: inputs[position] for name, position in self._inputs.items()}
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


def _open(node: Node, graph: Graph, device: Device) -> ort.InferenceSession:
    if any(value.dtype in PACKED for value in (*node.reads(), *node.results)):
        raise UnsupportedError(f"The backend 'onnxruntime' cannot hold the narrow tensors of {node.describe()}.")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # There is a session for each node, and each would have its own pool of threads and of memory.
    options.intra_op_num_threads, options.enable_cpu_mem_arena, options.log_severity_level = 1, False, 4
    provider = device.provider or CPU
    providers = [(provider, {"device_id": device.index} if device.index else {})]
    failures = []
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


def _isolated(node: Node) -> Graph:
    """Small constants are written into it, since an old opset may spell them as attributes. Weights are inputs."""
    small = {v: v.constant for v in node.reads() if v.constant is not None and v.constant.size <= _SMALL}
    graph = isolate([node], {value: value.type for value in node.reads() if value not in small}, small)
    graph.name, graph.model.ir_version, graph.model.functions = "node", _IR_VERSION, {}
    for value in graph.values:
        value.name, value.implicit = graph.fresh_name("v"), value.constant is not None
    for value, copy in zip(node.results, graph.outputs, strict=True):
        copy.type = value.type or TensorType(FLOAT32)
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
