"""Runs one graph, stage by stage, and keeps the stages of the shapes that it met last."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Set
from itertools import accumulate

from aidge_onnx.backends.lowering import Lowering, Options
from aidge_onnx.backends.steps import Watch
from aidge_onnx.compile.placement import place_values
from aidge_onnx.compile.specialise import Specialiser, State, live_nodes
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Data
from aidge_onnx.errors import ModelError
from aidge_onnx.runtime.executable import Stage
from aidge_onnx.runtime.ledger import Ledger
from aidge_onnx.system.locks import new_lock

CACHED_STAGES = 64
"""For each place in the graph at which a stage starts; fewer for a large graph."""
_CACHED_NODES = 40_000
_STAGES_WITH_ARENAS = 3
_OLDER_ARENA_BYTES = 16 << 20
_RETURNS_BEFORE_COMPILING = 3
_SHAPES_BEFORE_DOUBT = 2


class Executor:
    def __init__(
        self,
        graph: Graph,
        options: Options,
        ledger: Ledger,
        caller: Node | None = None,
        weights: Mapping[Value, Array] | None = None,
    ) -> None:
        self.graph, self.options, self.ledger, self._weights = graph, options, ledger, weights or {}
        self.caller = caller
        """Within a function, the node of the user's graph that calls it."""
        self.inputs, self.outputs, self.nodes = graph.inputs, graph.outputs, live_nodes(graph)
        self.last_use = {value: position for position, node in enumerate(self.nodes) for value in node.reads()}
        self.last_use |= dict.fromkeys(graph.outputs, len(self.nodes))
        self.folded: dict[Node, list[Array | None]] = {}
        """What follows from weights alone, shared by the stages of all shapes."""
        self._stages: defaultdict[int, list[Stage]] = defaultdict(list)
        self._children: dict[Graph, Executor] = {}
        self._lock = new_lock()

    def child(self, body: Graph, caller: Node | None, *, keep: bool = True) -> Executor:
        """The executor of a subgraph. That of a function's own copy of a body lives only as long as its stage."""
        if not keep or body.model is not self.graph.model:
            return Executor(body, self.options, self.ledger, caller, self._weights)
        if body not in self._children:
            self._children[body] = Executor(body, self.options, self.ledger, caller, self._weights)
        return self._children[body]

    def weight(self, value: Value) -> Array:
        """From `weights` if it is there, so that a call never mixes old data with what another thread has set."""
        if (data := self._weights.get(value, value.constant)) is None:
            raise ModelError(f"{value.name!r} is an output, but nothing produces it.")
        return data

    def call(self, captured: Mapping[Value, Data], fixed: Set[Value], watch: Watch | None, *inputs: Data) -> list[Data]:
        """Run a subgraph on inputs given by position."""
        if len(inputs) > len(self.inputs) or any(value.constant is None for value in self.inputs[len(inputs) :]):
            raise ModelError(f"The subgraph {self.graph.name!r} has {len(self.inputs)} inputs, but gets {len(inputs)}.")
        state = State({**captured, **dict(zip(self.inputs, inputs, strict=False))}, set(fixed))
        return self.run(state, None if self.caller else watch)

    def run(self, state: State, watch: Watch | None = None) -> list[Data]:
        """The graph's outputs. Those that are read-only may be weights or inputs."""
        position, end, data = 0, len(self.nodes), state.data
        while position < end:
            stage = self.stage(position, state)
            stage.run(state, watch)
            self.ledger.record(stage.traffic, data)
            position = stage.stretch.end
            for value in stage.stretch.types if position < end else ():
                if self.last_use.get(value, end) < position:
                    del data[value]
        return [data[value] if value in data else self.weight(value) for value in self.outputs]

    def only_stage(self) -> Stage | None:
        """The stage that ran last, if it does all the work."""
        stages = self._stages[0]
        return stages[0] if stages and stages[0].stretch.end == len(self.nodes) else None

    def stage(self, position: int, state: State) -> Stage:
        """The stage that starts at this node, for the shapes in `state`."""
        stages = self._stages[position]
        if stages and (stage := stages[0]).fits(state) and not stage.provisional:
            return stage
        with self._lock:
            stages = self._stages[position]
            known = next((stage for stage in stages if stage.fits(state)), None)
            recurs = known is not None and (known is stages[0] or known.returns >= _RETURNS_BEFORE_COMPILING)
            if known is None or (known.provisional and recurs):
                stretch = Specialiser(self, state).run(position)
                place_values(stretch.graph, self.options)
                recurring = recurs or len(stages) < _SHAPES_BEFORE_DOUBT
                stage = Stage(stretch, Lowering(stretch.graph, self.options, recurring=recurring).run())
            else:
                stage = known
                stage.returns += 1
            # A new list, so that a call in another thread never sees one half changed.
            self._stages[position] = self._trimmed([stage, *(old for old in stages if old is not known)])
        return stage

    def _trimmed(self, stages: list[Stage]) -> list[Stage]:
        """The latest stages. The older ones among them give back their arenas if those are large."""
        stages = stages[: min(CACHED_STAGES, max(8, _CACHED_NODES // (len(self.nodes) or 1)))]
        older = stages[_STAGES_WITH_ARENAS:]
        for old, held in zip(older, accumulate(old.allocation.peak_bytes for old in older), strict=True):
            if held > _OLDER_ARENA_BYTES:
                old.release()
        return stages
