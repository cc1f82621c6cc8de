"""ONNX's standard Backend interface. `backend=` chooses our backend."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from aidge_onnx.core.types import type_of
from aidge_onnx.errors import InputError
from aidge_onnx.onnx_io.load import load_onnx
from aidge_onnx.protos.parts import empty_model, part_of
from aidge_onnx.protos.schemas import NEWEST_OPSET, newest_schema
from aidge_onnx.protos.tensors import read_tensor
from aidge_onnx.runtime.scheduler import Scheduler

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict by name, a list in the graph's order, or the one array that the model takes."""
        graph = self.scheduler.graph
        if not isinstance(inputs, Mapping):
            given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            values = graph.inputs if len(given) == len(graph.inputs) else graph.required_inputs
            if len(given) > len(values):
                raise InputError(f"The model takes {len(values)} inputs, but {len(given)} were given.")
            inputs = {value.name: data for value, data in zip(values, given, strict=False)}
        results = self.scheduler.forward({name: _data(item) for name, item in inputs.items()})
        names = [value.name for value in graph.outputs]
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))


def _data(item: Any) -> Any:
    return read_tensor(item) if isinstance(item, onnx.TensorProto) else item


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
        if not cls.supports_device(device):
            raise InputError(f"The only device is 'CPU', not {device!r}.")
        options = {name: kwargs[name] for name in ("backend", "threads", "inplace") if name in kwargs}
        return _Prepared(Scheduler(load_onnx(model, base_dir=kwargs.get("base_dir")), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...] | None:
        """`opset_version=` says which opset of its domain the node is spelled in; by default the newest."""
        if not isinstance(inputs, Mapping):
            names = [name for name in node.input if name]
            inputs = dict(zip(names if len(names) == len(inputs) else dict.fromkeys(names), inputs, strict=False))
        feeds = {name: np.asarray(x) if isinstance(x, np.generic) else _data(x) for name, x in inputs.items()}
        schema = newest_schema(node.domain, node.op_type) if node.domain else None
        opset = kwargs.get("opset_version") or (schema.version if schema else NEWEST_OPSET)
        types, outputs = {name: type_of(data) for name, data in feeds.items()}, dict.fromkeys(filter(None, node.output))
        model = part_of(empty_model(node.domain, opset, onnx.IR_VERSION), [node], types, outputs)
        return cls.run_model(model, feeds, device, **kwargs)


is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
