"""Some nodes of a model as a model of their own, with the inputs that onnxruntime gave them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, TensorProto

from aidge_onnx.check.oracle.original import Original
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Data, OptionalType, Type, type_of
from aidge_onnx.inference.node import SMALL
from aidge_onnx.protos.parts import part_of
from aidge_onnx.protos.tensors import write_tensor


@dataclass(frozen=True)
class Part:
    """It keeps the file's names. Its outputs are the results that none of its nodes reads."""

    model: ModelProto
    feeds: dict[str, Data]
    expected: dict[str, Data]


def edges_of(
    original: Original, nodes: Sequence[Node], shown: Container[Node | None] = ()
) -> tuple[list[str], list[str]]:
    """The names that these nodes read from outside, and those of their outputs: also all the results of `shown`."""
    read = dict.fromkeys(name for node in nodes for name in original.reads[node])
    made = {value.name: node for node in nodes for value in node.results}
    return [name for name in read if name not in made], [n for n in made if n not in read or made[n] in shown]


def cut(
    original: Original, nodes: Sequence[Node], data: Mapping[str, Data], shown: Container[Node | None] = ()
) -> Part:
    """`data` has its edges. Weights, and small sizes that were computed, become constants."""
    values = {value.name: value for node in nodes for value in (*node.reads(), *node.results)}
    inputs, outputs = edges_of(original, nodes, shown)

    def is_constant(name: str) -> bool:
        x, value = data[name], values.get(name)
        if not isinstance(x, np.ndarray):
            return False
        if value is None or value.constant is not None:
            return True
        return not value.is_input and x.dtype == np.int64 and x.size <= SMALL

    # Many runtimes cannot take a model without inputs.
    feeds = {name: data[name] for name in [name for name in inputs if not is_constant(name)] or inputs[:1]}
    weights = [write_tensor(TensorProto(name=name), data[name]) for name in inputs if name not in feeds]

    def types(names: Iterable[str]) -> dict[str, Type | None]:
        plain = {name: type_of(data[name]) for name in names}
        declared = {name: values[name].type for name in plain if name in values}
        wrapped = {
            n: t for n, t in declared.items() if isinstance(t, OptionalType) or not isinstance(data[n], np.ndarray)
        }
        return plain | {name: type for name, type in wrapped.items() if type}

    model = part_of(original.model, map(original.protos.__getitem__, nodes), types(feeds), types(outputs), weights)
    return Part(model, feeds, {name: data[name] for name in outputs})


def fewest(
    nodes: Sequence[Node], fails: Callable[[Sequence[Node]], bool], kept: Container[Node] = ()
) -> Sequence[Node]:
    """Take out ever shorter runs of these nodes, which fail together, for as long as the rest still fails."""
    size = len(nodes) // 2
    while size:
        before = len(nodes)
        for start in reversed(range(0, len(nodes), size)):
            fewer = [node for i, node in enumerate(nodes) if node in kept or not start <= i < start + size]
            if 0 < len(fewer) < len(nodes) and fails(fewer):
                nodes = fewer
        if size > 1 or len(nodes) == before:  # a node may have become needless by the removal of a later one
            size = min(size // 2, len(nodes) // 2 or 1)
    return nodes
