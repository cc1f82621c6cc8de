"""Whole programs in the cache on disk, so that a new process gets its first result without compiling.

An entry is data: the buffers, the launches, and how each weight is packed. Its key covers all that the program was made
of, this package's own source included, so none is ever stale.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Hashable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from aidge_onnx.backends.layout import Layout, Layouts, is_plannable
from aidge_onnx.backends.lowering import Archive, Options
from aidge_onnx.backends.registry import FORWARD, REFERENCE
from aidge_onnx.backends.steps import ViewStep
from aidge_onnx.compile.arena import Allocation, Buffer
from aidge_onnx.compile.outline import Outline
from aidge_onnx.compile.program import Program
from aidge_onnx.compile.specialise import Stretch
from aidge_onnx.core.builtin import GenericOperator
from aidge_onnx.core.dtypes import BOOL, Array, as_dtype, onnx_code, read_only
from aidge_onnx.core.fields import comparable, fields_of
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.system.memory import release_pages

FEWEST_NODES = 8
"""A smaller graph is compiled about as soon as it is looked up."""
_MOST_HASHED_BYTES = 512 << 20
_MOST_STORED_BYTES = 32 << 20
_PACKAGE = Path(__file__).parents[1]
_LAYERS = "system", "core", "ops", "protos", "backends", "inference", "compile", "runtime"
"""All whose code takes part in making a program."""


class Entry:
    """The place of one program in the cache."""

    def __init__(
        self, outline: Outline, types: Mapping[Value, Type | None], options: Options, archive: Archive
    ) -> None:
        self._outline, self._types, self._options, self._archive = outline, types, options, archive
        read = (value for node in outline.nodes for value in node.reads())
        self._values = list(dict.fromkeys([*outline.inputs, *read, *outline.outputs]))
        self._weights = {v: outline.weight(v) for v in self._values if v not in types and v.constant is not None}
        self._key = ""

    @classmethod
    def of(cls, outline: Outline, types: Mapping[Value, Type | None], options: Options) -> Entry | None:
        """None for a graph whose program could depend on more than its key covers."""
        nodes = outline.nodes
        if len(nodes) < FEWEST_NODES or not types.keys() <= set(outline.inputs) or not all(map(_is_plain, nodes)):
            return None
        compiler = options.compiler_for(nodes[0])
        archive = compiler.archive() if compiler and _has_only_our_kernels(options.backend) else None
        if archive is None or outline.caller or not _source_digest():
            return None
        entry = cls(outline, types, options, archive)
        weights = entry._weights.values()
        if sum(x.nbytes for x in weights) > _MOST_HASHED_BYTES or any(x.dtype.kind == "O" for x in weights):
            return None
        entry._key = entry._digest()
        return entry

    def _digest(self) -> str:
        outline, numbers = self._outline, {value: i for i, value in enumerate(self._values)}

        def numbered(values: Any) -> list[int | None]:
            return [numbers.setdefault(value, len(numbers)) if value else None for value in values]

        nodes = [(type(n.op), _settings(n), numbered(n.inputs), numbered(n.outputs)) for n in outline.nodes]
        given = [(v in self._types and str(self._types[v]), v.numbers and repr(vars(v.numbers))) for v in self._values]
        limits = sorted(item for item in os.environ.items() if item[0].startswith("AIDGE_ONNX_MAX_"))
        around = self._archive.identity, self._options.inplace, limits, outline.graph.model.opsets
        digest = hashlib.sha256(_source_digest() + repr((around, nodes, given, numbered(outline.outputs))).encode())
        for value, data in self._weights.items():
            digest.update(f"{numbers[value]} {data.dtype} {data.shape}".encode())
            digest.update(np.ascontiguousarray(data).reshape(-1).view(np.uint8).data)
            release_pages(data)
        return digest.hexdigest()

    def save(self, program: Program) -> None:
        """If it is the whole graph in one call of generated code."""
        stretch, outline, layouts = program.stretch, self._outline, program.layouts
        if not _is_one_call(program) or stretch.end < len(outline.nodes):
            return
        private, buffers = stretch.graph, program.allocation.buffers
        values = {value: i for i, value in enumerate(dict.fromkeys([*private.inputs, *buffers, *private.outputs]))}
        arrays = {_identity(data): i for i, data in enumerate(self._weights.values())}
        made: list[Array] = []
        flat = {_identity(data.ravel()): i for i, data in enumerate(self._weights.values()) if data.flags.c_contiguous}

        def reshaped_weight(data: Array) -> int | None:
            return flat.get(_identity(data.ravel())) if data.flags.c_contiguous else None

        def array(data: Array) -> int:
            if _identity(data) not in arrays:
                arrays[_identity(data)] = len(self._weights) + len(made)
                made.append(data)
            return arrays[_identity(data)]

        def window(value: Value) -> Any:
            layout = layouts.get(value)
            return layout and [values[layout.base], _ints(layout.strides), int(layout.offset)]

        description = {
            "launches": self._archive.describe(program.steps, values.__getitem__, array),
            "arrays": [[onnx_code(x.dtype), x.shape, reshaped_weight(x)] for x in made],
            "values": [
                [onnx_code(v.tensor.dtype), _ints(v.tensor.dims), v in buffers and buffers[v].offset, window(v)]
                for v in values
            ],
            "peak": program.allocation.peak_bytes,
            "typed": list(map(self._values.index, stretch.types)),
            "inputs": list(map(self._values.index, stretch.inputs)),
            "outputs": [
                [self._values.index(v), values[x]] for v, x in zip(stretch.outputs, private.outputs, strict=True)
            ],
            "counts": [[v and int(v.tensor.size) for v in stretch.operands[node]] for node in outline.nodes],
        }
        stored = [x for x in made if reshaped_weight(x) is None]
        if sum(x.nbytes for x in stored) <= _MOST_STORED_BYTES:
            self._archive.write(self._key, description, b"".join(x.tobytes() for x in stored))

    def load(self) -> Program | None:
        if (found := self._archive.read(self._key)) is None:
            return None
        (description, data), arrays, graph = found, list(self._weights.values()), Graph()
        for code, shape, weight in description["arrays"]:
            if weight is not None:
                arrays.append(arrays[weight].reshape(shape))
                continue
            type = TensorType(as_dtype(code), tuple(shape))
            array = np.frombuffer(bytearray(data[: type.nbytes]), np.uint8).view(type.dtype).reshape(shape)
            arrays, data = [*arrays, read_only(array)], data[type.nbytes :]
        rows = description["values"]
        values = [graph.new_value(f"v{i}", TensorType(as_dtype(row[0]), tuple(row[1]))) for i, row in enumerate(rows)]
        graph.inputs, graph.outputs = (
            values[: len(description["inputs"])],
            [values[i] for _, i in description["outputs"]],
        )
        step = self._archive.restore(description["launches"], values, arrays, self._options.threads)
        if step is None:
            return None
        layouts, buffers = Layouts(), {}
        for value, (_, shape, offset, window) in zip(values, rows, strict=True):
            if offset is not False:
                buffers[value] = Buffer(value.tensor.nbytes, 0, 0, offset, value.tensor.nbytes)
            if window:
                layouts[value] = Layout(values[window[0]], tuple(shape), tuple(window[1]), window[2])
        allocation = Allocation(buffers, description["peak"])
        return Program(self._stretch(graph, description), [step], layouts, {}, allocation, is_restored=True)

    def _stretch(self, graph: Graph, description: Any) -> Stretch:
        stretch, own = Stretch(graph, len(self._outline.nodes)), self._values
        stretch.types = {own[i]: self._types[own[i]] for i in description["typed"]}
        stretch.inputs, stretch.outputs = (
            [own[i] for i in description["inputs"]],
            [own[i] for i, _ in description["outputs"]],
        )
        of_size = cache(lambda size: None if size is None else Value(graph, "counted", TensorType(BOOL, (size,))))
        for node, counts in zip(self._outline.nodes, description["counts"], strict=True):
            stretch.operands[node] = list(map(of_size, counts))
        return stretch


def _is_one_call(program: Program) -> bool:
    stretch, layouts = program.stretch, program.layouts
    values = [*stretch.graph.inputs, *(value for copies in stretch.operands.values() for value in copies if value)]
    return (
        not (stretch.folded or stretch.openings or stretch.constants)
        and all(step.native or isinstance(step, ViewStep) for step in program.steps)
        and all(map(is_plannable, values))
        and all(
            base in program.allocation.buffers or base.is_input for base in map(layouts.base, stretch.graph.outputs)
        )
        and all(layouts.base(value).constant is None for value in layouts)
    )


def _is_plain(node: Node) -> bool:
    op = node.op
    is_ours = type(op).__module__.startswith(f"{_PACKAGE.name}.") and not isinstance(op, GenericOperator)
    return is_ours and node.backend is None and not op.bodies and _is_data(_settings(node))


def _settings(node: Node) -> tuple[Any, ...]:
    return tuple(comparable(getattr(node.op, field.name)) for field in fields_of(type(node.op)))


def _is_data(x: Any) -> bool:
    """Whether its repr tells all about it."""
    return all(map(_is_data, x)) if isinstance(x, tuple) else isinstance(x, int | str | bytes | None)


def _has_only_our_kernels(backend: str) -> bool:
    tables = (by_backend.get(name, {}) for by_backend in FORWARD.kernels.values() for name in (backend, REFERENCE))
    return all(kernel.built_in for table in tables for kernel in table.values())


def _identity(data: Array) -> Hashable:
    return data.ctypes.data, data.shape, data.strides, data.dtype


def _ints(sizes: tuple[int, ...]) -> list[int]:
    return list(map(int, sizes))


@cache
def _source_digest() -> bytes:
    """Empty where the package runs without its source, as from an archive: then nothing tells two releases apart."""
    paths = [path for layer in _LAYERS for path in sorted((_PACKAGE / layer).rglob("*.py"))]
    digest = hashlib.sha256(f"{np.__version__} {ml_dtypes.__version__} {onnx.__version__}".encode())
    for path in paths:
        digest.update(path.read_bytes())
    return digest.digest() if paths else b""
