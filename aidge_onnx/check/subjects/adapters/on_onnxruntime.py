from __future__ import annotations

from typing import Any

import onnxruntime

VERSION = onnxruntime.__version__
onnxruntime.disable_telemetry_events()


def prepare(options: dict[str, Any]) -> None:
    if _provider(options) is None:
        known = ", ".join(onnxruntime.get_available_providers())
        raise ValueError(f"it has no provider {options['provider']!r}, only {known}")


def load(path: str, options: dict[str, Any]) -> Any:
    provider, settings = _provider(options), onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    if provider != "CPUExecutionProvider" and options["alone"]:  # or the CPU's kernel would be judged in its name
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    chosen = {"use_tf32": int(options["precision"] == "tf32")} if provider == "CUDAExecutionProvider" else {}
    session = onnxruntime.InferenceSession(path, settings, providers=[(provider, chosen)])
    session.disable_fallback()
    if provider not in session.get_providers():
        raise NotImplementedError(f"{provider} did not start")

    def run(feeds: dict[str, Any]) -> dict[str, Any]:
        try:
            results = session.run(options["outputs"], feeds)
        except Exception as error:  # its errors have no common base
            raise NotImplementedError(str(error)) from error
        types = {output.name: output.type for output in session.get_outputs()}
        return {name: _array(results[position], types[name]) for position, name in enumerate(options["outputs"])}

    return run


def _array(y: Any, declared: str) -> Any:
    if declared != "tensor(float8e4m3fn)":  # which it hands over as raw bits
        return y
    import ml_dtypes

    return y.view(ml_dtypes.float8_e4m3fn)


def _provider(options: dict[str, Any]) -> str | None:
    wanted = options["provider"].lower()
    known = onnxruntime.get_available_providers()
    return next((name for name in known if name.lower() in (wanted, f"{wanted}executionprovider")), None)
