from __future__ import annotations

from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator

VERSION = onnx.__version__


def load(path: str, options: dict[str, Any]) -> Any:
    evaluator = ReferenceEvaluator(onnx.load(path))

    def run(feeds: dict[str, Any]) -> dict[str, Any]:
        results: Any = evaluator.run(options["outputs"], feeds)
        return {name: results[position] for position, name in enumerate(options["outputs"])}

    return run
