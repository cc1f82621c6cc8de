"""Temporary folders that go even when the process has to end from another thread."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_FOLDERS: set[Path] = set()


@contextmanager
def scratch_folder(within: Path | None = None) -> Iterator[Path]:
    """A private folder; by default among the system's temporary files."""
    _FOLDERS.add(folder := Path(tempfile.mkdtemp(".partial", ".aidge-onnx-", within)))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _FOLDERS.discard(folder)


def remove_scratch_folders() -> None:
    """Call before `os._exit`, which is the only way out while the main thread is in native code."""
    for folder in list(_FOLDERS):
        shutil.rmtree(folder, ignore_errors=True)
