from __future__ import annotations

import sys
from typing import Any

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # without it, nothing is sent
import openvino  # noqa: E402

VERSION = openvino.__version__.partition("-")[0]
PRECISIONS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "tf32": "f32"}
NARROW = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2", "f8e8m0": "float8_e8m0fnu"}
"""NumPy lacks these, so they pass as raw bits."""
CORE = openvino.Core()


def load(path: str, options: dict[str, Any]) -> Any:
    settings = {"INFERENCE_PRECISION_HINT": PRECISIONS[options["precision"]]}
    compiled = CORE.compile_model(path, "CPU", settings)
    request = compiled.create_infer_request()
    ports = {name: port for port in compiled.inputs for name in port.get_names()}

    def run(feeds: dict[str, Any]) -> dict[str, Any]:
        if feeds.keys() - ports.keys():
            raise NotImplementedError(f"it has no input {min(feeds.keys() - ports.keys())!r}")
        if any(port.element_type.bitwidth < 8 for port in (*compiled.inputs, *compiled.outputs)):
            raise NotImplementedError("its interface packs tensors of under 8 bits")
        try:
            results = request.infer({ports[name]: _tensor(x, ports[name]) for name, x in feeds.items()})
        except RuntimeError as error:
            raise NotImplementedError(str(error)) from error
        return {name: _array(results[port], port) for port in compiled.outputs for name in port.get_names()}

    return run


def _tensor(x: Any, port: Any) -> Any:
    if port.element_type.get_type_name() not in NARROW:
        return x.astype(str) if x.dtype.kind == "O" else x
    tensor = openvino.Tensor(port.element_type, x.shape)
    tensor.data.reshape(-1).view("u1")[:] = x.reshape(-1).view("u1")
    return tensor


def _array(y: Any, port: Any) -> Any:
    if port.element_type.get_type_name() not in NARROW:
        return y
    import ml_dtypes

    return y.view(getattr(ml_dtypes, NARROW[port.element_type.get_type_name()]))
