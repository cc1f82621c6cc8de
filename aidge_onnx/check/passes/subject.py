"""One of our backends or another runtime, and the passes that judge it."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.oracle.session import CPU
from aidge_onnx.check.passes.backend.model import check_backend
from aidge_onnx.check.passes.findings import BothOutputs, Findings
from aidge_onnx.check.passes.first_run import FirstRun
from aidge_onnx.check.subjects.model import Model, as_file
from aidge_onnx.check.subjects.runtime_process import PATIENCE, RuntimeProcess, open_runtime
from aidge_onnx.check.verdict.judge import Judge
from aidge_onnx.check.verdict.tolerance.leeway import Leeway
from aidge_onnx.core.graph import Graph
from aidge_onnx.errors import InputError
from aidge_onnx.runtime.scheduler import Scheduler


@dataclass(frozen=True)
class Subject:
    backend: str = "cpu"
    runtime: object = None
    precision: str | None = None
    python: str | os.PathLike[str] | None = None
    patience: float = PATIENCE
    provider: str = CPU

    def __post_init__(self) -> None:
        if self.runtime is None and self.python is not None:
            raise InputError("--python says where a runtime lives. Name that with --runtime.")
        if self.runtime is not None and self.backend != "cpu":
            raise InputError("--backend and --runtime each choose what is judged. Give one of them.")
        if not 0 < self.patience < math.inf:
            raise InputError(f"patience must be a positive number of seconds, not {self.patience!r}.")

    @property
    def leeway(self) -> Leeway | None:
        return Leeway(self.precision or "float32") if self.precision or self.runtime is not None else None

    @property
    def process(self) -> RuntimeProcess | None:
        return self.runtime if isinstance(self.runtime, RuntimeProcess) else None

    @property
    def name(self) -> str:
        return self.process.runtime.name if self.process else self.backend

    @property
    def description(self) -> str:
        words = f"the runtime {self.name!r} {self.process.version}" if self.process else f"the backend {self.name!r}"
        provider = f" on {self.provider}" if self.process and self.provider != CPU else ""
        return words.rstrip() + provider + (f" at {self.precision}" if self.precision else "")

    @property
    def keywords(self) -> dict[str, Any]:
        """Those with which `compare` and `reduce` judge it, once it is open."""
        return {name: getattr(self, name) for name in ("backend", "runtime", "precision", "patience")}

    @contextmanager
    def opened(self) -> Iterator[Subject]:
        """With its runtime started."""
        if self.runtime is None:
            yield self
            return
        with open_runtime(self.runtime, self.python, self.precision or "float32", self.provider) as process:
            if self.provider != CPU and process.runtime.name != "onnxruntime":
                raise InputError(f"--provider is for the runtime 'onnxruntime', not for {process.runtime.name!r}.")
            yield replace(self, runtime=process)

    def scheduler(self, graph: Graph) -> Scheduler | None:
        return None if self.process else Scheduler(graph, self.backend)

    def check(
        self, model: Model, original: Original, scheduler: Scheduler | None, first_run: FirstRun, judge: Judge
    ) -> tuple[Findings, BothOutputs, list[str]]:
        if scheduler:
            return check_backend(original, scheduler, first_run, judge)
        from aidge_onnx.check.passes.runtime.fusion import check_runtime
        from aidge_onnx.check.passes.runtime.showing import check_showing

        assert self.process
        with as_file(model, original) as file:
            arguments = original, file, self.process, first_run, judge, self.patience
            return (self.process.runtime.shows_layers and check_showing(*arguments)) or check_runtime(*arguments)
