"""The scheduler: what a user runs a graph with."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.registry import load_backend
from aidge_onnx.backends.steps import Watch
from aidge_onnx.compile.outline import Outline
from aidge_onnx.compile.support import require_support
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Data
from aidge_onnx.errors import InputError
from aidge_onnx.runtime.executor import Executor
from aidge_onnx.runtime.feeds import check_feeds
from aidge_onnx.runtime.ledger import Ledger
from aidge_onnx.runtime.shortcut import Shortcut
from aidge_onnx.runtime.signature import State
from aidge_onnx.system.cores import usable_cores

if TYPE_CHECKING:  # a first result need not wait for these
    from aidge_onnx.runtime.reports.plan import MemoryPlan
    from aidge_onnx.runtime.reports.profile import Profile
    from aidge_onnx.runtime.training.differentiable import Training
    from aidge_onnx.runtime.training.tape import Tape

_CACHED_EXECUTORS = 4
_WARM_UPS = 2


class Scheduler:
    """Runs a graph on a backend, for inputs of any shapes that it allows. It follows edits of the graph.

    Several threads may call it at once, unless it trains. `training` is True for the gradients of all float inputs
    and weights, or the names of those that are wanted. `provider` and `device` are for backends that have memory
    of their own, such as "onnxruntime".
    """

    def __init__(
        self,
        graph: Graph,
        backend: str = "cpu",
        threads: int | None = None,
        inplace: bool = True,
        *,
        training: bool | Iterable[str] = False,
        provider: str | None = None,
        device: int = 0,
    ) -> None:
        if not isinstance(graph, Graph):
            raise InputError(f"A Scheduler takes a Graph, such as load_onnx returns, not {type(graph).__name__}.")
        if threads is not None and (not isinstance(threads, int) or threads < 1):
            raise InputError(f"threads must be a positive whole number or None, not {threads!r}.")
        if not isinstance(device, int) or device < 0:
            raise InputError(f"device must be a whole number from 0, not {device!r}.")
        load_backend(backend)
        self.graph = graph
        self._trained = (
            [training] if isinstance(training, str) else [*training] if isinstance(training, Iterable) else None
        )
        trains = self._trained is not None or bool(training)
        self._options = Options(backend, threads or usable_cores(), inplace and not trains, trains, provider, device)
        self._ledger = Ledger()
        self._tape: Tape | None = None
        self._edition = _Edition(graph, self._trained, self._options, self._ledger)

    def forward(self, inputs: Mapping[str, Any]) -> dict[str, Data]:
        """The outputs by name, in the graph's order. The caller owns them."""
        self._tape = None  # even if this call fails, backward must not answer for an older one
        edition = self._current()
        if (shortcut := edition.shortcut) and (outputs := shortcut.run(inputs)):
            return outputs
        executor, state = edition.begin(inputs)
        if edition.training is None:
            outputs = _outputs(executor, state, None)
            edition.shortcut = Shortcut.after(executor, inputs)
            return outputs
        from aidge_onnx.runtime.training.tape import Tape

        # The caller may change its arrays before backward reads them.
        state.data |= {edition.inputs[name]: _owned(state.data[edition.inputs[name]], set()) for name in inputs}
        self._tape = Tape(executor, state, edition.training.sources)
        return {value.name: _owned(data, set()) for value, data in self._tape.outputs.items()}

    def backward(self, gradients: Mapping[str, Any]) -> dict[str, Array]:
        """From the gradients of some outputs of the last `forward`, those of the float inputs and weights, by name."""
        if self._tape is None:
            lacking = "a call of forward first" if self._options.training else "a Scheduler made with training=True"
            raise InputError(f"backward needs {lacking}.")
        return self._tape.backward(gradients)

    def memory_plan(self, shapes: Mapping[str, Sequence[int]] | None = None) -> MemoryPlan:
        """The plan in which `forward` runs for inputs of these shapes. Those that the model fixes may be left out."""
        from aidge_onnx.runtime.reports.plan import make_plan, stand_ins

        return make_plan(*self._current().begin(stand_ins(self.graph, {} if shapes is None else shapes)))

    def consumed(self, node: Node) -> tuple[int, ...]:
        """The elements of each input that a node has consumed, over all calls so far."""
        return self._totals(node)[: len(node.inputs)]

    def produced(self, node: Node) -> tuple[int, ...]:
        """The elements of each output that a node has produced, over all calls so far."""
        return self._totals(node)[len(node.inputs) :]

    def profile(self, inputs: Mapping[str, Any], repeats: int = 10) -> Profile:
        """The time of each step of `forward`, over `repeats` calls that follow a warm-up."""
        from aidge_onnx.runtime.reports.profile import Stopwatch, summarise

        if not isinstance(repeats, int) or repeats < 1:
            raise InputError(f"repeats must be a positive whole number, not {repeats!r}.")
        runs = []
        for _ in range(_WARM_UPS + repeats):
            runs.append(Stopwatch())
            self._run(inputs, runs[-1])
        return summarise(self.graph, runs[_WARM_UPS:])

    def _current(self) -> _Edition:
        edition = self._edition
        if edition.graph is not self.graph or (
            edition.revision != self.graph.model.revision
            and not (edition.training and edition.training.programs_still_fit())
        ):
            edition = self._edition = _Edition(self.graph, self._trained, self._options, self._ledger)
        return edition

    def _run(self, inputs: Mapping[str, Any], watch: Watch | None) -> dict[str, Data]:
        executor, state = self._current().begin(inputs)
        self._tape = None  # its arena is about to be used again
        return _outputs(executor, state, watch)

    def _totals(self, node: Node) -> tuple[int, ...]:
        if not isinstance(node, Node) or node.graph.model is not self.graph.model:
            raise InputError(f"Expected a node of the scheduler's graph, such as graph.nodes[0], not {node!r:.80}.")
        return self._ledger.totals(node)


