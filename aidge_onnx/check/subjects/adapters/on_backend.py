from __future__ import annotations

import importlib
from typing import Any

import onnx


def prepare(options: dict[str, Any]) -> None:
    if not hasattr(importlib.import_module(options["module"]), "prepare"):
        raise ValueError("it has no `prepare`, as ONNX's Backend interface asks")


def load(path: str, options: dict[str, Any]) -> Any:
    return through_backend(importlib.import_module(options["module"]), onnx.load(path))


def through_backend(backend: Any, model: onnx.ModelProto) -> Any:
    prepared = backend.prepare(model)

    def run(feeds: dict[str, Any]) -> dict[str, Any]:
        results = prepared.run([feeds[value.name] for value in model.graph.input if value.name in feeds])
        names = [value.name for value in model.graph.output]
        return results if isinstance(results, dict) else {name: results[i] for i, name in enumerate(names)}

    return run
