"""Writing files so that a failure leaves what was there."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from aidge_onnx.core.errors import InputError
from aidge_onnx.core.scratch import scratch_folder


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file, other than a model, that takes the place of `path` once it is complete."""
    if Path(path).suffix.lower() == ".onnx":
        raise InputError(f"Cannot write {os.fspath(path)!r}: what would go there is no model. Give another name.")
    with staging(path) as staged, staged.open("wb") as file:
        yield file


@contextmanager
def staging(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path of the same name in a private folder.

    If the block ends well, the files in that folder take their places beside `path`: all of them, or none. Old files
    are replaced, not overwritten, so that whatever has them mapped keeps its data.
    """
    path = Path(path)
    try:
        _check_replaceable(path)
        with scratch_folder(path.parent) as private:
            new = private / "new"
            new.mkdir()
            yield new / path.name
            _publish(new / path.name, path, private / "old")
    except OSError as error:
        raise InputError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from error


def _check_replaceable(path: Path) -> None:
    if path.exists() and not path.is_file():
        what = "a folder" if path.is_dir() else "not a plain file"
        raise InputError(f"Cannot write {str(path)!r}: it is {what}. Give the name of a file.")


def _publish(staged: Path, path: Path, old: Path) -> None:
    if not staged.exists():
        return
    companions = [file for file in staged.parent.iterdir() if file != staged]
    for file in (*companions, staged):
        _check_replaceable(target := path.with_name(file.name))
        if target.exists():
            shutil.copymode(target, file)
    old.mkdir()
    try:
        for file in companions:
            if os.path.lexists(target := path.with_name(file.name)):
                target.replace(old / file.name)
            file.replace(target)
        staged.replace(path)
    finally:
        for file in companions if staged.exists() else ():  # it failed, so put back what was there
            if os.path.lexists(old / file.name):
                (old / file.name).replace(path.with_name(file.name))
            elif not file.exists():
                path.with_name(file.name).unlink()
