"""The launches of a whole program as plain data, and back. The kernels lie in the cache under their own keys."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aidge_onnx.backends.cpu.loops.expressions import COUNTING, Load
from aidge_onnx.backends.cpu.loops.weights import RECIPE_STEPS, Weights
from aidge_onnx.backends.cpu.native import cache
from aidge_onnx.backends.cpu.native.jit import RECIPE, cached_libraries
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.backends.cpu.steps import Launch, NativeStep, load_code
from aidge_onnx.backends.steps import Step
from aidge_onnx.core.dtypes import Array, as_dtype, onnx_code
from aidge_onnx.core.node import Value


class _RestoredLaunch(Launch):
    """It has its code, but not the nests that this was made of."""

    def __init__(self, target: Target, **known: Any) -> None:
        super().__init__((), target)
        vars(self).update(known, parameters=[])


class CpuArchive:
    """Values and arrays are the caller's to keep, and are named by the numbers that it gives them."""

    def __init__(self, target: Target) -> None:
        self._target, self.identity = target, f"{RECIPE} {target}"

    def read(self, key: str) -> tuple[Any, memoryview] | None:
        if (entry := cache.read(key)) is None:
            return None
        end = entry.index(b"\n")
        return json.loads(entry[:end]), memoryview(entry)[end + 1 :]

    def write(self, key: str, description: Any, data: bytes) -> None:
        cache.write(key, json.dumps(description).encode() + b"\n" + data)

    def describe(self, steps: Sequence[Step], value: Callable[[Value], int], array: Callable[[Array], int]) -> Any:
        launches = [launch for step in steps if isinstance(step, NativeStep) for launch in step.launches]
        load_code(launches)

        def source(x: object) -> Any:
            if isinstance(x, Weights):
                return [array(x.origin), *_plain((x.shape, x.dtype, x.recipe))]
            return value(x) if isinstance(x, Value) else None

        rows = [
            [
                x.library.key,
                x.tasks,
                x.cycles,
                [[onnx_code(a.dtype), source(a.source), int(a.offset)] for a in x.arguments],
            ]
            for x in launches
        ]
        banded = (step for step in steps if isinstance(step, NativeStep) and any(x.bands for x in step.launches))
        return rows, next((step.threads for step in banded), None)

    def restore(self, description: Any, values: Sequence[Value], arrays: Sequence[Array], threads: int) -> Step | None:
        """None if a kernel has left the cache, or if the program has bands for fewer threads."""
        description, most_threads = description
        if threads > (most_threads or threads):
            return None
        if (libraries := cached_libraries([key for key, *_ in description], self._target)) is None:
            return None

        def load(code: int, source: Any, offset: int) -> Load:
            if isinstance(source, list):
                return Load(as_dtype(code), Weights(arrays[source[0]], *_rich(source[1:])), (), offset)
            return Load(as_dtype(code), COUNTING if source is None else values[source], (), offset)

        launches = [
            _RestoredLaunch(
                self._target, library=library, tasks=tasks, cycles=cycles, arguments=[load(*x) for x in loads]
            )
            for library, (_, tasks, cycles, loads) in zip(libraries, description, strict=True)
        ]
        inputs, outputs = [v for v in values if v.is_input], [v for v in values if not v.is_input]
        return NativeStep([], inputs, outputs, "cpu", "program", launches=launches, threads=threads)


def _plain(x: Any) -> Any:
    if isinstance(x, tuple):
        return list(map(_plain, x))
    if isinstance(x, np.dtype):
        return {"dtype": onnx_code(x)}
    if callable(x):
        return {"step": x.__name__}
    return x.item() if isinstance(x, np.generic) else x


def _rich(x: Any) -> Any:
    if isinstance(x, list):
        return tuple(map(_rich, x))
    if not isinstance(x, dict):
        return x
    return as_dtype(x["dtype"]) if "dtype" in x else RECIPE_STEPS[x["step"]]
