"""The quick way through `forward`, for a graph that is one call of generated code and inputs like the last."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from aidge_onnx.backends.binding import Binding
from aidge_onnx.backends.steps import Abandoned
from aidge_onnx.core.types import Data
from aidge_onnx.runtime.executable import Executable
from aidge_onnx.runtime.executor import Executor
from aidge_onnx.runtime.signature import State


class Shortcut:
    def __init__(self, executor: Executor, executable: Executable, binding: Binding, inputs: Mapping[str, Any]) -> None:
        self._binding = binding
        self._executable, self._ledger, stretch = executable, executor.ledger, executable.stretch
        self._expected = [(name, x.dtype, x.shape) for name, x in inputs.items()]
        self._read = [value.name for value in stretch.inputs]
        self._returned = [(value.name, stretch.outputs.index(value)) for value in executor.outline.outputs]

    @classmethod
    def after(cls, executor: Executor, inputs: Mapping[str, Any]) -> Shortcut | None:
        """For inputs like these, which the executor has just run."""
        if (latest := executor.programs.latest) is None:
            return None
        (executable, binding), outline = latest, executor.outline
        stretch = executable.stretch
        plain = all(type(x) is np.ndarray and x.dtype.isnative and x.dtype.kind not in "OSU" for x in inputs.values())
        if not (plain and executable.is_native) or executable.traffic.measured:
            return None
        # Another thread may have made a call since.
        if executable.signature.bind(State({value: inputs.get(value.name) for value in stretch.types})) is not binding:
            return None
        distinct = len(set(stretch.graph.outputs)) == len(stretch.outputs) == len(set(outline.outputs))
        return cls(executor, executable, binding, inputs) if distinct and stretch.end == len(outline.nodes) else None

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Data] | None:
        """The outputs, or None if these inputs need the long way."""
        if type(inputs) is not dict or len(inputs) != len(self._expected):
            return None
        for name, dtype, shape in self._expected:
            x = inputs.get(name)
            if type(x) is not np.ndarray or x.shape != shape or x.dtype != dtype:
                return None
        try:
            results = self._executable.call([inputs[name] for name in self._read], self._binding)
        except Abandoned:
            return None
        self._ledger.record(self._executable.traffic, self._binding, {})
        return {name: results[position] for name, position in self._returned}
