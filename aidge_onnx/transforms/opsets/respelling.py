"""The pass that leaves only what given opsets can spell."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import aidge_onnx.transforms.opsets.equivalents  # noqa: F401
from aidge_onnx.core.builtin import Constant, GenericOperator
from aidge_onnx.core.fields import comparable
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.limits import check_nesting
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import TensorType
from aidge_onnx.inference.graph import Inference
from aidge_onnx.inference.proven import Named, nameless, proven_types
from aidge_onnx.ops.composite import MICROSOFT, Composite
from aidge_onnx.ops.control_flow import Scan
from aidge_onnx.ops.experimental import SimplifiedLayerNormalization
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.protos.functions import called_function, function_body
from aidge_onnx.protos.operators import spell
from aidge_onnx.protos.writer import write_function
from aidge_onnx.transforms.opsets.functions import Functions, fits
from aidge_onnx.transforms.opsets.rewrites import Draft
from aidge_onnx.transforms.opsets.validity import spell_validly
from aidge_onnx.transforms.surgery import drop_orphans, substitute


class Respelling:
    """Edits graphs in place. `blockers` lists the nodes that have no equivalent, each with the reason."""

    def __init__(
        self, opsets: Mapping[str, int], inference: Inference, functions: Functions | None, *, standard: bool = False
    ) -> None:
        self.opsets, self.inference = opsets, inference
        self.standard = standard
        """onnxruntime's own operators count as ones that cannot be spelled."""
        self.functions = functions
        """Gathers the model's functions at the new opset. None if the opset stays, and they with it."""
        self.blockers: list[str] = []
        self._calls: dict[Any, tuple[str, bool]] = {}

    def graph(self, graph: Graph, within: str = "", depth: int = 0) -> None:
        """`graph` must have been typed by the inference. `within` says where it is, for messages."""
        nodes = list(graph.all_nodes())
        graph.model.names.update(dict.fromkeys((node.name for node in nodes), 0))  # new nodes are named as values
        released: list[Value | None] = []
        absorbed: set[tuple[Node, Value]] = set()
        for node in nodes:
            try:
                if isinstance(node.op, GenericOperator) and called_function(node):
                    self._call(node, depth)
                    continue
                released += node.inputs
                _state_shapes(node, self.opsets)
                for written in self._spellable(node):
                    kept = set(spell(written, self.opsets[written.op.domain]).inputs)
                    absorbed.update((written, value) for value in written.inputs if value and value not in kept)
            except Inexpressible as reason:
                self.blockers.append(f"{node.describe()}{within}: {reason}")
        if not self.blockers:
            drop_orphans(released)
            _hide(absorbed)

    def _spellable(self, node: Node) -> Sequence[Node]:
        """The node, or those that have replaced it."""
        draft = Draft(node, self.opsets, self.inference)
        if self.standard and is_onnxruntimes(node.op.domain, node.op_type):
            results = draft.inlined(_definition(node), node)
        else:
            try:
                spell_validly(node, self.opsets[node.op.domain], self.inference)
                return [node]
            except Inexpressible as reason:
                results = draft.equivalent(node, reason)
        constants = {value for value in results if value and value.implicit and not value.is_used}
        substitute(node, results, constants | {value for new in draft.nodes for value in new.results})
        if (heir := next((value.producer for value in results if value), None)) in draft.nodes and heir:
            heir.name = node.name
            heir.spelling = node.spelling and dataclasses.replace(node.spelling, operator=("", ""))
        return draft.nodes

    def _call(self, node: Node, depth: int) -> None:
        if self.functions is None:
            return
        check_nesting(depth, "The nesting of functions, which may not call themselves,")
        constants = [self.inference.small(value) for value in node.inputs]
        types = tuple((value and nameless(value.type)) or bool(value) for value in node.inputs)
        key = node.op, types, comparable(tuple(constants)), tuple(map(bool, node.outputs))
        if key not in self._calls:
            self._calls[key] = self._convert(node, self.functions, depth)
        name, is_specialised = self._calls[key]
        assert isinstance(node.op, GenericOperator)
        node.op = dataclasses.replace(node.op, name=name, attributes={} if is_specialised else node.op.attributes)
        if is_specialised:
            node.inputs, node.outputs = list(filter(None, node.inputs)), tuple(node.results)

    def _convert(self, call: Node, functions: Functions, depth: int) -> tuple[str, bool]:
        """The function that this call needs at the new opset: its own if no node changes, or else one made for it."""
        template, body = called_function(call), function_body(call, prune=False)
        assert template and body
        actuals = dict(zip(body.inputs, filter(None, call.inputs), strict=True))
        known = {
            formal: data for formal, actual in actuals.items() if (data := self.inference.small(actual)) is not None
        }
        for formal, actual in actuals.items():
            formal.type = nameless(actual.type)
        usual = Inference()
        usual.folded.update(known)
        usual.graph(body)
        opsets = {**self.opsets, **body.model.opsets, "": self.opsets[""]}
        before, blockers = write_function(body, {**opsets, **body.model.opsets}), len(self.blockers)
        outer = self.opsets, self.inference
        with proven_types(body, Named, known) as self.inference:
            self.opsets = opsets
            self.graph(body, f" in the function {template.name!r}", depth + 1)
        self.opsets, self.inference = outer
        if len(self.blockers) > blockers or self.blockers:
            return template.name, False
        after = write_function(body, opsets)
        if after == before and fits(template, opsets[""]):
            return functions.add(template), False
        return functions.add(template, after), True


def is_onnxruntimes(domain: str, op_type: str) -> bool:
    return domain.startswith(MICROSOFT) or (not domain and op_type == SimplifiedLayerNormalization.onnx_name)


def _definition(node: Node) -> Graph:
    if not isinstance(node.op, Composite):
        raise Inexpressible(getattr(node.op, "problem", None) or "it has no definition in standard operators")
    if not all(value.type for value in node.reads()):
        raise Inexpressible("the type of an input is not known")
    try:
        body = function_body(node)
    except NodeError as error:
        raise Inexpressible(str(error.__cause__ or error)) from error
    assert body
    return body


def _state_shapes(node: Node, opsets: Mapping[str, int]) -> None:
    """onnxruntime needs the ranks of a Scan's results, and ONNX infers less at older opsets."""
    if isinstance(node.op, Scan) and opsets[""] < node.graph.model.opsets.get("", 0):
        for value in node.op.body.outputs:
            is_stated = isinstance(value.declared, TensorType) and value.declared.shape is not None
            if value.spelling and not is_stated:
                value.spelling = dataclasses.replace(value.spelling, type=None)


def _hide(absorbed: set[tuple[Node, Value]]) -> None:
    """Leave out of the file the constants that all their readers now spell as attributes."""
    for value in {value for _, value in absorbed}:
        if not value.is_output and all((reader, value) in absorbed for reader, _ in value.uses):
            if value.producer and isinstance(value.producer.op, Constant):
                substitute(value.producer, [value.graph.literal(value.constant)])
            value.implicit = True
