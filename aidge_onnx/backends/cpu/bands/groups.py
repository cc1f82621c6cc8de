"""Choosing the launches that become one, and merging their steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from aidge_onnx.backends.cpu.bands.memory import chosen_bands, is_product, localised
from aidge_onnx.backends.cpu.bands.rows import Entangled, aligned, quotient
from aidge_onnx.backends.cpu.loops.expressions import loads
from aidge_onnx.backends.cpu.loops.weights import Weights
from aidge_onnx.backends.cpu.steps import Launch, NativeStep, sources, step_of
from aidge_onnx.backends.lowering import Lowering
from aidge_onnx.backends.steps import Step, ViewStep
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.sizes import alike
from aidge_onnx.ops.reduction import ReduceMean

_MOST_NESTS = 12


class Statistic(NamedTuple):
    """What is known of a value that holds one number for each row of a tensor."""

    width: int
    """Of those rows."""
    takes_products: bool
    """The group may reach back to a matrix product, and on to another, as that of a Softmax does."""


def fuse_bands(lowering: Lowering, statistics: Mapping[Value, Statistic]) -> None:
    """Around each statistic, as many launches as can be become one."""
    if not (statistics := {**statistics, **dict(_spelled_out(lowering.steps))}):
        return
    flow, replaced, hidden = _Flow(lowering), dict[Launch, Launch | None](), set[Value]()
    for value, statistic in statistics.items():
        for group in reversed(list(flow.groups(value, statistic))):
            if fused := _fused(group, value.tensor.size, statistic.width, lowering.options.threads):
                replaced |= dict.fromkeys(group) | {group[-1]: fused}
                hidden.update(_inner(group))
                flow.taken.update(group)
                break
    lowering.steps[:] = _merged(lowering, replaced, hidden)


def _spelled_out(steps: Iterable[Step]) -> Iterator[tuple[Value, Statistic]]:
    """The statistics of normalisations that a file writes as ReduceMean and arithmetic."""
    for step in steps:
        if isinstance(step, NativeStep) and any(isinstance(node.op, ReduceMean) for node in step.nodes):
            nest = step.launches[-1].nests[-1]
            terms = loads(nest.reduce.operands) if nest.reduce and len(nest.reduce.shape) == 1 else []
            if nest.reduce and any(alike(load.strides[-1], 1) for load in terms):
                yield sources(nest.targets)[0], Statistic(nest.reduce.shape[0], takes_products=False)


def _inner(group: list[Launch]) -> list[Value]:
    """The values that never leave the group."""
    return sources(target for launch in group[:-1] for target in launch.nests[0].targets)


def _fused(group: list[Launch], rows: int, width: int, threads: int) -> Launch | None:
    with suppress(Entangled):
        lengths = {value: quotient(value.tensor.size, rows) for value in _inner(group)}
        nests, shape = aligned([launch.nests[0] for launch in group], lengths, rows)
        if bands := chosen_bands(nests, shape, width, group[0].target):
            return Launch(localised(nests, lengths, bands, threads), group[0].target, bands=bands)
    return None


class _Flow:
    """Who touches each buffer."""

    def __init__(self, lowering: Lowering) -> None:
        self.taken: set[Launch] = set()
        self._positions: dict[Launch, int] = {}
        self._users: defaultdict[Value, set[Launch]] = defaultdict(set)
        self._shown = set(map(lowering.layouts.base, lowering.graph.outputs))
        """The buffers that something else than a launch reads or writes."""
        for step in lowering.steps:
            if isinstance(step, NativeStep):
                if len(step.nodes[-1].results) > 1:  # it writes the others too, which cannot wait for a later step
                    self._shown.update(lowering.layouts.base(value) for value in step.outputs[:1] if value)
                for launch in step.launches:
                    self._positions[launch] = len(self._positions)
                    for nest in launch.every_nest:
                        for value in sources((*nest.targets, *nest.loads)):
                            self._users[value].add(launch)
            elif not isinstance(step, ViewStep):
                self._shown.update(lowering.layouts.base(value) for value in (*step.inputs, *step.outputs) if value)

    def groups(self, value: Value, statistic: Statistic) -> Iterator[list[Launch]]:
        """Ever larger ones: those that touch the statistic, then what follows, then what leads to them."""
        size, passed = value.tensor.size * statistic.width, {value}
        group, more = list[Launch](), [value]
        while more:
            passed.add(more[0])
            if larger := self._closed({*group, *self._users[more[0]]}, statistic.takes_products):
                yield (group := larger)
            nests = [nest for launch in group for nest in launch.nests]
            ends = [x for nest in nests[-1:] if not is_product(nest) for x in nest.targets]
            ends += [x for nest in nests if not is_product(nest) for x in nest.loads]
            passed.update(_inner(group))
            more = [x for x in sources(ends) if x not in passed and x not in self._shown and alike(x.tensor.size, size)]

    def _closed(self, launches: set[Launch], takes_products: bool) -> list[Launch] | None:
        """In order, with all others that touch what these pass to each other."""
        while 1 < len(launches) <= _MOST_NESTS and all(self._may_join(launch, takes_products) for launch in launches):
            group = sorted(launches, key=self._positions.__getitem__)
            if not self._shown.isdisjoint(inner := _inner(group)):
                break
            launches = launches.union(*(self._users[value] for value in inner))
            if len(launches) == len(group):
                return group if all(self._can_wait(launch, group) for launch in group) else None
        return None

    def _can_wait(self, launch: Launch, group: list[Launch]) -> bool:
        """A group runs in the place of its last launch, and scratch that is used again may be overwritten by then."""
        meanwhile = range(self._positions[launch], self._positions[group[-1]])
        return not any(
            value in sources(target for nest in other.every_nest for target in nest.targets)
            for value in sources(launch.nests[0].loads)
            for other in self._users[value]
            if self._positions[other] in meanwhile and other not in group
        )

    def _may_join(self, launch: Launch, takes_products: bool) -> bool:
        """A product with weights has a better order of its own."""
        if launch in self.taken or launch.detour or launch.recurrence:
            return False
        (nest,) = launch.nests
        factors = loads(nest.reduce.operands) if nest.reduce and is_product(nest) else []
        return not factors or (takes_products and not any(isinstance(x.source, Weights) for x in factors))


def _merged(lowering: Lowering, replaced: Mapping[Launch, Launch | None], hidden: set[Value]) -> Iterable[Step]:
    """A step whose result is hidden gives its nodes to its readers, and what is left of its work to the next step."""
    steps: list[Step] = []
    waiting: list[Launch] = []
    fused: dict[Value, list[Node]] = {}
    for step in lowering.steps:
        own = step.launches if isinstance(step, NativeStep) else []
        value, left = next(iter(step.outputs), None), [x for launch in own if (x := replaced.get(launch, launch))]
        earlier = [node for each in step.nodes for read in each.reads() for node in fused.get(read, ())]
        nodes = list(dict.fromkeys([*earlier, *step.nodes]))
        if value and lowering.layouts.base(value) in hidden:
            fused |= {output: nodes for output in step.outputs if output}
            waiting += left
        elif value and own and (waiting or earlier or left != own):
            steps.append(step_of(nodes, value, waiting + left, lowering, step.backend))
            waiting = []
        else:
            steps.append(step)
    return steps
