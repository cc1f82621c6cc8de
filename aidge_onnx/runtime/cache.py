"""All the policy about programs: which sizes they leave open, which are kept, and which keep their arenas."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, count

from aidge_onnx.backends.binding import Binding
from aidge_onnx.backends.lowering import Options
from aidge_onnx.compile.outline import Outline
from aidge_onnx.compile.program import Program, compile, takes_symbols
from aidge_onnx.compile.specialise import Known, Results
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import type_of
from aidge_onnx.errors import AidgeError
from aidge_onnx.runtime.changes import Changes
from aidge_onnx.runtime.executable import Executable
from aidge_onnx.runtime.signature import State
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

    def get(self, start: int, state: State, *, generates_code: bool = True) -> tuple[Executable, Binding]:
        """The program that starts at this node, for the shapes in `state`, and what its sizes are there."""
        key = start, generates_code
        if (found := self._find(key, state)) is None:
            with self._lock:
                if (found := self._find(key, state)) is None:
                    executable = self._load(self._compile(start, state, generates_code))
                    binding = executable.signature.bind(state)
                    assert binding
                    found, executable.last_use = (executable, binding), next(self._clock)
                    # A new list, so that a call in another thread never sees one half changed.
                    self._programs[key] = self._trimmed([*self._programs.get(key, ()), executable])
        found[0].last_use = next(self._clock)
        if key == (0, True):
            self.latest = found
        return found

    def _find(self, key: tuple[int, bool], state: State) -> tuple[Executable, Binding] | None:
        programs = self._programs.get(key, [])
        for executable in programs:
            if binding := executable.signature.bind(state):
                if len(programs) > _PROGRAMS_WITH_ARENAS and not executable.arena_bytes:
                    _release_older(programs)
                return executable, binding
        return None

    def _compile(self, start: int, state: State, generates_code: bool) -> Program:
        options = replace(self._options, generates_code=generates_code)
        types = {value: type_of(data) for value, data in state.data.items()}
        known = Known(start, {value: state.data[value] for value in state.fixed & types.keys()}, self._from_weights)
        opened = self._changes[start].opened(types, known) if takes_symbols(self._outline, options) else known
        try:
            program = compile(self._outline, types, options, opened)
        except AidgeError:
            if not opened.open:
                raise
            program = None
        # With plain sizes, an error is the model's own, and is told as on a first call.
        program = program or compile(self._outline, types, options, known)
        self._from_weights |= program.stretch.from_weights
        return program

    def _trimmed(self, programs: list[Executable]) -> list[Executable]:
        if len(programs) > min(CACHED_PROGRAMS, max(8, _CACHED_NODES // (len(self._outline.nodes) or 1))):
            programs.remove(min(programs, key=lambda executable: executable.last_use))
        _release_older(programs)
        return programs


def _release_older(programs: list[Executable]) -> None:
    """Those that were not used lately give back their arenas if these are large."""
    older = sorted(programs, key=lambda executable: -executable.last_use)[_PROGRAMS_WITH_ARENAS:]
    for old, held in zip(older, list(accumulate(old.arena_bytes for old in older)), strict=True):
        if held > _OLDER_ARENA_BYTES:
            old.release()
