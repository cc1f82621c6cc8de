"""The runtimes that can be judged: the built-in ones, a user's own, and modules with ONNX's Backend interface."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from aidge_onnx.errors import InputError, did_you_mean

F = TypeVar("F", bound=Callable[..., Any])
_ADAPTERS = "aidge_onnx.check.subjects.adapters"
_C = "aidge_onnx.export_c.proof.runtime"


@dataclass(frozen=True)
class Runtime:
    name: str
    adapter: str = ""
    """The module whose text drives it, as those in `adapters` do."""
    function: Callable[..., Any] | None = None
    """Or a user's function, from a ModelProto to a function of the inputs."""
    install: str = ""
    """What pip needs for it."""
    options: dict[str, str] = field(default_factory=dict)
    loose_types: bool = False
    """Its interface has no scalars or vectors and few dtypes, so its results are read as the model declares them."""
    needs_this_package: bool = False
    """Its adapter imports it."""
    shows_layers: bool = False
    """Beside the outputs, it gives the results of its layers under their names in the model."""

    @property
    def adapter_text(self) -> str:
        spec = importlib.util.find_spec(self.adapter)
        assert spec and spec.origin
        return Path(spec.origin).read_text("utf-8")


RUNTIMES = {
    runtime.name: runtime
    for runtime in (
        Runtime("onnxruntime", f"{_ADAPTERS}.on_onnxruntime", install="onnxruntime"),
        Runtime("onnx.reference", f"{_ADAPTERS}.on_onnx_reference", install="onnx"),
        Runtime("openvino", f"{_ADAPTERS}.on_openvino", install="openvino"),
        Runtime("opencv", f"{_ADAPTERS}.on_opencv", install="opencv-python-headless", loose_types=True),
        Runtime("aidge", "aidge_onnx.aidge.runtime", install="'aidge-onnx-bridge[aidge]'", needs_this_package=True),
        Runtime("c", _C, options={"target": "host"}, needs_this_package=True, shows_layers=True),
        Runtime("cortex-m4", _C, options={"target": "cortex-m4"}, needs_this_package=True, shows_layers=True),
    )
}


def register_runtime(name: str) -> Callable[[F], F]:
    """Register `load(model)`, which takes a ModelProto and gives a function from inputs to outputs, both by name.

    It gets the whole model, and parts of it that keep the file's names, in a process of its own. An error in `load`,
    or an UnsupportedError later, says that the runtime does not take that model.
    """
    if not isinstance(name, str) or not name:
        raise InputError(f'A runtime is registered under a name, as in @register_runtime("mine"), not {name!r:.60}.')

    def register(function: F) -> F:
        RUNTIMES[name] = Runtime(name, function=function)
        return function

    return register


def find_runtime(wanted: object, *, elsewhere: bool = False) -> Runtime:
    """By its name, or from a module. One that is installed `elsewhere` need not be importable here."""
    name = wanted if isinstance(wanted, str) else getattr(wanted, "__name__", type(wanted).__name__)
    if isinstance(wanted, str) and name in RUNTIMES:
        return RUNTIMES[name]
    if isinstance(wanted, str) or sys.modules.get(name) is wanted:
        found = elsewhere and name.replace(".", "_").isidentifier()
        with suppress(ImportError, ValueError):
            found = found or importlib.util.find_spec(name) is not None
        if found:
            return Runtime(name, f"{_ADAPTERS}.on_backend", options={"module": name})
    if hasattr(wanted, "prepare"):
        from aidge_onnx.check.subjects.adapters.on_backend import through_backend

        return Runtime(name, function=partial(through_backend, wanted))
    raise InputError(
        f"There is no runtime {name!r}.{did_you_mean(name, RUNTIMES)} There are {', '.join(sorted(RUNTIMES))}. "
        "A module with ONNX's Backend interface does too, and register_runtime adds your own."
    )
