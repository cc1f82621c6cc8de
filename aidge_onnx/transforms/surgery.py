"""Edits that leave no trace but the one intended."""

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager

from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import type_of


def substitute(node: Node, results: Sequence[Value | None], fresh: Container[Value] = ()) -> None:
    """Replace a node's outputs with `results`, and drop it. Those that are `fresh` inherit name and metadata."""
    graph = node.graph
    heirs: dict[Value, Value] = {}
    for old, new in zip(node.outputs, results, strict=True):
        if old is None or new is None:
            continue
        inherits = new in fresh and new not in heirs
        if old.is_output and not (inherits and new.producer):
            new, inherits = graph.add(Identity(), new), True
        if inherits:
            heirs[new] = old
        for reader in dict.fromkeys(reader for reader, _ in old.uses):
            reader.inputs = [new if value is old else value for value in reader.inputs]
        for part in old.returned_by:
            part.outputs = [new if value is old else value for value in part.outputs]
    graph.remove(node)
    for new, old in heirs.items():
        new.name, new.implicit, new.declared = old.name, False, old.declared
        new.spelling, new.numbers = old.spelling, None
        new.type = new.type if new.constant is not None else old.type or new.type


def drop_orphans(values: Iterable[Value | None]) -> None:
    """Drop those of `values` that are no longer used, and all that served only them."""
    pending = [value for value in values if value]
    for value in pending:
        node = value.producer
        if value.is_used or value.is_input or value.name not in value.graph:
            continue
        if node is None:
            value.implicit = True  # and so it is not written
        elif not any(result.is_used for result in node.results):
            pending.extend(node.reads())
            node.graph.remove(node)


@contextmanager
def weights_as_constants(graph: Graph) -> Iterator[None]:
    """Freeze the weights for a while. Afterwards they are inputs again, but for those that have lost their use."""
    listed = {part: [(value, value.type, value.is_used) for value in part.inputs] for part in graph.graphs()}
    ir_version = graph.model.ir_version
    freeze_weights(graph)
    yield
    graph.model.ir_version = ir_version
    for part, inputs in listed.items():
        weights = [(value, type, was_used) for value, type, was_used in inputs if value.constant is not None]
        gone = {value for value, _, was_used in weights if (was_used and not value.is_used) or value.name not in part}
        part.inputs = [value for value, _, _ in inputs if value not in gone]
        for value, type, _ in weights:
            value.type = type


def freeze_weights(graph: Graph) -> None:
    """Drop the weights from the inputs, so that they are constants that no caller can override. That needs IR 4."""
    parts = list(graph.graphs()) if (graph.model.ir_version or 4) < 4 else [graph]
    for part in parts:
        for value in part.inputs:
            if value.constant is not None:
                value.type = type_of(value.constant)
        part.inputs = part.required_inputs
    graph.model.ir_version = graph.model.ir_version and max(graph.model.ir_version, 4)
