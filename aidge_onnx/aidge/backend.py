"""The backend "aidge": single nodes on Aidge's kernels, with the tensors between them in its memory."""

from __future__ import annotations

import numpy as np

from aidge_onnx import ops
from aidge_onnx.aidge.fixing import fix
from aidge_onnx.aidge.library import DTYPES, aidge, from_tensor, to_tensor
from aidge_onnx.aidge.running import Session
from aidge_onnx.backends.registry import FORWARD
from aidge_onnx.backends.transfers import Device, register_transfer
from aidge_onnx.core.copying import isolate
from aidge_onnx.core.dtypes import FLOATS
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Data
from aidge_onnx.errors import InputError, UnsupportedError

aidge()  # so that asking for the backend says what to install


class NodeSession:
    """Raises UnsupportedError if Aidge has no exact form for the node, which then runs on "reference"."""

    def __init__(self, node: Node, device: Device) -> None:
        if device.index:
            raise InputError(f"The backend 'aidge' has only the device 0, not {device.index}.")
        constants = {value: value.constant for value in node.reads() if value.constant is not None}
        fed = {value: value.type for value in node.reads() if value not in constants}
        if not all(value.is_static and value.tensor.size for value in fed):
            raise UnsupportedError(f"The backend 'aidge' cannot hold the inputs of {node.describe()}.")
        fixed = fix(isolate([node], fed, constants))
        if any(map(_may_end_the_process, fixed.graph.nodes)):
            raise UnsupportedError(f"The backend 'aidge' does not check the data of {node.describe()}.")
        self._session = Session(fixed)
        self._positions = [node.inputs.index(value) for value in fed]
        self._outputs = node.outputs

    def __call__(self, *inputs: Data) -> list[Data]:
        results = iter(self._session([inputs[position] for position in self._positions]))
        return [value and next(results) for value in self._outputs]


def _may_end_the_process(node: Node) -> bool:
    """As an index out of range does in Aidge, and an integer division by 0 or of the lowest value by -1."""
    if isinstance(node.op, ops.Gather):
        return any(value and value.constant is None for value in node.inputs[1:])
    if isinstance(node.op, ops.Div) and node.results[0].dtype not in FLOATS:
        return any(value and (value.constant is None or -1 in value.constant) for value in node.inputs[1:])
    return False


FORWARD.open_ended["aidge"] = NodeSession


@register_transfer("cpu", "aidge")
def upload(x: Data) -> Data:
    """What Aidge cannot hold stays as it is, and no kernel of Aidge is given it."""
    return to_tensor(x) if isinstance(x, np.ndarray) and x.dtype in DTYPES and x.size else x


@register_transfer("aidge", "cpu")
def download(x: Data) -> Data:
    return from_tensor(x) if isinstance(x, aidge().Tensor) else x


@register_transfer("aidge", "aidge")
def copy(x: Data) -> Data:
    return upload(download(x))
