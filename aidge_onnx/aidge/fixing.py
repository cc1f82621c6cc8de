"""From any graph to one of fixed shapes that has only what Aidge spells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from aidge_onnx import ops
from aidge_onnx.aidge import rules  # noqa: F401 (it fills RULES)
from aidge_onnx.aidge.library import DTYPES
from aidge_onnx.aidge.lowering import NO_SUCH_OPERATOR, Lowering, has_form
from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.registry import REFERENCE
from aidge_onnx.compile.program import compile
from aidge_onnx.compile.specialise import Stretch
from aidge_onnx.core.dtypes import FLOAT16, FLOAT32
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.errors import InputError, UnsupportedError, printable
from aidge_onnx.inference.graph import Inference
from aidge_onnx.ops.cast import Cast
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.transforms.fixing import Shapes, specialise_whole, with_fixed_inputs


@dataclass(frozen=True)
class Fixed:
    graph: Graph
    outputs: list[str]
    """The names that the outputs of `graph` must have. Several may be one value, or an input, or a weight."""


def fix(graph: Graph, shapes: Shapes | None = None) -> Fixed:
    """Raises UnsupportedError with every node that has no exact form."""
    source = _with_fixed_inputs(graph, shapes)
    fixing = _Fixing(source)
    fixing.run()
    if fixing.blockers:
        raise UnsupportedError(
            "Eclipse Aidge has no exact form for:\n"
            + "".join(f"  {what}: {printable(why)}\n" for what, why in fixing.blockers)
            + "Give it the part of the model without these, which `graph.extract` cuts out."
        )
    fixing.graph.prune()
    return Fixed(fixing.graph, [value.name for value in source.outputs])


def _with_fixed_inputs(graph: Graph, shapes: Shapes | None) -> Graph:
    graph = with_fixed_inputs(graph, shapes)
    if open_inputs := [value for value in graph.inputs if value.dtype is not None and not value.is_static]:
        example = ", ".join(f"{value.name!r}: (...)" for value in open_inputs)
        raise InputError(
            f"Aidge needs fixed shapes, but there are open dimensions in {', '.join(map(repr, open_inputs))}. "
            f"Give their sizes with shapes={{{example}}}."
        )
    return graph


class _Fixing:
    def __init__(self, source: Graph) -> None:
        self.source, self.graph, self.inference = source, Graph(source.name), Inference()
        self.blockers: dict[tuple[str, str], None] = {}
        self.is_whole = True
        self._copies: dict[Value, Value] = {}
        self._widened: dict[Value, Value] = {}

    def run(self) -> None:
        source = self.source
        self.graph.inputs = [self.graph.new_value(value.name, value.type) for value in source.inputs]
        for value in source.inputs:
            if value.dtype not in DTYPES:
                self.blockers[f"the input {value.name!r}", f"Aidge has no tensors of {value.type}"] = None
        stretch = self._specialise()
        inputs = dict(zip(source.inputs, self.graph.inputs, strict=True))
        self._copies = {copy: inputs[value] for copy, value in zip(stretch.graph.inputs, stretch.inputs, strict=True)}
        lasts = {node.origin: node for node in stretch.graph.nodes}
        for node in stretch.graph.nodes:
            self._lower(node, is_last=lasts[node.origin] is node)
        if not (self.is_whole or self.blockers):
            self.blockers["the graph", "the shape of one of its values depends on data"] = None
        if self.blockers:
            return
        results = inputs | {value: self.graph.literal(data, value.name) for value, data in stretch.folded.items()}
        results |= {value: self._copy(copy) for value, copy in zip(stretch.outputs, stretch.graph.outputs, strict=True)}
        types = {value: copy.type for value, copy in zip(stretch.outputs, stretch.graph.outputs, strict=True)}
        for value in source.outputs:
            result = results.get(value) or self._copy(value)
            if result.dtype not in DTYPES:
                self.blockers[f"the output {value.name!r}", f"Aidge has no tensors of {result.type}"] = None
            elif types.get(value, result.type) != result.type:
                result = self._cast(result, Cast(FLOAT16))
            self.graph.add_output(result)

    def _specialise(self) -> Stretch:
        """All of the graph that has types before the data is there. If that is not the whole, there is a blocker."""
        options = Options(REFERENCE, training=True)  # which fuses no nodes
        types = {value: value.type for value in self.source.inputs}
        whole = specialise_whole(self.source, lambda graph: compile(graph, types, options).stretch)
        for item in whole.unsupported:
            self._block(item.node, item.reason)
        named = {what for what, _ in self.blockers}
        for node in whole.cut_off:
            if not (has_form(node) or node.describe() in named):
                self._block(node, NO_SUCH_OPERATOR)
        self.is_whole = not whole.cut_off
        return whole.stretch

    def _lower(self, node: Node, is_last: bool) -> None:
        """`is_last` says that it ends the work of a node of the user's graph, whose name it then takes."""
        origin = node.origin or node
        b = Lowering(node, self.graph, self.inference)
        try:
            results = self._results(node, b)
        except Inexpressible as reason:
            self._block(node, str(reason))
            results = [value and self.graph.new_value(self.graph.fresh_name("_"), value.type) for value in node.outputs]
        self._copies |= {old: new for old, new in zip(node.outputs, results, strict=True) if old and new}
        made = {new.producer: None for new in results if new and new.producer in b.nodes}
        if is_last and (heir := next(iter(made), None)):
            heir.name = origin.name
        for old, new in zip(node.outputs, results, strict=True):
            if old and new and new.producer in made and old.name not in self.graph:
                new.name = old.name

    def _results(self, node: Node, b: Lowering) -> Sequence[Value | None]:
        op = node.op
        if node.origin and node.origin.op.bodies:
            raise Inexpressible("Aidge has no loops, and no branches that data decides")
        if op.is_random(node.inputs):
            raise Inexpressible("its results are random")
        if not all(value.is_static for value in node.results):
            raise Inexpressible("its result is not a tensor whose shape is known before the data is")
        if isinstance(op, ops.QuantizeLinear | ops.BitCast) and any(v.dtype == FLOAT16 for v in node.reads()):
            raise Inexpressible("Aidge cannot compute it in float16")
        inputs = [value and self._wide(self._copy(value)) for value in node.inputs]
        if isinstance(op, ops.CastLike):
            op, inputs = Cast(node.results[0].tensor.dtype), inputs[:1]
        wanted = [value if value and (value.is_used or isinstance(op, ops.Split)) else None for value in node.outputs]
        return b.several(op, inputs, wanted)

    def _copy(self, value: Value) -> Value:
        if value not in self._copies:
            copy = self._copies[value] = self.graph.add_weight(self.graph.fresh_name(value.name), value.constant)
            copy.implicit = value.implicit
        return self._copies[value]

    def _wide(self, value: Value) -> Value:
        """Few of Aidge's kernels take float16, and its rounding is biased. So it stays float32 until an output."""
        if value.dtype == FLOAT16 and value not in self._widened:
            self._widened[value] = self._cast(value, Cast(FLOAT32))
        return self._widened.get(value, value)

    def _cast(self, value: Value, op: Cast) -> Value:
        if value.constant is not None:
            return self.graph.add_weight(self.graph.fresh_name(value.name), value.constant.astype(op.to))
        node = self.graph.add_node(op, [value], [self.graph.fresh_name(f"{value.name}/Cast")])
        self.inference.node(node)
        return node.results[0]

    def _block(self, node: Node, reason: str) -> None:
        self.blockers[node.describe(), reason] = None
