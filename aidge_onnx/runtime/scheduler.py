"""The scheduler: what a user runs a graph with."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.registry import load_backend
from aidge_onnx.backends.steps import Watch
from aidge_onnx.core.errors import InputError
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.types import Data
from aidge_onnx.runtime.executor import Executor
from aidge_onnx.runtime.feeds import check_feeds
from aidge_onnx.runtime.specialise import State
from aidge_onnx.runtime.support import require_support

_CACHED_EXECUTORS = 4


class Scheduler:
    """Runs a graph on a backend, for inputs of any shapes that it allows. Several threads may call it at once.

    It follows edits of the graph from the next call on.
    """

    def __init__(self, graph: Graph, backend: str = "cpu", threads: int | None = None, inplace: bool = True) -> None:
        if not isinstance(graph, Graph):
            raise InputError(f"A Scheduler takes a Graph, such as load_onnx returns, not {type(graph).__name__}.")
        if threads is not None and (not isinstance(threads, int) or threads < 1):
            raise InputError(f"threads must be a positive whole number or None, not {threads!r}.")
        load_backend(backend)
        self.graph = graph
        self._options = Options(backend, threads or usable_cores(), inplace)
        self._prepare()

    def forward(self, inputs: Mapping[str, Any]) -> dict[str, Data]:
        """The outputs by name, in the graph's order. The caller owns them."""
        return self._run(inputs, None)

    def _prepare(self) -> None:
        graph = self.graph
        require_support(graph, self._options)
        self._inputs = {value.name: value for value in graph.inputs}
        self._required = {value.name: value for value in graph.required_inputs}
        self._executors: dict[frozenset[str], Executor] = {}
        self._revision = graph.model.revision

    def _run(self, inputs: Mapping[str, Any], watch: Watch | None) -> dict[str, Data]:
        if self._revision != self.graph.model.revision:
            self._prepare()
        state = State(check_feeds(self._inputs, self._required, inputs))
        executor = self._executor(inputs)
        seen: set[int] = set()
        results = executor.run(state, watch)
        return {value.name: _owned(data, seen) for value, data in zip(executor.outputs, results, strict=True)}

    def _executor(self, inputs: Mapping[str, Any]) -> Executor:
        """Weights that a call leaves at their defaults are folded, so each set of names has its own."""
        fed = frozenset(inputs)
        executor = self._executors.get(fed)
        if executor is None:
            executor = Executor(self.graph, self._options)
            self._executors = dict([*self._executors.items(), (fed, executor)][-_CACHED_EXECUTORS:])
        return executor


def watched(scheduler: Scheduler, inputs: Mapping[str, Any], watch: Watch) -> dict[str, Data]:
    """`forward`, on the same steps, with `watch` called after each."""
    return scheduler._run(inputs, watch)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _owned(data: Data, seen: set[int]) -> Data:
    """Inputs and weights are read-only, and so is every view of them."""
    if isinstance(data, list):
        return [_owned(item, seen) for item in data]
    if not isinstance(data, np.ndarray):
        return data
    owner = id(data if data.base is None else data.base)
    if owner in seen or not (data.flags.writeable and data.flags.c_contiguous):
        return np.array(data, order="C")
    seen.add(owner)
    return data
