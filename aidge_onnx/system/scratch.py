"""Temporary folders that go even when the process has to end from another thread."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from aidge_onnx.system.locks import new_lock

_PREFIX, _SUFFIX = ".aidge-onnx-", ".partial"
_FOLDERS: set[Path] = set()

WITNESSES: list[Callable[[Path], object]] = []
"""Are told of each folder before it is made, so that another process can remove it if this one is killed."""
UNDISTURBED = new_lock()
"""Is held for the few steps that `remove_scratch_folders`, and the exit after it, must not come between."""


@contextmanager
def scratch_folder(within: Path | None = None) -> Iterator[Path]:
    """A private folder; by default among the system's temporary files."""
    folder = Path(within or tempfile.gettempdir(), f"{_PREFIX}{os.urandom(8).hex()}{_SUFFIX}").absolute()
    for witness in (_FOLDERS.add, *WITNESSES):
        witness(folder)
    try:
        folder.mkdir(0o700)
        yield folder
    finally:
        try:
            shutil.rmtree(folder, ignore_errors=True)
        except KeyboardInterrupt:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        _FOLDERS.discard(folder)


def is_scratch(path: Path) -> bool:
    """It lies in such a folder, as a killed process leaves them."""
    return any(part.startswith(_PREFIX) and part.endswith(_SUFFIX) for part in path.parts)


def remove_scratch_folders() -> None:
    """Call before `os._exit`, which is the only way out while the main thread is in native code."""
    UNDISTURBED.acquire()  # for good
    for folder in list(_FOLDERS):
        shutil.rmtree(folder, ignore_errors=True)
