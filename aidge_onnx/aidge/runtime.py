"""The runtime "aidge": a whole model, through `to_aidge`, on Aidge's own scheduler and kernels.

It is an adapter as those of `check.subjects.adapters` are, but it needs this package in the runtime's process too.
"""

from collections.abc import Callable, Mapping

import aidge_backend_cpu  # noqa: F401 (without it, the runtime must fail to start)
import aidge_core

from aidge_onnx.aidge.fixing import fix
from aidge_onnx.aidge.library import from_tensor, to_tensor
from aidge_onnx.aidge.running import Session
from aidge_onnx.core.dtypes import Array, frozen
from aidge_onnx.core.fields import fields_of
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import type_of
from aidge_onnx.errors import UnsupportedError
from aidge_onnx.onnx_io.load import load_onnx

VERSION = aidge_core.get_project_version()


def load(path: str, options: Mapping[str, object]) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
    source = load_onnx(path)

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        graph = source.clone()
        for value in graph.inputs:
            if value.name in feeds:
                if value.dtype is None:
                    raise UnsupportedError(f"Aidge has only tensors, and {value.name!r} is none.")
                value.type = type_of(feeds[value.name])
                value.constant = frozen(feeds[value.name]) if _is_setting(value) else None
        results = Session(fix(graph))([to_tensor(feeds[value.name]) for value in graph.required_inputs])
        return {value.name: from_tensor(result) for value, result in zip(graph.outputs, results, strict=True)}

    return run


def _is_setting(value: Value) -> bool:
    """Whether it is read only as a shape, axes or bounds. Those are attributes in Aidge, and so fixed for the call."""
    return bool(value.uses) and all(
        any(field.input == position for field in fields_of(type(node.op))) for node, position in value.uses
    )
