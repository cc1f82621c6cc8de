"""All the policy about programs: which sizes they leave open, which are kept, and which keep their arenas."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, count

from aidge_onnx.backends.binding import Binding
from aidge_onnx.backends.lowering import Options
from aidge_onnx.compile.outline import Outline
from aidge_onnx.compile.program import Program, compile, takes_symbols
from aidge_onnx.compile.specialise import Known, Results
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Type, type_of
from aidge_onnx.errors import AidgeError
from aidge_onnx.runtime.changes import Changes
from aidge_onnx.runtime.executable import Executable
from aidge_onnx.runtime.signature import State
from aidge_onnx.runtime.store import Entry
from aidge_onnx.system.locks import new_lock

CACHED_PROGRAMS = 64
"""For each position in the graph at which a program starts; fewer for a large graph."""
_CACHED_NODES = 40_000
_PROGRAMS_WITH_ARENAS = 3
_OLDER_ARENA_BYTES = 16 << 20


class ProgramCache:
    """A call gets the oldest program that fits, so that newer ones never change the rounding of its results."""

    def __init__(self, outline: Outline, options: Options, load: Callable[[Program], Executable]) -> None:
        self._outline, self._options, self._load = outline, options, load
        self._from_weights: dict[Node, Results] = {}
        self._programs: dict[tuple[int, bool], list[Executable]] = {}
        self._changes: defaultdict[int, Changes] = defaultdict(Changes)
        self._clock, self._lock = count(1), new_lock()
        self.latest: tuple[Executable, Binding] | None = None
        """The first program of the last call."""

    def get(
        self, start: int, state: State, *, generates_code: bool = True, in_steps: bool = False
    ) -> tuple[Executable, Binding]:
        """The program that starts at this node, for the shapes in `state`, and what its sizes are there.

        For a call `in_steps`, one that was restored gives way to the program that it was made of.
        """
        key = start, generates_code
        if (found := self._find(key, state)) is None or (in_steps and found[0].program.is_restored):
            with self._lock:
                # A new list, so that a call in another thread never sees one half changed.
                found, programs = self._find(key, state), list(self._programs.get(key, ()))
                if found is None:
                    found = self._ready(self._make(start, state, generates_code, in_steps), state)
                    programs.append(found[0])
                elif in_steps and (restored := found[0]).program.is_restored:
                    found = self._ready(self._compile(_types(state), self._options, Known()), state)
                    programs[programs.index(restored)] = found[0]
                self._programs[key] = self._trimmed(programs)
        found[0].last_use = next(self._clock)
        if key == (0, True):
            self.latest = found
        return found

    def _ready(self, program: Program, state: State) -> tuple[Executable, Binding]:
        executable = self._load(program)
        executable.last_use, binding = next(self._clock), executable.signature.bind(state)
        assert binding
        return executable, binding

    def _find(self, key: tuple[int, bool], state: State) -> tuple[Executable, Binding] | None:
        programs = self._programs.get(key, [])
        for executable in programs:
            if binding := executable.signature.bind(state):
                if len(programs) > _PROGRAMS_WITH_ARENAS and not executable.arena_bytes:
                    _release_older(programs)
                return executable, binding
        return None

    def _make(self, start: int, state: State, generates_code: bool, in_steps: bool) -> Program:
        options, types = replace(self._options, generates_code=generates_code), _types(state)
        known = Known(start, {value: state.data[value] for value in state.fixed & types.keys()})
        if takes_symbols(self._outline, options) and (opened := self._changes[start].opened(types, known)) is not known:
            with suppress(AidgeError):  # with plain sizes, it is told as on a first call
                return self._compile(types, options, opened)
        entry = None if start or in_steps or self._programs else Entry.of(self._outline, types, options)
        if entry and (restored := entry.load()):
            return restored
        program = self._compile(types, options, known)
        if entry:
            entry.save(program)
        return program

    def _compile(self, types: Mapping[Value, Type | None], options: Options, known: Known) -> Program:
        program = compile(self._outline, types, options, replace(known, from_weights=self._from_weights))
        self._from_weights |= program.stretch.from_weights
        return program

    def _trimmed(self, programs: list[Executable]) -> list[Executable]:
        if len(programs) > min(CACHED_PROGRAMS, max(8, _CACHED_NODES // (len(self._outline.nodes) or 1))):
            programs.remove(min(programs, key=lambda executable: executable.last_use))
        _release_older(programs)
        return programs


def _types(state: State) -> dict[Value, Type | None]:
    return {value: type_of(data) for value, data in state.data.items()}


def _release_older(programs: list[Executable]) -> None:
    """Those that were not used lately give back their arenas if these are large."""
    older = sorted(programs, key=lambda executable: -executable.last_use)[_PROGRAMS_WITH_ARENAS:]
    for old, held in zip(older, list(accumulate(old.arena_bytes for old in older)), strict=True):
        if held > _OLDER_ARENA_BYTES:
            old.release()
