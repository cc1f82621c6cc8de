"""Following a call through a graph with types and shape arithmetic alone, to see whether it would get to the end."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from aidge_onnx.compile.outline import live_nodes
from aidge_onnx.core.dtypes import STRING, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import TensorType, Type, type_of
from aidge_onnx.errors import AidgeError
from aidge_onnx.inference.folding import fold
from aidge_onnx.inference.graph import Inference
from aidge_onnx.inference.node import SMALL, infer_node
from aidge_onnx.inputs.demands import demands, implied_sizes
from aidge_onnx.ops.composite import Composite
from aidge_onnx.ops.control_flow import If
from aidge_onnx.protos.functions import called_function, function_body

_MOST_INDICES = 1 << 15


@dataclass(frozen=True, eq=False)
class Fact:
    """What is known of a value. A Rehearsal makes each only once, so they are compared by identity."""

    type: Type | None
    data: Array | None = None


@dataclass(frozen=True)
class Obstacle:
    """The first node that cannot take its inputs."""

    progress: tuple[int, int]
    """How many nodes came before it, and how many of its demands are met before one is not: -1 if it has no types."""
    inputs: frozenset[Value]
    """The graph's inputs that bear on it."""
    sizes: frozenset[int]
    """The dimensions of what it reads, and those that they imply."""


class _Stuck(Exception):
    def __init__(self, obstacle: Obstacle) -> None:
        self.obstacle = obstacle


_Known = dict[Value, tuple[Fact, frozenset[Value]]]
"""For each value, also the graph's inputs that bear on it."""


def may_steer(type: Type | None) -> bool:
    """Its numbers might decide a shape, a branch or an index, and are few enough to follow."""
    if not isinstance(type, TensorType) or not type.is_static or type.dtype == STRING:
        return False
    return type.size <= (_MOST_INDICES if type.dtype.kind in "bi" and type.dtype != np.int8 else SMALL)


class Rehearsal:
    """What it cannot foresee, such as a loop or an unknown operator, is taken to work."""

    def __init__(self, graph: Graph, *, growing: bool) -> None:
        self.graph, self._growing = graph, growing
        self.visits = 0
        """Of nodes, in all calls so far."""
        self._position = 0
        self._facts: dict[Hashable, Fact] = {}
        self._results: dict[Hashable, Sequence[Fact] | int] = {}  # alike layers share theirs
        self._nodes, self._body, self._weight = cache(live_nodes), cache(function_body), cache(self._read_weight)

    def obstacle(self, inputs: Mapping[Value, Array | Type | None]) -> Obstacle | None:
        """Each input is given as its data, or as its type alone."""
        known: _Known = {value: (self._fact(given), frozenset([value])) for value, given in inputs.items()}
        self._position = 0
        try:
            self._walk(self.graph, known, frozenset())
        except _Stuck as stuck:
            return stuck.obstacle
        finally:
            self.visits += self._position
        return None

    def _fact(self, given: Array | Type | None) -> Fact:
        type = type_of(given) if isinstance(given, np.ndarray) else given
        data = given if isinstance(given, np.ndarray) and may_steer(type) else None
        return self._facts.setdefault((type, None if data is None else data.tobytes()), Fact(type, data))

    def _read_weight(self, value: Value) -> tuple[Fact, frozenset[Value]]:
        return self._fact(value.constant if isinstance(value.constant, np.ndarray) else None), frozenset()

    def _look_up(self, value: Value, known: _Known) -> tuple[Fact, frozenset[Value]]:
        return known.get(value) or self._weight(value)

    def _walk(self, graph: Graph, known: _Known, steering: frozenset[Value]) -> None:
        """`steering` are the inputs that chose this branch."""
        for node in self._nodes(graph):
            if any(value.constant is not None for value in node.results):
                continue
            self._position += 1
            read = [self._look_up(value, known) if value else None for value in node.inputs]
            facts, sources = tuple(r[0] if r else None for r in read), steering.union(*(r[1] for r in read if r))
            if isinstance(node.op, If) and (test := facts[0]) and test.data is not None and test.data.size == 1:
                branch = node.op.then_branch if test.data.item() else node.op.else_branch
                self._walk(branch, known, sources)
                pairs = zip(node.outputs, branch.outputs, strict=False)
                known |= {value: self._look_up(result, known) for value, result in pairs if value}
            elif called_function(node) and (body := self._body(node)):
                inner = dict(zip(body.inputs, filter(None, read), strict=True))
                self._walk(body, inner, steering)
                known |= {v: self._look_up(result, inner) for v, result in zip(node.results, body.outputs, strict=True)}
            elif not isinstance(results := self._apply(node, facts), int):
                known |= {value: (fact, sources) for value, fact in zip(node.outputs, results, strict=True) if value}
            else:
                shapes = (fact.type.shape or () for fact in facts if fact and isinstance(fact.type, TensorType))
                sizes = frozenset(dim for shape in shapes for dim in shape if isinstance(dim, int))
                implied = {size for size in implied_sizes(_stand_in(node, facts)) if size >= 0}
                raise _Stuck(Obstacle((self._position, results), sources, sizes | implied))

    def _apply(self, node: Node, facts: tuple[Fact | None, ...]) -> Sequence[Fact] | int:
        """A fact for each output, or if the node cannot take these, how far it gets with them."""
        if node.op.bodies or any(fact and fact.type is None for fact in facts):
            return [self._fact(None)] * len(node.outputs)
        key = node.op, facts, *map(bool, node.outputs)
        if key not in self._results:
            try:
                results = _foresee(_stand_in(node, facts), self._growing)
                self._results[key] = results if isinstance(results, int) else list(map(self._fact, results))
            except NodeError:
                self._results[key] = -1
            except AidgeError:  # a limit, say, which the call itself will report
                self._results[key] = [self._fact(None)] * len(node.outputs)
        return self._results[key]


def _stand_in(node: Node, facts: Sequence[Fact | None]) -> Node:
    scratch = Graph()

    def operand(fact: Fact) -> Value:
        value = Value(scratch, "", fact.type)
        value.constant = fact.data
        return value

    outputs = [value and Value(scratch, "", None) for value in node.outputs]
    return Node(scratch, node.op, [operand(fact) if fact else None for fact in facts], outputs, node.name)


def _foresee(node: Node, growing: bool) -> Sequence[Array | Type | None] | int:
    types = infer_node(node)
    if isinstance(node.op, Composite) and not any(types):
        Inference().node(node)
        types = [value.type if value else None for value in node.outputs]
    for value, type in zip(node.outputs, types, strict=True):
        if value:
            value.type = type
    if not all(met := demands(node, growing=growing)):
        return met.index(False)
    return (all(may_steer(value.type) for value in node.results) and fold(node)) or types
