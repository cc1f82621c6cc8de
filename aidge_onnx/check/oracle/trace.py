"""onnxruntime's values for one run of a graph, computed when they are asked for and dropped when they have served."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from typing import TypeAlias

from aidge_onnx.check.oracle.original import Evaluation, Original, is_random
from aidge_onnx.check.oracle.session import OrtCannotLoad, OrtCannotRun
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Data

StandIn: TypeAlias = Callable[[Node, Mapping[str, Data]], dict[str, Data]]
"""Gives the results of a node that onnxruntime cannot run, from its inputs."""
RANDOM = "it is random"
_NO_KERNEL = re.compile("Could not find an implementation|Failed to find kernel|No Op registered|is not a registered")


class Trace:
    """Values are known by name. A value is kept until every node that reads it has had all of its results settled.

    Traces that share `draws` see the same random numbers.
    """

    def __init__(
        self,
        original: Original,
        graph: Graph,
        given: Mapping[str, Data],
        stand_in: StandIn | None = None,
        draws: dict[Node, dict[str, Data]] | None = None,
    ) -> None:
        self.original, self.graph, self.given, self.stand_in = original, graph, given, stand_in
        self.draws = {} if draws is None else draws
        self.producers = {value.name: node for node in graph.nodes for value in node.results}
        self.unchecked: dict[Node, str] = {}
        """The nodes so far whose results prove nothing, each with the reason."""
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._data = dict(given)
        self._readers = Counter(name for node in graph.nodes for name in original.reads[node])
        self._readers.update(value.name for value in graph.outputs)
        self._unsettled = {node: {value.name for value in node.results} for node in graph.nodes}

    def __contains__(self, name: str) -> bool:
        return name in self.producers or name in self.given or name in self.original.weights[self.graph]

    def __getitem__(self, name: str) -> Data:
        if name not in self._data:
            for node in self._ancestors([name], self._data.__contains__):
                self._data.update(self._run(node))
            if name not in self.producers:
                self._data[name] = self.original.weight(self.graph, name)
        return self._data[name]

    def __setitem__(self, name: str, data: Data) -> None:
        self._data[name] = data

    def inputs(self, node: Node) -> dict[str, Data]:
        return {name: self[name] for name in self.original.reads[node]}

    def outputs(self) -> dict[str, Data]:
        """Of the graph. The other values are dropped on the way."""
        for node in self.cone(value.name for value in self.graph.outputs):
            self.settle(self.evaluation(node).outputs)
        return {value.name: self[value.name] for value in self.graph.outputs}

    def evaluation(self, node: Node) -> Evaluation:
        outputs = {value.name: self[value.name] for value in node.results}
        return Evaluation(self.original, node, self.inputs(node), outputs)

    def is_settled(self, name: str) -> bool:
        return name not in self.producers or name not in self._unsettled[self.producers[name]]

    def is_needed(self, name: str) -> bool:
        return self._readers[name] > 0

    def cone(self, names: Iterable[str], through: Container[Node | None] = ()) -> list[Node]:
        """The nodes between the settled values and these ones, in order. It does not stop at those in `through`."""
        return self._ancestors(names, lambda name: self.is_settled(name) and self.producers.get(name) not in through)

    def in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self._positions.__getitem__)

    def settle(self, names: Iterable[str]) -> None:
        """Declare that nobody will ask how these values came about."""
        pending = list(names)
        for name in pending:
            node = self.producers.get(name)
            if node and not self.is_settled(name):
                self._unsettled[node] = {other for other in self._unsettled[node] - {name} if self._readers[other]}
                if not self._unsettled[node]:
                    self._readers.subtract(self.original.reads[node])
                    touched = *self.original.reads[node], *(value.name for value in node.results)
                    pending += [other for other in touched if not self._readers[other]]
            if not (self._readers[name] or name in self.given or (node and self._unsettled[node])):
                self._data.pop(name, None)

    def hold(self, names: Iterable[str]) -> None:
        """Keep these values until they are released."""
        self._readers.update(names)

    def release(self, name: str) -> None:
        self._readers[name] -= 1
        self.settle([name])

    def _ancestors(self, names: Iterable[str], is_known: Callable[[str], bool]) -> list[Node]:
        found, pending = set(), list(names)
        for name in pending:
            if not is_known(name) and (node := self.producers.get(name)) and node not in found:
                found.add(node)
                pending += self.original.reads[node]
        return self.in_order(found)

    def _run(self, node: Node) -> dict[str, Data]:
        inputs, random = self.inputs(node), is_random(node)
        if random:
            self.unchecked[node] = RANDOM
            if node in self.draws:
                return self.draws[node]
        try:
            results = self.original.run(node, inputs)
        except (OrtCannotLoad, OrtCannotRun) as error:
            if self.stand_in is None:
                raise
            lacks = _NO_KERNEL.search(str(error))
            self.unchecked[node] = "onnxruntime has no kernel for it" if lacks else str(error).rstrip(".")
            results = self.stand_in(node, inputs)
        if random:
            self.draws[node] = results
        return results
