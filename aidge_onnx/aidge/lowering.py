"""Writing a node with the operators that Aidge has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeVar

from aidge_onnx.aidge.spellings import WRITTEN, spelling_of
from aidge_onnx.core.fields import comparable
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import placeholder
from aidge_onnx.errors import MALFORMED
from aidge_onnx.inference.folding import fold
from aidge_onnx.inference.graph import Inference
from aidge_onnx.ops.control_flow import If
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.protos.functions import called_function, has_standard_body
from aidge_onnx.transforms.opsets import equivalents  # noqa: F401 (it fills REWRITES)
from aidge_onnx.transforms.opsets.rewrites import REWRITES, Draft, Results

Rule: TypeAlias = Callable[[Any, Node, "Lowering"], Value | Results | None]
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[type[Operator], Rule] = {}
NO_SUCH_OPERATOR = "Aidge has no such operator, and none of its own are known to stand for it"

_OPSET = 12
"""The equivalents take Aidge for an opset so old that QuantizeLinear and DequantizeLinear are written as formulas."""
_DEEPEST = 16


def rule(*op_classes: type[Operator]) -> Callable[[_Rule], _Rule]:
    """Register `function(op, node, lowering)`. Such an operator reaches Aidge only as its rule hands it to `native`.

    The rule for `Operator` is tried on any node after its own. A rule declines as a rewrite for another opset does.
    """

    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(op_classes, function))
        return function

    return register


def has_form(node: Node) -> bool:
    """Whether a node may be written, folded or inlined, as far as that can be told without types."""
    op, kind = node.op, type(node.op)
    may_vanish = op.type_inputs or isinstance(op, If) or called_function(node)
    return bool(kind in RULES or kind in WRITTEN or REWRITES.get(kind) or has_standard_body(op) or may_vanish)


class Lowering(Draft):
    """Adds to `graph` the nodes that stand for `origin`. All shapes are fixed, and what is constant is folded.

    What a failed attempt leaves behind is dead, and goes when the graph is pruned.
    """

    def __init__(self, origin: Node, graph: Graph, inference: Inference) -> None:
        super().__init__(origin, defaultdict(lambda: 1, {"": _OPSET}), inference)
        self.graph = graph
        self._open: list[Hashable] = []

    def several(self, op: Operator, inputs: Sequence[Any], wanted: Sequence[object]) -> Results:
        node = self._typed(op, [self._known_if_empty(item) for item in inputs], wanted)
        if not any(value.tensor.size for value in node.results):
            return [value and self.constant(placeholder(value.tensor)) for value in node.outputs]
        if (constants := fold(node)) is not None:
            return [value and self.constant(data) for value, data in zip(node.outputs, constants, strict=True)]
        task = op, tuple(value and (value.type, comparable(self.inference.small(value))) for value in node.inputs)
        if task in self._open or len(self._open) >= _DEEPEST:
            raise Inexpressible("its equivalents lead in a circle")
        self._open.append(task)
        try:
            return self._first_form(node)
        finally:
            self._open.pop()

    def native(self, op: Operator, *inputs: Any) -> Value:
        """The result of one node that goes to Aidge as it is."""
        return self.natives(op, inputs, 1)[0]

    def natives(self, op: Operator, inputs: Sequence[Any], outputs: int) -> list[Value]:
        node = self._typed(op, inputs, [True] * outputs)
        spelling_of(node)
        self.nodes.append(node)
        return node.results

    def _known_if_empty(self, item: Any) -> Any:
        return self.constant(placeholder(item.tensor)) if isinstance(item, Value) and not item.tensor.size else item

    def _typed(self, op: Operator, inputs: Sequence[Any], wanted: Sequence[object]) -> Node:
        like = next((item for item in reversed(inputs) if isinstance(item, Value)), None)
        operands = [self._operand(item, like) for item in inputs]
        node = self.graph.add_node(op, operands, [None if item is None else self._name(op.op_type) for item in wanted])
        self.inference.node(node)
        if not all(value.is_static for value in node.results):
            raise Inexpressible("the shape of its result is not fixed")
        return node

    def _first_form(self, node: Node) -> Results:
        kind, reasons = type(node.op), []
        for function in (RULES.get(kind, _as_it_is), RULES[Operator], *REWRITES[kind], *REWRITES[Operator]):
            try:
                found = function(node.op, node, self)
            except (Inexpressible, NodeError, *MALFORMED) as reason:
                reasons.append(reason)
                continue
            results = [*([found] if isinstance(found, Value) else found or ()), *[None] * len(node.outputs)]
            if all(not old or (new and new.type == old.type) for old, new in zip(node.outputs, results, strict=False)):
                return results[: len(node.outputs)]
        raise Inexpressible(str(reasons[0]) if reasons else "Aidge has no form for these attributes and outputs")


def _as_it_is(op: Operator, node: Node, b: Lowering) -> Results:
    if type(op) not in WRITTEN:
        raise Inexpressible(NO_SUCH_OPERATOR)
    return b.natives(op, node.inputs, len(node.outputs))


def dims(value: Value | None) -> tuple[int, ...]:
    if value is None:
        raise Inexpressible("an input is missing")
    return value.tensor.dims
