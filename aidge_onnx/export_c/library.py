"""The kernels in kernels/*.c, cut into pieces so that a network gets only those that it uses.

A piece is what stands between blank lines outside braces and `#if`. It needs the pieces whose names it mentions.
A single capital in its name makes it a template. `copy_X` serves for `copy_s8`: within it, `_X` in names then becomes
`_s8`, and `X_t`, `X_MIN` and `X_MAX` become that type and its limits. A piece with the exact name outranks a template.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from aidge_onnx.export_c.syntax import C_TYPES

FOLDER = Path(__file__).with_name("kernels")
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_NAME = re.compile(r"(?<![.\w])(?<!->)[A-Za-z_]\w*")
_DEFINED = re.compile(
    r"^(?:static|[A-Z_]+ )[^=;{]*?(\w+)(?:\((?!\()|\[| =)|^(?:typedef .*|}) (\w+);|^# *define (\w+)", re.MULTILINE
)
_TYPES = {each.word: each for each in C_TYPES.values()}


class Library:
    def __init__(self, sources: Iterable[str]) -> None:
        self._pieces: dict[str, list[str]] = {}
        for piece in (piece for source in sources for piece in _pieces(source)):
            for name in dict.fromkeys(map("".join, _DEFINED.findall(_COMMENT.sub("", piece)))):
                self._pieces.setdefault(name, []).append(piece)
        self._templates = [
            name for name in self._pieces if any(map(_is_letter, name.split("_"))) and not name.isupper()
        ]
        self._has: dict[str, bool] = {}
        self._parameters: dict[str, list[str]] = {}

    def has(self, name: str) -> bool:
        """Whether it is there, with all that it is made from if it is a template."""
        if name not in self._has:
            self._has[name] = name in self._pieces
            if match := self._template(name):
                template, words = match
                needs = {each for piece in self._pieces[template] for each in _mentioned(piece)} - {template}
                made = {_instance(each, words) for each in needs if not re.fullmatch("[A-Z]_(t|MIN|MAX)", each)} - needs
                self._has[name] = all(map(self.has, made))
        return self._has[name]

    def parameters(self, name: str) -> list[str]:
        """The type of each parameter of a function, without `const` and the star."""
        if name not in self._parameters:
            (listed,) = re.findall(rf" {name}\(([^)]*)\) {{", self._defining(name)[0])
            self._parameters[name] = [each.split()[-2] for each in listed.split(",")]
        return self._parameters[name]

    def source(self, names: Iterable[str]) -> str:
        """The pieces that define these names, each after those that it needs."""
        seen: set[str] = set()
        ordered: list[str] = []

        def add(name: str) -> None:
            for piece in self._defining(name):
                if piece not in seen:
                    seen.add(piece)
                    for other in _mentioned(piece):
                        add(other)
                    ordered.append(piece)

        for name in names:
            add(name)
        return "\n\n".join(ordered)

    def _defining(self, name: str) -> list[str]:
        if match := self._template(name):
            return [_instance(piece, match[1]) for piece in self._pieces[match[0]]]
        return self._pieces.get(name, [])

    def _template(self, name: str) -> tuple[str, dict[str, str]] | None:
        """The template with the fewest letters that gives this name, and the word for each letter."""
        parts, found = name.split("_"), []
        for template in self._templates if name not in self._pieces else ():
            if len(pattern := template.split("_")) == len(parts):
                words = {letter: word for letter, word in zip(pattern, parts, strict=True) if _is_letter(letter)}
                are_types = all(word in _TYPES for letter, word in words.items() if letter not in "FG")
                if are_types and [words.get(part, part) for part in pattern] == parts:
                    found.append((template, words))
        return min(found, key=lambda match: len(match[1]), default=None)


@cache
def library() -> Library:
    return Library(path.read_text(encoding="ascii") for path in sorted(FOLDER.rglob("*.c")))


def _pieces(source: str) -> Iterator[str]:
    piece = ""
    for paragraph in source.strip().split("\n\n"):
        piece = f"{piece}\n\n{paragraph}".strip("\n")
        code = _COMMENT.sub("", piece)
        if code.count("{") == code.count("}") and code.count("#if") == code.count("#endif"):
            yield piece
            piece = ""


def _mentioned(piece: str) -> list[str]:
    return list(dict.fromkeys(_NAME.findall(_COMMENT.sub("", piece))))


def _is_letter(part: str) -> bool:
    return len(part) == 1 and part.isupper()


def _instance(text: str, words: Mapping[str, str]) -> str:
    def spelled(match: re.Match[str]) -> str:
        first, *others = parts = match[0].split("_")
        if first in words and others in (["t"], ["MIN"], ["MAX"]):
            type = _TYPES[words[first]]
            return {"t": type.name, "MIN": type.lowest, "MAX": type.highest}[others[0]]
        return "_".join(words.get(part, part) for part in parts)

    return re.sub(r"\w+_\w+", spelled, text)
