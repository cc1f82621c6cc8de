"""Looking up many keys at once."""

import numpy as np

from aidge_onnx.core.dtypes import Array


def positions(keys: Array, queries: Array) -> Array:
    """Where each query last occurs in `keys`, or -1. NaN finds NaN."""
    if not keys.size:
        return np.full(queries.shape, -1)
    order = np.argsort(keys, kind="stable")
    nearest = order[np.searchsorted(keys[order], queries.ravel(), side="right") - 1]
    found = keys[nearest] == queries.ravel()
    if keys.dtype.kind == "f":
        found |= np.isnan(keys[nearest]) & np.isnan(queries.ravel())
    return np.where(found, nearest, -1).reshape(queries.shape)
