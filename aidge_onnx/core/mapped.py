"""Weights that are mapped from a file."""

from __future__ import annotations

import mmap

import numpy as np

from aidge_onnx.core.dtypes import Array


def release_pages(array: Array) -> None:
    """Stop holding a mapped array's file in memory. What is read again comes back from the file."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") and memoryview(owner).readonly:
        owner.madvise(mmap.MADV_DONTNEED)
