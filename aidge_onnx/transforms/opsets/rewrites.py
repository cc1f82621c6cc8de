"""How a node that an opset cannot spell is written with other operators."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from onnx import FunctionProto

from aidge_onnx import ops
from aidge_onnx.core.dtypes import INT64, STRING, DType
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import Shape
from aidge_onnx.errors import MALFORMED
from aidge_onnx.inference.graph import Inference
from aidge_onnx.ops.cast import Cast
from aidge_onnx.ops.movement import Slice
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.protos.schemas import newest_schema
from aidge_onnx.transforms.opsets.validity import spell_validly

Results: TypeAlias = Sequence[Value | None]
Rewrite: TypeAlias = Callable[[Any, Node, "Draft"], Value | Results | None]
Definition: TypeAlias = Callable[[int], FunctionProto]
_Rewrite = TypeVar("_Rewrite", bound=Rewrite)

REWRITES: defaultdict[type[Operator], list[Rewrite]] = defaultdict(list)
DEFINITIONS: dict[type[Operator], Definition] = {}

END = 2**63 - 1
"""The bound of a Slice that reaches the end."""
_DEEPEST = 8


def rewrite(*op_classes: type[Operator]) -> Callable[[_Rewrite], _Rewrite]:
    """Register `function(op, node, draft)`, which builds the results of a node anew.

    They are tried in order, only on nodes that cannot be spelled, and those for `Operator` come last. One declines by
    returning None or raising Inexpressible.
    """

    def register(function: _Rewrite) -> _Rewrite:
        for op_class in op_classes:
            REWRITES[op_class].append(function)
        return function

    return register


def definition(op_class: type[Operator]) -> Callable[[Definition], Definition]:
    """Register what gives, for an opset, the function that a model must hold if it uses this operator."""
    return lambda define: DEFINITIONS.setdefault(op_class, define)


class Draft:
    """Adds the nodes that stand for `origin`. One that cannot be spelled either is rewritten in its turn."""

    def __init__(self, origin: Node, opsets: Mapping[str, int], inference: Inference) -> None:
        self.origin, self.graph, self.opsets, self.inference = origin, origin.graph, opsets, inference
        self.opset, self.data = opsets[""], inference.data
        self.nodes: list[Node] = []
        self._stem = origin.name or next((value.name for value in origin.results), "")
        self._depth = 0

    def __call__(self, op: Operator, *inputs: Any) -> Value:
        """The result of `op`. A Python number takes the dtype of the last Value, and a list is of int64."""
        result = self.several(op, inputs, [True])[0]
        assert result is not None
        return result

    def several(self, op: Operator, inputs: Sequence[Any], wanted: Sequence[object]) -> Results:
        """The results of `op`, with None wherever `wanted` has None."""
        like = next((item for item in reversed(inputs) if isinstance(item, Value)), None)
        operands = [self._operand(item, like) for item in inputs]
        names = [None if item is None else self._name(op.op_type) for item in wanted]
        node = self.graph.add_node(op, operands, names)
        node.name = self.origin.name and node.results[0].name
        self.nodes.append(node)
        self.inference.node(node)
        if all(value in self.inference.folded for value in node.results):
            results: Results = [value and self.constant(self.data(value)) for value in node.outputs]
        else:
            try:
                spell_validly(node, self.opsets[op.domain], self.inference)
                return node.outputs
            except Inexpressible as reason:
                results = self.equivalent(node, reason)
        self.nodes.remove(node)
        self.graph.remove(node)
        return results

    def equivalent(self, node: Node, reason: Inexpressible) -> Results:
        """The results of the first rewrite that succeeds. If none does, all is as before and `reason` is raised."""
        schema = newest_schema(node.op.domain, node.op_type)
        if self._depth + 1 >= _DEEPEST or (schema and schema.missing(node.inputs)):
            raise reason
        kept = len(self.nodes)
        self._depth += 1
        try:
            for function in (*REWRITES[type(node.op)], *REWRITES[Operator]):
                try:
                    if (results := function(node.op, node, self)) is not None:
                        results = [results] if isinstance(results, Value) else results
                        if not any(value and value.is_used for value in node.outputs[len(results) :]) and (
                            node is self.origin or not any(node.outputs[len(results) :])
                        ):
                            return [*results, *[None] * len(node.outputs)][: len(node.outputs)]
                except (Inexpressible, *MALFORMED):
                    pass
                while len(self.nodes) > kept:
                    self.graph.remove(self.nodes.pop())
        finally:
            self._depth -= 1
        raise reason

    def again(
        self, node: Node, inputs: Sequence[Any] | None = None, op: Operator | None = None, **changes: Any
    ) -> Results | None:
        """The node with other inputs, another operator or other fields, or None if that changes nothing."""
        op, inputs = (op or node.op).replace(**changes), node.inputs if inputs is None else inputs
        same = len(inputs) == len(node.inputs) and all(a is b for a, b in zip(inputs, node.inputs, strict=True))
        return None if op.bodies or (same and op == node.op) else self.several(op, inputs, node.outputs)

    def inlined(self, body: Graph, node: Node) -> Results:
        """The results of a node, from the nodes of the `body` that it stands for."""
        twins: dict[Value | None, Value | None] = {None: None} | dict(zip(body.inputs, node.reads(), strict=True))
        for value in body.values:
            if value.constant is not None:
                twins[value] = twin = self.constant(value.constant)
                twin.numbers = value.numbers
        for inner in body.nodes:
            if not isinstance(inner.op, ops.Constant):
                # More runtimes have Add than Sum.
                common = ops.Add() if isinstance(inner.op, ops.Sum) and len(inner.inputs) == 2 else inner.op
                try:
                    results = self.several(common, [twins[value] for value in inner.inputs], inner.outputs)
                except Inexpressible as reason:
                    raise Inexpressible(f"of the {inner.op_type} in its definition, {reason}") from reason
                twins |= {old: new for old, new in zip(inner.outputs, results, strict=True) if old}
        outputs = iter(body.outputs)
        return [value and twins[next(outputs)] for value in node.outputs]

    def cast(self, value: Value | None, dtype: DType) -> Value:
        return value if value and dtype_of(value) == dtype else self(Cast(dtype), value)

    def dim(self, value: Value | None, axis: int) -> Value:
        """The size of one axis, as a vector."""
        if value and value.shape and isinstance(size := value.shape[axis], int):
            return self.constant([size], INT64)
        return self(Slice(), self(ops.Shape(), value), [axis], [axis + 1 or END])

    def constant(self, data: Any, dtype: DType | None = None) -> Value:
        if dtype == STRING:
            raise Inexpressible("strings are no numbers")
        return self.graph.literal(np.asarray(data, dtype), f"{self._stem}/Constant")

    def settings(self, values: Sequence[Value | None]) -> list[Any]:
        """The data of inputs that must be known, with None for those that are left out."""
        if any(value and self.data(value) is None for value in values):
            raise Inexpressible("an input must be a constant")
        return [self.data(value) for value in values]

    def _operand(self, item: Any, like: Value | None) -> Value | None:
        if item is None or isinstance(item, Value):
            return item
        if isinstance(item, np.ndarray | np.generic):
            return self.constant(item)
        return self.constant(item, INT64 if isinstance(item, list | tuple) else dtype_of(like))

    def _name(self, kind: str) -> str:
        name = self.graph.fresh_name(f"{self._stem}/{kind}")
        self.graph.model.names[name] += 0
        return name


def dtype_of(value: Value | None) -> DType:
    if value is None or value.dtype is None:
        raise Inexpressible("a type is unknown")
    return value.dtype


def shape_of(value: Value | None) -> Shape:
    if value is None or value.shape is None:
        raise Inexpressible("a rank is unknown")
    return value.shape
