"""Folders of inputs: one that is a sample, with a file for each input, or one that holds samples.

No data in them is passed over without a word.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from aidge_onnx.core.graph import Graph
from aidge_onnx.core.types import OptionalType
from aidge_onnx.errors import InputError, first_few
from aidge_onnx.inputs.files import SUFFIXES, Sample, read_file, read_one_input
from aidge_onnx.inputs.fitting import Note
from aidge_onnx.inputs.pictures import is_picture

_NUMBERED, _EXPECTED = re.compile(r"input_(\d+)\.pb"), re.compile(r"output_\d+\.pb")
_NAMED = 5


def find_samples(folder: Path, graph: Graph, note: Note) -> list[Path]:
    """The files and folders that hold one sample each: `folder` itself, or what lies in it."""
    if _is_sample(folder, graph):
        return [folder]
    entries = listing(folder)
    # A folder with only some of the inputs counts, so that it is refused for the others.
    found = [e for e in entries if _is_data(e) or is_test_data(e) or (e.is_dir() and _input_files(e, graph))]
    found = list(filter(is_test_data, found)) or found or list(filter(is_picture, entries))
    if not found:
        raise InputError(
            f"The folder {str(folder)!r} has no samples: no {', '.join(SUFFIXES)} file or test-data folder, "
            "and no picture."
        )
    _note_others(folder, set(found), graph, note, "as no sample")
    return found


def note_unread(folder: Path, graph: Graph, note: Note) -> None:
    """Tell of the data that `read_folder` passes over."""
    _note_others(folder, _input_files(folder, graph), graph, note, "as no input's data")


def read_folder(folder: Path, graph: Graph) -> Sample:
    sample: Sample = {}
    origins: dict[str | int, str] = {}
    for file in _input_files(folder, graph):
        for key, data in _contents(file, graph):
            if key in sample:
                raise InputError(
                    f"The input {key!r} is given twice in {str(folder)!r}: by {origins[key]!r} and by {file.name!r}. "
                    "Remove one of them."
                )
            sample[key], origins[key] = data, file.name
    return sample


def listing(folder: Path) -> list[Path]:
    """What is not hidden, with numbers in their natural order."""
    try:
        return sorted((entry for entry in folder.iterdir() if not entry.name.startswith(".")), key=_naturally)
    except OSError as error:
        raise InputError(f"Cannot read the folder {str(folder)!r}: {error.strerror}.") from error


def is_test_data(path: Path) -> bool:
    return path.name.startswith("test_data_set_") and path.is_dir()


def _contents(file: Path, graph: Graph) -> Iterator[tuple[str | int, Any]]:
    required, inputs = graph.required_inputs, {value.name: value for value in graph.inputs}
    if numbered := _NUMBERED.fullmatch(file.name):
        value = required[position] if (position := int(numbered[1])) < len(required) else None
        ((name, data),) = read_file(file, value).items()
        yield name or (value.name if value else position), data
    elif file.stem in (content := read_file(file, inputs[file.stem])):
        yield from ((name, data) for name, data in content.items() if name in inputs and name is not None)
    else:
        yield file.stem, content[None] if None in content else read_one_input(file, inputs[file.stem])


def _input_files(folder: Path, graph: Graph) -> list[Path]:
    names = {value.name for value in graph.inputs}
    return [
        file for file in listing(folder) if _is_data(file) and (file.stem in names or _NUMBERED.fullmatch(file.name))
    ]


def _is_sample(folder: Path, graph: Graph) -> bool:
    entries, files = listing(folder), _input_files(folder, graph)
    if is_test_data(folder) or any(_NUMBERED.fullmatch(file.name) for file in files):
        return True
    named = {file.stem for file in files}
    needed = {value.name for value in graph.required_inputs if not isinstance(value.type, OptionalType)}
    # Among samples for a model with one input, one may happen to bear its name.
    return bool(named) and needed <= named and (len(named) > 1 or sum(map(_is_data, entries)) == 1)


def _is_data(path: Path) -> bool:
    """A broken link counts, so that reading it says what is wrong."""
    return path.suffix.lower() in SUFFIXES and (path.is_file() or not path.exists())


def _note_others(folder: Path, used: Collection[Path], graph: Graph, note: Note, reason: str) -> None:
    names = {value.name for value in graph.inputs}
    others = [
        repr(entry.name)
        for entry in listing(folder)
        if entry not in used
        and (_is_data(entry) or entry.is_dir() or entry.stem in names)
        and not _EXPECTED.fullmatch(entry.name)
    ]
    if others:
        note(f"Left out of {str(folder)!r}, {reason}: {first_few(others, _NAMED)}.")


def _naturally(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]
