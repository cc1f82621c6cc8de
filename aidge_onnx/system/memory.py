"""Aligned memory, and memory that is mapped from a file."""

import mmap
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
