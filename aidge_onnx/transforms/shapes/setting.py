"""Other shapes for the inputs of a graph."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

from onnx import ValueInfoProto

from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import Dim, Shape, TensorType
from aidge_onnx.errors import InputError, UnsupportedError, did_you_mean
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.inference.node import infer_node
from aidge_onnx.protos.types import write_type
from aidge_onnx.transforms.shapes.mending import mend
from aidge_onnx.transforms.surgery import weights_as_constants


def set_shapes(graph: Graph, shapes: Mapping[str, Sequence[Dim] | Dim]) -> Graph:
    """A copy whose inputs have other shapes: `{"x": ("batch", 3, 224, 224)}`, or by a dimension's name `{"batch": 1}`.

    A node that hard-codes a size that changes is mended where its intent is clear, and otherwise named in the error.
    """
    graph = graph.clone()
    new, symbols = _resolve(graph, shapes)
    old = {value: value.shape for value in new}
    values = [value for value in _values(graph) if value not in new and value.constant is None]
    stated = {value: value.declared.shape for value in values if isinstance(value.declared, TensorType)}
    # Sizes that the file states stay true as long as the inputs only get narrower.
    loosened = any(
        isinstance(before, int) and before != after
        for value in new
        for before, after in zip(old[value] or (), new[value], strict=False)
    )
    for value in stated:
        assert isinstance(value.declared, TensorType)
        value.declared = TensorType(value.declared.dtype)
    with weights_as_constants(graph):
        probed = mend(graph, new) if loosened else {}
        for formal in (value for value in stated if loosened and value.is_input and value.graph is not graph):
            formal.type = None  # inference gives it the type of what it is handed
        typed = [node for node in graph.nodes if not _failure(node)]  # a branch that is not taken may fail
        for value, shape in new.items():
            value.type = TensorType(value.tensor.dtype, shape)
            _declare(value, shape)
        infer_types(graph)
        if failure := next(filter(None, map(_failure, typed)), None):
            raise UnsupportedError(f"The model cannot take the new shapes. {failure}")
    for value, declared in stated.items():
        if value.is_input and value.graph is graph:
            _declare(value, declared)
        elif declared is not None:
            kept = tuple(
                symbols.get(dim, dim) if isinstance(dim, str) else None if loosened else dim for dim in declared
            )
            _declare(value, _merged(value.shape, probed.get(value), kept))
    infer_types(graph)
    for value in _values(graph):
        if value.spelling and (value in stated or value in new):
            value.spelling = dataclasses.replace(value.spelling, type=value.type)
    return graph


def _failure(node: Node) -> NodeError | None:
    try:
        infer_node(node)
    except NodeError as error:
        return error
    return None


def _values(graph: Graph) -> Iterator[Value]:
    return (value for part in graph.graphs() for value in part.values)


def _resolve(graph: Graph, shapes: Mapping[str, Any]) -> tuple[dict[Value, Shape], dict[str, Dim]]:
    """The new shape of each input that changes, and what becomes of each named dimension."""
    inputs = {value.name: value for value in graph.required_inputs if value.dtype is not None}
    named = {dim for value in inputs.values() for dim in value.shape or () if isinstance(dim, str)}
    given: dict[Value, Shape] = {}
    symbols: dict[str, Dim] = {}
    for name, shape in shapes.items():
        dims = tuple(_dim(dim, name) for dim in (shape if isinstance(shape, tuple | list) else [shape]))
        name = next(iter(inputs)) if not name and len(inputs) == 1 else name
        if name in inputs:
            old = inputs[name].shape
            if old is not None and len(old) != len(dims):
                raise InputError(f"The input {name!r} is {inputs[name].type}, so it needs {len(old)} dimensions.")
            given[inputs[name]] = dims
        elif name in named and len(dims) == 1:
            symbols[name] = dims[0]
        else:
            raise InputError(
                f"{name!r} is neither an input ({', '.join(map(repr, inputs))}) nor one dimension of one."
                + did_you_mean(name, [*inputs, *named])
            )
    # A name stands for one size in all inputs, unless it is now given several.
    pairs = [pair for value, dims in given.items() for pair in zip(value.shape or (), dims, strict=False)]
    for symbol in _symbols(graph) - symbols.keys():
        if len(sizes := {after for before, after in pairs if before == symbol}) == 1:
            symbols[symbol] = sizes.pop()
    followers = {
        value: tuple(symbols.get(dim, dim) if isinstance(dim, str) else dim for dim in value.shape)
        for value in inputs.values()
        if value.shape is not None
    }
    return {value: shape for value, shape in (followers | given).items() if shape != value.shape}, symbols


def _symbols(graph: Graph) -> set[str]:
    """The names of input dimensions that stand for one size. Some files give one name to all open dimensions."""
    counts = [Counter(dim for dim in value.shape or () if isinstance(dim, str)) for value in graph.inputs]
    repeated = {dim for count in counts for dim, uses in count.items() if uses > 1}
    return {dim for count in counts for dim in count} - repeated - {"?", "None"}


def _dim(dim: object, name: str) -> Dim:
    if isinstance(dim, Integral) and (int(dim) == -1 or 0 < int(dim) < 2**63):
        return None if int(dim) == -1 else int(dim)
    if dim is None or (isinstance(dim, str) and dim):
        return dim
    raise InputError(f"A dimension of {name!r} must be a positive size, a name or None, not {dim!r}.")


def _merged(*shapes: Shape | None) -> Shape:
    """Each dimension from the first of the shapes that has its size, or else its name."""
    known = [shape for shape in shapes if shape is not None]
    columns = zip(*(shape for shape in known if len(shape) == len(known[0])), strict=True)
    return tuple(min(column, key=lambda dim: (not isinstance(dim, int), dim is None)) for column in columns)


def _declare(value: Value, shape: Shape | None) -> None:
    """State a shape wherever the file describes this value."""
    declared = value.declared if isinstance(value.declared, TensorType) else value.tensor
    value.declared = TensorType(declared.dtype, shape)
    if value.spelling and shape is not None:
        infos = {role: ValueInfoProto.FromString(info) for role, info in value.spelling.infos.items()}
        for info in infos.values():
            info.type.tensor_type.shape.CopyFrom(write_type(value.declared).tensor_type.shape)
        value.spelling = dataclasses.replace(value.spelling, infos={k: v.SerializeToString() for k, v in infos.items()})
