"""Steps of generated code. Consecutive ones run in a single native call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import ClassVar, Self

import numpy as np

from aidge_onnx.backends.cpu.loops.emit import arguments, kernel_text
from aidge_onnx.backends.cpu.loops.expressions import Load
from aidge_onnx.backends.cpu.loops.tasks import TiledNest
from aidge_onnx.backends.cpu.loops.weights import Resident, Weights
from aidge_onnx.backends.cpu.native.jit import Library, assembly, library
from aidge_onnx.backends.cpu.native.runner import FAILED
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.backends.cpu.native.team import run_program, team
from aidge_onnx.backends.steps import Abandoned, Memory, Step
from aidge_onnx.core.node import Value

_CYCLES_WORTH_SHARING = 12_000
_CYCLES_WORTH_WAKING = 150_000
_ABSOLUTE = FAILED + 1
"""The cell that stays 0, for addresses that never change."""


@dataclass(eq=False)
class Launch:
    """One call of a kernel: a nest, or a recurrence of several."""

    tiled_nests: Sequence[TiledNest]
    target: Target
    turns: int | None = None
    detour: tuple[Launch, ...] = ()
    """What runs if this one fails, in place of all that have this detour. It is compiled only then."""

    @cached_property
    def arguments(self) -> list[Load]:
        return list(arguments(self.tiled_nests).values())

    @property
    def tasks(self) -> int:
        return self.tiled_nests[0].tasks if self.turns is None else 1

    @property
    def shared_cycles(self) -> float:
        """The work that is worth sharing among threads."""
        cycles = self.tiled_nests[0].cycles
        return cycles if self.tasks > 1 and cycles > _CYCLES_WORTH_SHARING else 0

    def text(self) -> str:
        return kernel_text(self.tiled_nests, self.turns, self.target)

    @cached_property
    def library(self) -> Library:
        return library(self.text(), self.target)

    @cached_property
    def weights(self) -> dict[Weights, Resident]:
        return {load.source: load.source.resident() for load in self.arguments if isinstance(load.source, Weights)}


@dataclass(eq=False, kw_only=True)
class NativeStep(Step):
    native: ClassVar[bool] = True
    launches: Sequence[Launch]
    threads: int

    def listing(self) -> str:
        return "\n".join(assembly(launch.text(), launch.target) for launch in self.launches)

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


class _LaunchTable:
    def __init__(self, launches: Sequence[Launch], memory: Memory, threads: int) -> None:
        self._launches, self._data = launches, memory.data
        self._moving: dict[Value, int] = {}
        """The cells of the tensors that lie elsewhere on each call."""
        self._arguments = [
            np.array([self._argument(x, launch, memory) for x in launch.arguments], np.int64) for launch in launches
        ]
        pairs = zip(launches, self._arguments, strict=True)
        rows = [(x.library.address, args.ctypes.data, x.tasks, bool(x.shared_cycles)) for x, args in pairs]
        self._rows, cells = np.array(rows, np.int64), np.zeros(_ABSOLUTE + 1 + len(self._moving), np.int64)
        self._cells, where = cells.data, (self._rows.ctypes.data, len(rows), cells.ctypes.data)
        if threads > 1 and sum(launch.shared_cycles for launch in launches) > _CYCLES_WORTH_WAKING:
            self._call: Callable[[], int] = lambda: team(threads).run(*where)
        else:
            self._call = partial(run_program(), *where, None)

    def _argument(self, load: Load, launch: Launch, memory: Memory) -> tuple[int, int]:
        offset = load.offset * load.dtype.itemsize
        if isinstance(load.source, Weights):
            return _ABSOLUTE, launch.weights[load.source].address + offset
        if load.source in memory.resident:
            return _ABSOLUTE, memory.data[load.source].ctypes.data + offset
        return self._moving.setdefault(load.source, _ABSOLUTE + 1 + len(self._moving)), offset

    def run(self) -> Launch | None:
        """The launch at which it stopped, if one failed."""
        for value, cell in self._moving.items():
            self._cells[cell] = self._data[value].ctypes.data
        if left := self._call():
            self._cells[FAILED] = 0
            return self._launches[-left]
        return None
