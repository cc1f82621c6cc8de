"""Writing files so that a failure leaves what was there, and a kill leaves the old or the new."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from aidge_onnx.errors import InputError
from aidge_onnx.system.scratch import UNDISTURBED, scratch_folder


class _Move(NamedTuple):
    source: Path
    target: Path
    backup: Path | None = None
    """A copy of what it replaces."""

    def undo(self) -> None:
        if os.path.lexists(self.source):  # it was not made
            return
        if self.backup:
            self.backup.replace(self.target)
        else:
            self.target.replace(self.source)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file, other than a model, that takes the place of `path` once it is complete."""
    _check_is_no_model(Path(path))
    with publishing(path) as pending, pending.open("wb") as file:
        yield file


def write_bytes(path: str | os.PathLike[str], content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def discard(path: str | os.PathLike[str]) -> None:
    """Remove now what `replacing` would replace later."""
    _check_is_no_model(path := Path(path))
    with _explaining(path):
        _check_replaceable(path)
        path.parent.stat()
        path.unlink(missing_ok=True)


@contextmanager
def publishing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path of the same name in a private folder. A model there may have its external data beside it.

    If the block ends well, the files in that folder take their places beside `path`: all of them, or none. Old files
    are replaced, not overwritten, so that whatever has them mapped keeps its data.
    """
    with _explaining(path := Path(path)):
        _check_replaceable(path)
        with scratch_folder(path.parent) as private:
            (private / "new").mkdir()
            yield (pending := private / "new" / path.name)
            if pending.exists():
                _publish(pending, path, private)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from error


def _check_is_no_model(path: Path) -> None:
    if path.suffix.lower() == ".onnx":
        raise InputError(f"Cannot write {str(path)!r}: what would go there is no model. Give another name.")


def _check_replaceable(path: Path) -> None:
    # /dev/stdout may lead to a plain file, but it is the link that would be replaced.
    if (path.exists() and not path.is_file()) or path.parent.resolve() == Path("/dev"):
        what = "a folder" if path.is_dir() else "not a plain file"
        raise InputError(f"Cannot write {str(path)!r}: it is {what}. Give the name of a file.")


def _publish(pending: Path, path: Path, private: Path) -> None:
    data = [file for file in pending.parent.iterdir() if file != pending]
    for file in (*data, pending):
        _check_replaceable(target := path.with_name(file.name))
        if target.exists():
            shutil.copymode(target, file)
    (old := private / "old").mkdir()
    moves = _bridge(pending, data, path, private) if data and path.exists() else []
    spares = [move.target for move in moves[:-1]]
    for file in data:
        if os.path.lexists(target := path.with_name(file.name)):
            moves.append(_Move(target, old / file.name))
        moves.append(_Move(file, target))
    with UNDISTURBED:
        try:
            for move in moves:
                move.source.replace(move.target)
            pending.replace(path)
        finally:
            if pending.exists():  # it failed, so go back the way that it came
                for move in reversed(moves):
                    move.undo()
            for spare in spares:
                spare.unlink(missing_ok=True)


def _bridge(pending: Path, data: Sequence[Path], path: Path, private: Path) -> list[_Move]:
    """The moves after which `path` is the new model, but reads spare copies of its data.

    Two files cannot be replaced at once, and the old model must never meet the new data. Hard links would save the
    copying, but onnx refuses data that has two names.
    """
    # Imported here, since a command discards its old reports before it loads NumPy and ONNX.
    from aidge_onnx.onnx_io.external import locations
    from aidge_onnx.onnx_io.formats import read_file, serialize

    names = {file.name: f"{path.name:.40}.{os.urandom(4).hex()}.data" for file in data}
    for file in data:
        shutil.copy(file, private / names[file.name])
    for entry in locations(model := read_file(pending)):
        entry.value = names.get(entry.value, entry.value)
    (bridge := private / "bridge").write_bytes(serialize(model, pending))
    shutil.copymode(pending, bridge)
    shutil.copy2(path, backup := private / "backup", follow_symlinks=False)
    return [*(_Move(private / name, path.with_name(name)) for name in names.values()), _Move(bridge, path, backup)]
