"""The quick way through `forward`, for a graph that is one call of generated code and inputs like the last."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from aidge_onnx.core.types import Data, type_of
from aidge_onnx.runtime.executable import Stage
from aidge_onnx.runtime.executor import Executor


class Shortcut:
    def __init__(self, executor: Executor, stage: Stage, inputs: Mapping[str, Any]) -> None:
        self._stage, self._ledger = stage, executor.ledger
        self._expected = [(name, x.dtype, x.shape) for name, x in inputs.items()]
        self._read = [value.name for value in stage.stretch.inputs]
        self._returned = [(value.name, stage.stretch.outputs.index(value)) for value in executor.outputs]

    @classmethod
    def after(cls, executor: Executor, inputs: Mapping[str, Any]) -> Shortcut | None:
        """For inputs like these, which the executor has just run."""
        stage = executor.only_stage()
        if stage is None or not stage.is_native or stage.provisional or stage.traffic.measured:
            return None
        plain = all(type(x) is np.ndarray and x.dtype.isnative and x.dtype.kind not in "OSU" for x in inputs.values())
        if not plain or any(type_of(inputs.get(value.name)) != known for value, known in stage.stretch.types.items()):
            return None
        distinct = len(set(stage.outputs)) == len(stage.outputs) == len(set(executor.outputs))
        return cls(executor, stage, inputs) if distinct else None

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Data] | None:
        """The outputs, or None if the inputs are different."""
        if type(inputs) is not dict or len(inputs) != len(self._expected):
            return None
        for name, dtype, shape in self._expected:
            x = inputs.get(name)
            if type(x) is not np.ndarray or x.shape != shape or x.dtype != dtype:
                return None
        results = self._stage.call([inputs[name] for name in self._read])
        self._ledger.record(self._stage.traffic, {})
        return {name: results[position] for name, position in self._returned}