class _Edition:
    """All that is derived from one revision of the graph. A call keeps to the edition with which it began."""

    def __init__(self, graph: Graph, trained: Sequence[str] | None, options: Options, ledger: Ledger) -> None:
        self.revision = graph.model.revision  # first, so that an edit from now on outdates all of this
        require_support(graph, options)
        self.training: Training | None = None
        if options.training:
            from aidge_onnx.runtime.training import differentiable

            self.training = differentiable.Training(graph, trained, options)
        self.inputs = {value.name: value for value in graph.inputs}
        self.shortcut: Shortcut | None = None
        self.graph, self._options, self._ledger = graph, options, ledger
        self._required = {value.name: value for value in graph.required_inputs}
        # In training, an edition outlives the data of the weights.
        values = (value for part in graph.graphs() for value in part.values)
        self._weights = None if self.training else {v: v.constant for v in values if v.constant is not None}
        self._executors: dict[frozenset[str], Executor] = {}

    def begin(self, inputs: Mapping[str, Any]) -> tuple[Executor, State]:
        data = check_feeds(self.inputs, self._required, inputs)
        if self.training:  # as data, so that they are not folded
            data = {value: value.constant for value in self.training.sources} | data
        return self._executor(frozenset(inputs)), State(data)

    def _executor(self, fed: frozenset[str]) -> Executor:
        """Weights that a call leaves at their defaults are folded, so each set of names has its own."""
        executor = self._executors.get(fed)
        if executor is None:
            executor = Executor(Outline(self.graph, weights=self._weights), self._options, self._ledger)
            self._executors = dict([*self._executors.items(), (fed, executor)][-_CACHED_EXECUTORS:])
        return executor


def watched(scheduler: Scheduler, inputs: Mapping[str, Any], watch: Watch) -> dict[str, Data]:
    """`forward`, on the same steps, with `watch` called after each."""
    return scheduler._run(inputs, watch)


def options_of(scheduler: Scheduler) -> Options:
    return scheduler._options


def _outputs(executor: Executor, state: State, watch: Watch | None) -> dict[str, Data]:
    seen: set[int] = set()
    results = executor.run(state, watch)
    return {value.name: _owned(data, seen) for value, data in zip(executor.outline.outputs, results, strict=True)}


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
