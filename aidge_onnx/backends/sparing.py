"""Catching a kernel that writes to an input, as native code can although the array is read-only."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.types import Data


def sparing(inputs: Sequence[Data], call: Callable[[], Any], out: Array | None) -> Any:
    """The result of `call`. An input that it changes is restored, lest a node that reads it later be blamed."""
    arrays = [x for x in inputs if isinstance(x, np.ndarray) and x.dtype.kind not in "OT"]
    before = [(x, x.tobytes()) for x in arrays if not (isinstance(out, np.ndarray) and np.may_share_memory(x, out))]
    try:
        result = call()
    finally:
        changed = [(x, old) for x, old in before if x.tobytes() != old]
        for x, old in changed:
            _restore(x, old)
    if changed:
        raise ValueError("its kernel writes to an input")
    return result


def _restore(x: Array, old: bytes) -> None:
    raw = f"|V{x.itemsize}"
    interface = x.view(raw).__array_interface__ | {"data": (x.ctypes.data, False)}
    np.asarray(SimpleNamespace(__array_interface__=interface))[...] = np.frombuffer(old, raw).reshape(x.shape)
