"""Training: a forward pass that keeps every value, and the backward pass over what it kept."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from aidge_onnx.backends.backward import BACKWARD, widened
from aidge_onnx.backends.steps import Memory, Step
from aidge_onnx.core.dtypes import FLOATS, NUMBERS, Array, read_only
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.errors import InputError, did_you_mean
from aidge_onnx.runtime.executor import Executor
from aidge_onnx.runtime.observer import Observer
from aidge_onnx.runtime.signature import State
from aidge_onnx.runtime.training.differentiable import gradient_path


class Tape(Observer):
    """One forward pass. Its steps are not fused and its plan reuses nothing, so the arena still holds every value."""

    def __init__(self, executor: Executor, state: State, sources: Collection[Value]) -> None:
        self._options = executor.options
        self._sources = {value: state.data[value] for value in sources}
        self._inputs: dict[Node, list[Data]] = {}
        self._outputs: dict[Node, list[Data]] = {}
        self._aliases: dict[Value, Value] = {}  # a value that crosses from one program to the next has a name in each
        position, outline = 0, executor.outline
        while position < len(outline.nodes):
            stretch = executor.advance(position, state, self).stretch
            self._link(stretch.graph.inputs, stretch.inputs)
            self._link(stretch.outputs, stretch.graph.outputs)
            position = stretch.end
        self.outputs = {value: _protected(state.data.get(value, value.constant)) for value in outline.outputs}

    def observe(self, step: Step, call: Callable[[], None], memory: Memory) -> None:
        memory.watch = None  # the steps of subgraphs are not recorded
        call()
        self._inputs[step.nodes[0]] = [value and _protected(memory.data[value]) for value in step.inputs]
        self._outputs[step.nodes[0]] = [value and _protected(memory.data[value]) for value in step.outputs]

    def backward(self, given: Mapping[str, Any]) -> dict[str, Array]:
        gradients: dict[Value, Array] = {}
        for value, dy in self._checked(given).items():
            _accumulate(gradients, self._root(value), dy)
        path, varying = gradient_path(list(self._inputs), self._sources, gradients, self._aliases)
        kernels = [BACKWARD.find(node, self._options.backend_of(node)) for node in path]
        for node, kernel in zip(path, kernels, strict=True):
            dys = [gradients.pop(value, None) if value else None for value in node.outputs]
            if any(dy is not None for dy in dys):
                inputs = [value and self._root(value) for value in node.inputs]
                dxs = kernel.run(node, dys, self._inputs[node], self._outputs[node], [v in varying for v in inputs])
                for operand, dx in zip(inputs, dxs, strict=True):
                    if operand and dx is not None:
                        _accumulate(gradients, operand, dx)
        with np.errstate(over="ignore"):
            return {
                value.name: np.array(gradients[value], x.dtype) if value in gradients else np.zeros_like(x)
                for value, x in self._sources.items()
            }

    def _link(self, aliases: Iterable[Value], values: Iterable[Value]) -> None:
        self._aliases.update(zip(aliases, map(self._root, values), strict=True))

    def _root(self, value: Value) -> Value:
        return self._aliases.get(value, value)

    def _checked(self, given: Mapping[str, Any]) -> dict[Value, Array]:
        outputs = {v.name: v for v, y in self.outputs.items() if isinstance(y, np.ndarray) and y.dtype in FLOATS}
        names = ", ".join(map(repr, outputs)) or "none"
        if not isinstance(given, Mapping) or not given:
            raise InputError(f"backward takes a dict of gradients by the name of a float output ({names}).")
        checked = {}
        for name, data in given.items():
            if name not in outputs:
                raise InputError(f"{name!r} is not a float output.{did_you_mean(name, outputs)} Those are {names}.")
            y, dy = self.outputs[outputs[name]], np.asarray(data)
            if dy.shape != y.shape or dy.dtype not in NUMBERS:
                raise InputError(f"The gradient of {name!r} must be {type_of(y)}, not {type_of(dy)}.")
            checked[outputs[name]] = read_only(dy.astype(widened(y).dtype))
        return checked


def _accumulate(gradients: dict[Value, Array], value: Value, gradient: Array) -> None:
    gradients[value] = np.asarray(gradients[value] + gradient) if value in gradients else gradient


def _protected(data: Data) -> Data:
    return read_only(data) if isinstance(data, np.ndarray) else data
