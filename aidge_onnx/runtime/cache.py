"""All the policy about programs: which are kept, which keep their arenas, and when generating code pays."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate

from aidge_onnx.backends.lowering import Options
from aidge_onnx.compile.outline import Outline
from aidge_onnx.compile.program import Program, compile
from aidge_onnx.compile.specialise import Known, Results
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import type_of
from aidge_onnx.runtime.executable import Executable, State
from aidge_onnx.system.locks import new_lock

CACHED_PROGRAMS = 64
"""For each position in the graph at which a program starts; fewer for a large graph."""
_CACHED_NODES = 40_000
_PROGRAMS_WITH_ARENAS = 3
_OLDER_ARENA_BYTES = 16 << 20
_RETURNS_BEFORE_GENERATING = 3
_SHAPES_BEFORE_DOUBT = 2


@dataclass
class _Entry:
    executable: Executable
    provisional: bool
    """It has no generated code, since shapes keep changing. It gets some if these shapes recur."""
    returns: int = 0
    """How often its shapes came back after others."""


class ProgramCache:
    def __init__(self, outline: Outline, options: Options, load: Callable[[Program], Executable]) -> None:
        self._outline, self._options, self._load = outline, options, load
        self._from_weights: dict[Node, Results] = {}
        self._entries: defaultdict[tuple[int, bool], list[_Entry]] = defaultdict(list)
        self._lock = new_lock()

    def get(self, start: int, state: State, *, generates_code: bool = True) -> Executable:
        """The program that starts at this node, for the shapes in `state`."""
        key = start, generates_code
        entries = self._entries[key]
        if entries and not (entry := entries[0]).provisional and entry.executable.fits(state):
            return entry.executable
        with self._lock:
            entries = self._entries[key]
            old = next((entry for entry in entries if entry.executable.fits(state)), None)
            recurs = old is not None and (old is entries[0] or old.returns >= _RETURNS_BEFORE_GENERATING)
            if old is None or (old.provisional and recurs):
                pays = recurs or len(entries) < _SHAPES_BEFORE_DOUBT or os.getenv("AIDGE_ONNX_COMPILE") == "always"
                program = self._compile(start, state, generates_code and pays)
                postponed = generates_code and not pays
                provisional = postponed and any(map(self._options.is_claimed, program.stretch.graph.nodes))
                entry = _Entry(self._load(program), provisional)
            else:
                entry = old
                entry.returns += 1
            # A new list, so that a call in another thread never sees one half changed.
            self._entries[key] = self._trimmed([entry, *(other for other in entries if other is not old)])
        return entry.executable

    def latest(self) -> Executable | None:
        """The first program of the last call, unless a better one may replace it."""
        entries = self._entries[0, True]
        return entries[0].executable if entries and not entries[0].provisional else None

    def _compile(self, start: int, state: State, generates_code: bool) -> Program:
        types = {value: type_of(data) for value, data in state.data.items()}
        known = Known(start, {value: state.data[value] for value in state.fixed & types.keys()}, self._from_weights)
        program = compile(self._outline, types, replace(self._options, generates_code=generates_code), known)
        self._from_weights |= program.stretch.from_weights
        return program

    def _trimmed(self, entries: list[_Entry]) -> list[_Entry]:
        """The latest ones. The older ones among them give back their arenas if those are large."""
        entries = entries[: min(CACHED_PROGRAMS, max(8, _CACHED_NODES // (len(self._outline.nodes) or 1)))]
        older = [entry.executable for entry in entries[_PROGRAMS_WITH_ARENAS:]]
        for old, held in zip(older, accumulate(old.program.allocation.peak_bytes for old in older), strict=True):
            if held > _OLDER_ARENA_BYTES:
                old.release()
        return entries
