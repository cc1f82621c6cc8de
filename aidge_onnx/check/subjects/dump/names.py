"""The names under which people save a model's tensors."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from aidge_onnx.check.subjects.codes import SUFFIX
from aidge_onnx.core.graph import Graph

_LONGEST = 120
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    lambda name: name,
    lambda name: re.sub(r"[/:\\]", "_", name),
    lambda name: re.sub(r"\W", "_", name),
    lambda name: re.sub(r"[\W_]+", "_", name).strip("_"),
    lambda name: re.sub(r"[/:\\]", "", name),
)
"""From the strictest to the loosest."""


def tensor_names(graph: Graph) -> list[str]:
    """What a dump may hold, in the order of execution."""
    results = (value for node in graph.nodes for value in node.results)
    return [value.name for value in (*graph.required_inputs, *results)]


def file_names(graph: Graph) -> dict[str, str]:
    """For each tensor. The running number keeps names apart that are the same once they are harmless."""
    names = tensor_names(graph)
    width = len(str(len(names)))
    safe = (re.sub(r"[^A-Za-z0-9_-]", "_", name)[-_LONGEST:] for name in names)
    return {name: f"{number:0{width}}_{stem}" for number, (name, stem) in enumerate(zip(names, safe, strict=True))}


class Names:
    def __init__(self, graph: Graph) -> None:
        self.tensors = tensor_names(graph)
        results = [
            (node.name, i, value.name) for node in graph.nodes if node.name for i, value in enumerate(node.results)
        ]
        aliases = {
            "": [(name, name) for name in self.tensors] + [(stem, name) for name, stem in file_names(graph).items()],
            "without their ':0'": [(name.removesuffix(":0"), name) for name in self.tensors],
            "as their nodes": [(alias, name) for node, i, name in results for alias in (node, f"{node}:{i}")],
            f"without their {SUFFIX!r}": [(name.removesuffix(SUFFIX), name) for name in self.tensors],
        }
        self._tables = [(how, spell, _table(spell, pairs)) for spell in _SPELLINGS for how, pairs in aliases.items()]
        self._positions: dict[str, str] = {}
        for role, values in ("input", graph.required_inputs), ("output", graph.outputs):
            self._positions |= {f"{role}{gap}{i}": value.name for i, value in enumerate(values) for gap in ("", "_")}
            self._positions |= {role: values[0].name} if len(values) == 1 else {}

    def find(self, key: str, *, numbered: bool = False) -> tuple[list[str], str]:
        """The tensors that the key may stand for, and in what way they would then be named."""
        key = re.sub(r"^\d+[-_. ]+", "", key) if numbered else key
        for stem in dict.fromkeys([key, re.sub(r"[:_]0$", "", key)]):
            for how, spell, table in self._tables:
                if found := table.get(spell(stem)):
                    respelled = how == "" and spell is not _SPELLINGS[0]
                    ways = {how: bool(how), "with other separators": respelled, "with a ':0'": stem != key}
                    ways["behind a running number"] = numbered
                    return list(found), " and ".join(way for way, applies in ways.items() if applies)
        if self._positions.get(key) in self.tensors:
            return [self._positions[key]], "by their position among the inputs or outputs"
        return [], ""


def _table(spell: Callable[[str], str], pairs: Iterable[tuple[str, str]]) -> dict[str, dict[str, None]]:
    table: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for alias, name in pairs:
        if spelled := spell(alias):
            table[spelled][name] = None
    return table
