"""Moving tensors between backends.

A backend keeps its tensors in NumPy arrays, unless a transfer to or from it is registered. Then it has memory of its
own, and its kernels take and give whatever its transfers do.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from aidge_onnx.backends.kernel import keywords_of
from aidge_onnx.backends.registry import BACKENDS, REFERENCE, F
from aidge_onnx.core.types import Data
from aidge_onnx.errors import InputError, UnsupportedError

_HOST_BACKENDS = ("cpu", REFERENCE)


@dataclass(frozen=True)
class Device:
    """One memory of a backend."""

    backend: str
    index: int = 0
    provider: str | None = None


HOST = Device("cpu")


@dataclass(frozen=True)
class Transfer:
    function: Callable[..., Data]
    keywords: frozenset[str]

    def __call__(self, data: Data, target: Device, out: Data = None) -> Data:
        offered = {"out": out, "device": target.index, "provider": target.provider}
        return self.function(data, **{name: value for name, value in offered.items() if name in self.keywords})


TRANSFERS: dict[tuple[str, str], Transfer] = {}


def register_transfer(source: str, target: str) -> Callable[[F], F]:
    """Register `transfer(x)`, which returns a copy on the backend `target` of a tensor of the backend `source`.

    It may have the keyword-only parameters `device` and `provider` (of the target), and `out`: None, or a tensor of
    the target with the right dtype and shape, which it may fill and return. "cpu" stands for all NumPy arrays.
    """
    if not (isinstance(source, str) and isinstance(target, str)):
        raise InputError(f"A transfer is registered for the names of two backends, not for {source!r} and {target!r}.")

    def register(function: F) -> F:
        BACKENDS.update((source, target))
        TRANSFERS[_memory(source), _memory(target)] = Transfer(function, keywords_of(function))
        return function

    return register


def has_own_memory(backend: str) -> bool:
    return backend not in _HOST_BACKENDS and any(backend in pair for pair in TRANSFERS)


def find_transfer(source: str, target: str) -> Transfer:
    if transfer := TRANSFERS.get((_memory(source), _memory(target))):
        return transfer
    raise UnsupportedError(
        f"There is no transfer from the backend {source!r} to {target!r}. "
        f"Existing transfers: {', '.join(f'{a} -> {b}' for a, b in TRANSFERS)}. "
        f"Add one with register_transfer({source!r}, {target!r})."
    )


def move(data: Data, source: Device, target: Device) -> Data:
    """`data` where it is wanted; as it is, if it is there already."""
    return data if source == target else find_transfer(source.backend, target.backend)(data, target)


def _memory(backend: str) -> str:
    return HOST.backend if backend in _HOST_BACKENDS else backend


@register_transfer("cpu", "cpu")
def copy(x: Any, *, out: Any) -> Any:
    if out is None:
        return x.copy() if isinstance(x, np.ndarray) else x
    out[...] = x
    return out
