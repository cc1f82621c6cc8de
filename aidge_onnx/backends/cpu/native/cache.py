"""Object code on disk: private to the user, bounded, and safe to delete or damage at any time."""

import hashlib
import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 256 << 20
_BLOCK_BYTES = 4096
_BYTES_BETWEEN_TRIMS = 4 << 20
_bytes_until_trim = 0


def folder() -> Path | None:
    """None if caching is off, or if others could put code there."""
    try:
        path = _location()
        if path is None:
            return None
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):
        return None
    is_private = sys.platform == "win32" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
    return path if is_private else None


def _location() -> Path | None:
    if (chosen := os.environ.get("AIDGE_ONNX_CACHE")) is not None:
        return Path(chosen) / "kernels" if chosen else None
    home = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(home) / "aidge-onnx" / "kernels"


def read(key: str) -> bytes | None:
    with suppress(OSError):
        if path := folder():
            content = (path / key).read_bytes()
            if content[:32] == _seal(key, content[32:]):
                with suppress(OSError):
                    (path / key).touch()
                return content[32:]
    return None


def write(key: str, code: bytes) -> None:
    global _bytes_until_trim
    if (path := folder()) is None:
        return
    partial = path / f"{key}.{secrets.token_hex(4)}"
    with suppress(OSError):
        try:
            partial.touch(mode=0o600)
            partial.write_bytes(_seal(key, code) + code)
            partial.replace(path / key)
        finally:
            partial.unlink(missing_ok=True)
        _bytes_until_trim -= max(len(code), _BLOCK_BYTES)
        if _bytes_until_trim < 0:
            _bytes_until_trim = _BYTES_BETWEEN_TRIMS
            trim(path, MOST_BYTES)


def trim(path: Path, most: int) -> None:
    """Keep the most recently used files that fit."""
    files = sorted(((file.stat(), file) for file in path.iterdir()), key=lambda entry: -entry[0].st_mtime)
    for status, file in files:
        most -= max(status.st_size, _BLOCK_BYTES)
        if most < 0:
            file.unlink(missing_ok=True)


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
