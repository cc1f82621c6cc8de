"""The types of a node whose inputs have sizes that change.

Plain inference knows nothing of sizes, so it sees stand-ins for the node: one at the hints, which finds what is wrong
with it, and one with a name for each size, which follows the sizes that it only hands on.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from aidge_onnx.core.dtypes import Array, DType, sealed
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.literals import settle
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.sizes import Size, hint, hints, settled
from aidge_onnx.core.types import Dim, TensorType, Type
from aidge_onnx.errors import AidgeError
from aidge_onnx.inference.graph import Inference
from aidge_onnx.inference.node import SMALL, infer_node, small_constant
from aidge_onnx.inference.shape_rules import Operand, Unknown, result_shapes
from aidge_onnx.inference.size_arithmetic import fold_sizes

Numbers = Mapping[Value, Array]
"""Of the small values that follow from sizes."""


def is_symbolic(node: Node, numbers: Numbers) -> bool:
    return any(v in numbers or (isinstance(v.type, TensorType) and v.type.varies) for v in node.reads())


def as_array(dtype: DType, shape: tuple[int, ...], *numbers: float) -> Array:
    return sealed(np.array(numbers, dtype).reshape(shape))


class SymbolicNode:
    """`through_body` lets inference look into the function that defines the operator."""

    def __init__(self, node: Node, numbers: Numbers, *, through_body: bool = False) -> None:
        self.node, self._numbers, self._through_body = node, numbers, through_body
        self._given = [numbers.get(value, small_constant(value)) if value else None for value in node.inputs]
        self._names: dict[str, int] = {}
        with suppress(AidgeError):  # inference says so again, and names the node
            settle(node.op, node.inputs)

    def types(self) -> list[Type | None]:
        """A size is left open if it does not follow from those of the inputs."""
        hinted = self._infer(self._stand_in(hint, at_hints=True))
        if all(isinstance(type, TensorType) and type.is_static for type, v in self._paired(hinted) if v):
            with suppress(Unknown, ValueError, ArithmeticError):
                return self._confirmed(hinted, result_shapes(self.node, self._operands()))
        try:
            named = [self._with_sizes(type) for type in self._infer(self.with_names())]
        except NodeError:
            named = [None] * len(hinted)
        return [_agreed(own, known) for own, known in zip(named, hinted, strict=True)]

    def numbers(self) -> list[Array] | None:
        """Those of its typed results, if it is arithmetic on shapes."""
        results = self.node.results
        if len(results) < len(self.node.outputs) or not all(map(_is_small, results)):
            return None
        try:
            found = fold_sizes(self.node, self._given, [value.dtype for value in results])
        except (ValueError, ArithmeticError, IndexError):  # the kernel wraps the number, or says what is wrong
            return None
        return found if found and [x.shape for x in found] == [value.shape for value in results] else None

    def with_names(self) -> Node:
        def name(size: int) -> Dim:
            if not isinstance(size, Size):
                return size
            known = [text for text, other in self._names.items() if hash(other) == hash(size) and other == size]
            self._names[text := known[0] if known else f"size{len(self._names)}"] = size
            return text

        return self._stand_in(name, at_hints=False)

    def _stand_in(self, spell: Callable[[int], Dim], *, at_hints: bool) -> Node:
        node, scratch = self.node, Graph(model=self.node.graph.model)

        def twin(value: Value) -> Value:
            copy = Value(scratch, value.name, value.type)
            copy.constant = value.fixed
            if isinstance(value.type, TensorType) and value.type.varies:
                copy.type = TensorType(value.type.dtype, tuple(map(spell, value.type.dims)))
            elif at_hints and value in self._numbers:
                copy.constant = as_array(value.tensor.dtype, value.tensor.dims, *map(hint, self._numbers[value].flat))
            return copy

        outputs = [value and Value(scratch, value.name) for value in node.outputs]
        stand_in = Node(scratch, node.op, [value and twin(value) for value in node.inputs], outputs, node.name)
        stand_in.origin = node.origin
        return stand_in

    def _infer(self, stand_in: Node) -> list[Type | None]:
        if not self._through_body:
            return infer_node(stand_in)
        Inference().node(stand_in)
        return [value.type if value else None for value in stand_in.outputs]

    def _operands(self) -> list[Operand | None]:
        if not all(value.is_static for value in self.node.reads()):
            raise Unknown
        return [Operand(v.tensor.dims, x) if v else None for v, x in zip(self.node.inputs, self._given, strict=True)]

    def _paired(self, types: Sequence[Type | None]) -> list[tuple[Type | None, Value | None]]:
        return list(zip(types, self.node.outputs, strict=True))

    def _confirmed(self, hinted: Sequence[Type | None], shapes: Sequence[Sequence[int]]) -> list[Type | None]:
        types: list[Type | None] = [None] * len(hinted)
        for position, (type, value) in enumerate(self._paired(hinted)):
            if value and isinstance(type, TensorType):
                if position >= len(shapes) or hints(shapes[position]) != type.shape:
                    raise Unknown
                dims = (settled(size) if isinstance(size, Size) else int(size) for size in shapes[position])
                types[position] = TensorType(type.dtype, tuple(dims))
        return types

    def _with_sizes(self, type: Type | None) -> Type | None:
        if not isinstance(type, TensorType) or type.shape is None:
            return type
        return TensorType(type.dtype, tuple(self._names.get(x) if isinstance(x, str) else x for x in type.shape))


def _agreed(named: Type | None, hinted: Type | None) -> Type | None:
    """The named type if it is whole and the hints bear it out. Otherwise no more than the dtype."""
    if not isinstance(hinted, TensorType):
        return _without_shapes(hinted)
    whole = isinstance(named, TensorType) and named.is_static and hints(named.dims) == hinted.shape
    return named if whole else TensorType(hinted.dtype)


def _without_shapes(type: Type | None) -> Type | None:
    if isinstance(type, TensorType):
        return TensorType(type.dtype)
    return type and replace(type, element=_without_shapes(type.element))


def _is_small(value: Value) -> bool:
    return value.is_static and not value.tensor.varies and value.tensor.size <= SMALL
