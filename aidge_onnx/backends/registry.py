"""Kernels by operator, backend, input dtype and output dtype."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, Generic, TypeAlias, TypeVar

from aidge_onnx.backends.kernel import Kernel
from aidge_onnx.core.dtypes import FLOAT32, DType, as_dtype, dtype_name
from aidge_onnx.core.node import Node
from aidge_onnx.core.operator import Operator
from aidge_onnx.errors import InputError, UnsupportedError, did_you_mean

REFERENCE = "reference"
Key: TypeAlias = tuple[DType | None, DType | None]
"""The dtypes of the first input and of the first output. None stands for any."""
K = TypeVar("K")
F = TypeVar("F", bound=Callable[..., Any])

# Imported on first use, so that importing the package loads neither LLVM nor onnxruntime.
_PACKAGES = {
    "aidge": "aidge_onnx.aidge.backend",
    "cpu": "aidge_onnx.backends.cpu",
    "onnxruntime": "aidge_onnx.backends.onnxruntime",
}
BACKENDS = {REFERENCE, *_PACKAGES}


class Registry(Generic[K]):
    def __init__(self, direction: str) -> None:
        self.direction = direction
        self.kernels: dict[type[Operator], dict[str, dict[Key, K]]] = {}
        self.open_ended: dict[str, Callable[..., Any]] = {}
        """Backends that take any node: `prepare(node, device)` gives its function, or raises UnsupportedError."""

    def add(self, op_class: type[Operator], backend: str, keys: Iterable[Key], kernel: K) -> None:
        """A kernel replaces the earlier ones wherever its dtypes cover theirs."""
        if not (isinstance(op_class, type) and issubclass(op_class, Operator)):
            raise InputError(f"A kernel is registered for an operator's class, such as ReLU, not for {op_class!r}.")
        BACKENDS.add(backend)
        table = self.kernels.setdefault(op_class, {}).setdefault(backend, {})
        for key in keys:
            for old in [old for old in table if all(a is None or a is b for a, b in zip(key, old, strict=True))]:
                del table[old]
            table[key] = kernel

    def own(self, op: Operator, backend: str, key: Key) -> K | None:
        """The backend's own kernel."""
        table = self.kernels.get(type(op), {}).get(backend)
        return (table and (table.get(key) or table.get((key[0], None)) or table.get((None, None)))) or None

    def lookup(self, op: Operator, backend: str, key: Key) -> K | None:
        return self.own(op, backend, key) or self.own(op, REFERENCE, key)

    def serves(self, op: Operator, backend: str) -> bool:
        """Whether there is a kernel for some dtype."""
        return backend in self.open_ended or not self.kernels.get(type(op), {}).keys().isdisjoint((backend, REFERENCE))

    def find(self, node: Node, backend: str, op: Operator | None = None) -> K:
        op, key = op or node.op, key_of(node)
        if kernel := self.lookup(op, backend, key):
            return kernel
        existing = "; ".join(
            f"{name} has {', '.join(sorted(map(_spell, table)))}"
            for name, table in self.kernels.get(type(op), {}).items()
        )
        raise UnsupportedError(
            f"There is no {self.direction} kernel for {node.describe()} on the backend {backend!r} "
            f"with the dtypes {_spell(key)}. Existing kernels: {existing or 'none'}. "
            f"Add one with register_{self.direction}, or cast the input."
        )


FORWARD: Registry[Kernel] = Registry("forward")


def key_of(node: Node) -> Key:
    first_input, first_output = (values[0] if values else None for values in (node.inputs, node.outputs))
    return first_input.dtype if first_input else None, first_output.dtype if first_output else None


def keys_for(dtypes: Iterable[Any] | None) -> list[Key]:
    if dtypes is None:
        return [(None, None)]
    entries = [dtypes] if isinstance(dtypes, str) else dtypes
    return [(as_dtype(e[0]), as_dtype(e[1])) if isinstance(e, tuple | list) else (as_dtype(e), None) for e in entries]


def _spell(key: Key) -> str:
    return "->".join(dtype_name(dtype) for dtype in key if dtype is not None) or "any"


def register_forward(
    op: type[Operator], backend: str, dtypes: Iterable[Any] | None = None, *, inplace: bool = False, view: bool = False
) -> Callable[[F], F]:
    """Register `kernel(op, *inputs)`, which returns an array or a tuple and never writes to an input.

    `dtypes` lists dtypes of the first input, or (input, output) pairs; None means any. A kernel that takes float32
    gets float16 and bfloat16 as float32, and its result is rounded once. It may have the keyword-only parameters
    `out` (where to write its first result, or None), `outputs` (how many are wanted) and `bodies` (its subgraphs).
    `inplace` says that `out` may be the memory of its first input. `view` says that it only rearranges its first
    input and may return views of it; it is then called once, on a dummy, to learn where the elements lie.
    A kernel that raises UnsupportedError leaves its node to the backend "reference".
    """
    keys = keys_for(dtypes)
    takes_float32 = any(source is None or source == FLOAT32 for source, _ in keys)

    def fallback(declined: Operator, node: Node) -> Kernel | None:
        return None if backend == REFERENCE else FORWARD.own(declined, REFERENCE, key_of(node))

    def register(function: F) -> F:
        if backend in _PACKAGES and not function.__module__.startswith(_PACKAGES[backend]):
            importlib.import_module(_PACKAGES[backend])  # first, so that this kernel is not replaced by the package's
        FORWARD.add(op, backend, keys, Kernel(function, backend, inplace, view, takes_float32, fallback))
        return function

    return register


def load_backend(name: str) -> ModuleType | None:
    """Make a backend ready. Returns its package, if it is one of ours."""
    if name not in BACKENDS:
        raise InputError(
            f"There is no backend named {name!r}.{did_you_mean(name, BACKENDS)} "
            f"The backends are {', '.join(sorted(BACKENDS))}; registering a kernel creates another."
        )
    return importlib.import_module(_PACKAGES[name]) if name in _PACKAGES else None
