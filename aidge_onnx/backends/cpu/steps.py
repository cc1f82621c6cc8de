"""Steps of generated code. Consecutive ones run in a single native call."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import ClassVar, Self

import numpy as np

from aidge_onnx.backends.binding import FIXED
from aidge_onnx.backends.cpu.loops.emit import arguments, kernel_text, parameters
from aidge_onnx.backends.cpu.loops.expressions import Load, loads
from aidge_onnx.backends.cpu.loops.nest import Nest, typical
from aidge_onnx.backends.cpu.loops.structure import structure
from aidge_onnx.backends.cpu.loops.tasks import Bands, Recurrence, TiledNest, cut_into_bands, cut_into_tasks
from aidge_onnx.backends.cpu.loops.weights import Resident, Weights
from aidge_onnx.backends.cpu.native.jit import Library, assembly, libraries
from aidge_onnx.backends.cpu.native.runner import FAILED
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.backends.cpu.native.team import run_program, team
from aidge_onnx.backends.lowering import Lowering
from aidge_onnx.backends.steps import Abandoned, Memory, Step, ViewStep
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.sizes import alike, constant_part, hint, is_fixed

_CYCLES_WORTH_SHARING = 12_000
_CYCLES_WORTH_WAKING = 150_000
_ABSOLUTE = FAILED + 1
"""The cell that stays 0, for addresses that never change."""


@dataclass(eq=False)
class Launch:
    """One call of a kernel: a nest, a recurrence of several, or several by bands of rows."""

    nests: Sequence[Nest]
    target: Target
    recurrence: Recurrence | None = None
    detour: tuple[Launch, ...] = ()
    """What runs if this one fails, in place of all that have this detour. It is compiled only then."""
    bands: Bands | None = None
    library: Library = field(init=False)
    """Set by `load_code`."""
    tiled_nests: Sequence[TiledNest] = field(init=False)
    """Set by `tile`."""

    @property
    def every_nest(self) -> list[Nest]:
        return [nest for way in (self, *self.detour) for nest in way.nests]

    def tile(self) -> None:
        """It records guards, so it is part of compiling."""
        bands, target = self.bands, self.target
        self.tiled_nests = [
            cut_into_bands(x, bands, target) if bands else cut_into_tasks(x, target) for x in self.nests
        ]
        if self.recurrence:  # each turn reads the same weights, and fetching them ahead only costs time
            self.tiled_nests = [replace(tiled, streamed=None) for tiled in self.tiled_nests]

    @cached_property
    def arguments(self) -> list[Load]:
        return list(arguments(self.tiled_nests).values())

    @cached_property
    def parameters(self) -> list[int]:
        return [term.size for term in parameters(self.tiled_nests, self.recurrence)]

    @cached_property
    def tasks(self) -> int:
        return len(self.recurrence.strands) if self.recurrence else self.tiled_nests[0].tasks

    @cached_property
    def cycles(self) -> int:
        """Of one task."""
        if self.recurrence:
            turns = self.recurrence.turns
            whole: float = sum(tiled.cycles * hint(tiled.tasks) * typical(turns) for tiled in self.tiled_nests)
            return math.ceil(whole / self.tasks)
        return math.ceil(sum(tiled.cycles for tiled in self.tiled_nests))

    @property
    def tasks_worth_sharing(self) -> int:
        return max(2, _CYCLES_WORTH_SHARING // self.cycles + 1)

    def text(self) -> str:
        return kernel_text(self.tiled_nests, self.recurrence, self.target)

    @cached_property
    def weights(self) -> dict[Weights, Resident]:
        return {load.source: load.source.resident() for load in self.arguments if isinstance(load.source, Weights)}


def load_code(launches: Sequence[Launch]) -> None:
    """Launches of one structure are printed once, and all are compiled together."""
    groups: defaultdict[Hashable, list[Launch]] = defaultdict(list)
    for launch in launches:
        if not hasattr(launch, "library"):
            groups[structure(launch.tiled_nests, launch.recurrence)].append(launch)
    if groups:
        loaded = libraries([group[0].text() for group in groups.values()], launches[0].target)
        for group, library in zip(groups.values(), loaded, strict=True):
            for launch in group:
                launch.library = library


@dataclass(eq=False, kw_only=True)
class NativeStep(Step):
    native: ClassVar[bool] = True
    launches: Sequence[Launch]
    threads: int

    def sizes(self) -> list[int]:
        every = (way for launch in self.launches for way in (launch, *launch.detour))
        return [size for launch in every for size in (launch.tasks, *launch.parameters)]

    def listing(self) -> str:
        return "\n".join(assembly(launch.text(), launch.target) for launch in self.launches)

    @classmethod
    def prepare(cls, steps: Sequence[Self]) -> None:
        load_code([launch for step in steps for launch in step.launches])

    @classmethod
    def bind(cls, steps: Sequence[Self], memory: Memory) -> Callable[[], None]:
        launches = [launch for step in steps for launch in step.launches]
        if not launches:
            return lambda: None
        table = _LaunchTable(launches, memory, steps[0].threads)

        @cache
        def by_way_of(detour: tuple[Launch, ...]) -> _LaunchTable:
            last = max(position for position, launch in enumerate(launches) if launch.detour is detour)
            return _LaunchTable([*detour, *launches[last + 1 :]], memory, steps[0].threads)

        def run() -> None:
            failed = table.run()
            while failed:
                if not failed.detour:
                    raise Abandoned
                failed = by_way_of(failed.detour).run()

        return run


def step_of(nodes: Sequence[Node], value: Value, launches: Sequence[Launch], lowering: Lowering, backend: str) -> Step:
    """The step after which `value` lies where its layout says."""
    name = "+".join(node.op_type for node in nodes)
    if not launches:
        return ViewStep(nodes, [lowering.layouts.base(value)], [value], backend, name)
    nests = [nest for launch in launches for nest in launch.every_nest]
    written = dict.fromkeys([value, *sources(load for nest in nests for load in nest.targets)])
    read = [source for source in sources(load for nest in nests for load in nest.loads) if source not in written]
    overwrites = [i for i, source in enumerate(read) if len(nests) == 1 and may_overwrite(nests[0], source)]
    common = nodes, read, list(written), backend, name, overwrites
    return NativeStep(*common, launches=launches, threads=lowering.options.threads)


def sources(accesses: Iterable[Load]) -> list[Value]:
    return list(dict.fromkeys(load.source for load in accesses if isinstance(load.source, Value)))


def may_overwrite(nest: Nest, source: Value) -> bool:
    """Whether each element of `source` is read only for the one that would overwrite it."""
    (target, *others), own = nest.targets, [load for load in nest.loads if load.source is source]
    reduced = loads(nest.reduce.operands) if nest.reduce else []
    in_step = all(alike((x.strides, x.offset, x.shift), (target.strides, target.offset, None)) for x in own)
    return in_step and not others and all(load.source is not source for load in reduced)


class _LaunchTable:
    def __init__(self, launches: Sequence[Launch], memory: Memory, threads: int) -> None:
        self._launches, self._memory, self._threads = launches, memory, threads
        load_code(launches)
        sources = (load.source for launch in launches for load in launch.arguments)
        moving = dict.fromkeys(x for x in sources if isinstance(x, Value) and x not in memory.addresses)
        self._moving = {value: cell for cell, value in enumerate(moving, _ABSOLUTE + 1)}
        """The cells of the tensors that lie elsewhere on each call."""
        self._table = _ABSOLUTE + 1 + len(moving)
        """The cell at which the sizes begin."""
        self._arguments = [np.array(self._arguments_of(launch), np.int64) for launch in launches]
        pairs = zip(launches, self._arguments, strict=True)
        rows = [(x.library.address, args.ctypes.data, hint(x.tasks), x.tasks_worth_sharing) for x, args in pairs]
        self._rows = np.array(rows, np.int64)
        _, _, self._tasks, self._worth_sharing = self._rows.T
        self._cycles = np.array([launch.cycles for launch in launches])
        varying = {row: self._slot(launch.tasks) for row, launch in enumerate(launches) if not is_fixed(launch.tasks)}
        self._varying_rows, self._task_slots = np.array([list(varying), list(varying.values())], np.int64)
        self._cells = np.zeros(self._table + (memory.binder.slots if memory.binder else 0), np.int64)
        self._cell_view, self._where = self._cells.data, (self._rows.ctypes.data, len(rows), self._cells.ctypes.data)
        self._binding, self._call = FIXED, self._chosen_call()

    def _slot(self, size: int) -> int:
        assert self._memory.binder
        return self._memory.binder.slot(size)

    def _arguments_of(self, launch: Launch) -> list[tuple[int, int]]:
        addresses = [self._address(load, launch) for load in launch.arguments]
        return addresses + [(self._table + self._slot(size), 0) for size in launch.parameters]

    def _address(self, load: Load, launch: Launch) -> tuple[int, int]:
        source, offset = load.source, constant_part(load.offset) * load.dtype.itemsize
        if isinstance(source, Weights):
            return _ABSOLUTE, launch.weights[source].address + offset
        if not isinstance(source, Value):
            return _ABSOLUTE, offset
        if source in self._moving:
            return self._moving[source], offset
        return _ABSOLUTE, self._memory.addresses[source] + offset

    def _chosen_call(self) -> Callable[[], int]:
        threads, where, tasks = self._threads, self._where, self._tasks
        if threads > 1 and self._cycles @ (tasks * (tasks >= self._worth_sharing)) > _CYCLES_WORTH_WAKING:
            return lambda: team(threads).run(*where)
        return partial(run_program(), *where, None)

    def run(self) -> Launch | None:
        """The launch at which it stopped, if one failed."""
        cells, memory = self._cell_view, self._memory
        for value, cell in self._moving.items():
            cells[cell] = memory.data[value].ctypes.data
        if (binding := memory.binding) is not self._binding:
            self._cells[self._table :] = binding.table
            self._tasks[self._varying_rows] = binding.table[self._task_slots]
            self._binding, self._call = binding, self._chosen_call()
        if left := self._call():
            cells[FAILED] = 0
            return self._launches[-left]
        return None
