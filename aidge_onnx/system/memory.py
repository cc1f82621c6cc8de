"""Aligned memory, and memory that is mapped from a file."""

import ctypes
import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 64
"""A cache line, and the widest vector."""


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    raw = np.empty(size + ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT :][:size]


def release_pages(array: NDArray[Any]) -> None:
    """Stop holding a mapped array's file in memory. What is read again comes back from the file."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") and memoryview(owner).readonly:
        owner.madvise(mmap.MADV_DONTNEED)


def release_code(library: str) -> None:
    """The same for the instructions of the shared library whose file name starts so. Only Linux says where they lie."""
    with suppress(OSError, AttributeError):
        for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
            if line.rpartition("/")[2].startswith(library) and line.split()[1] == "r-xp":
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
