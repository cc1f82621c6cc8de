"""From a graph to blocks of calls, or to a list of all that stands in the way."""

from __future__ import annotations

from collections.abc import Sequence

from aidge_onnx import ops
from aidge_onnx.check.subjects.dump.names import file_names
from aidge_onnx.compile.nested import Nested
from aidge_onnx.compile.unrolling import unrolled
from aidge_onnx.core.dtypes import FLOAT16, FLOAT32, dtype_name
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import TensorType
from aidge_onnx.errors import MALFORMED
from aidge_onnx.export_c import rules  # noqa: F401 (it fills RULES)
from aidge_onnx.export_c.builder import RULES, Builder
from aidge_onnx.export_c.calls import Block
from aidge_onnx.export_c.encodings import encodings_of
from aidge_onnx.export_c.network import Port
from aidge_onnx.export_c.padding import absorb_pads
from aidge_onnx.export_c.refusals import Refusals, reason_for_no_rule
from aidge_onnx.export_c.rules.cast import widened
from aidge_onnx.export_c.syntax import C_TYPES, Refused, c_type, identifiers
from aidge_onnx.export_c.tensors import Order, Storage, Tensor, channels_last, require_addressable
from aidge_onnx.transforms.fixing import Shapes, specialise_whole, with_fixed_inputs


class Lowering:
    """`reserved` are identifiers that no input or output may have."""

    def __init__(self, graph: Graph, shapes: Shapes | None, reserved: Sequence[str]) -> None:
        source = with_fixed_inputs(graph, shapes)
        self._declared = {v.name: v.declared.shape for v in graph.outputs if isinstance(v.declared, TensorType)}
        self._source, self._reserved, self._keys = source, reserved, file_names(source)
        self.inputs: list[tuple[Port, Tensor]] = []
        self.outputs: list[tuple[Port, Tensor]] = []
        self.blocks: list[Block] = []
        self._tensors: dict[Value, Tensor] = {}
        self._traced: set[Storage] = set()
        self._refusals = Refusals(source)

    def run(self) -> Lowering:
        source = self._source
        whole = specialise_whole(source, lambda graph: unrolled(graph, lambda op: type(op) in RULES))
        self._refusals.add_untyped(whole)
        stretch = self._stretch = whole.stretch
        self._copies = dict(zip(stretch.inputs, stretch.graph.inputs, strict=True))
        self._copies |= zip(stretch.outputs, stretch.graph.outputs, strict=True)
        self._take_inputs()
        absorb_pads(stretch.graph)
        self._orders = _wished_orders(stretch.graph)
        fused: set[Node] = set()
        for node in stretch.graph.nodes:
            if node not in fused:
                fused.update(self._lower(node))
        if whole.cut_off and not self._refusals:
            self._refusals.add(whole.cut_off[0], "it reads a tensor whose shape depends on data")
        if not self._refusals:
            self._give_outputs()
        if self._refusals:
            raise self._refusals.error()
        return self

    def _port(self, value: Value, x: Tensor, copy: Value | None, identifier: str = "") -> Port:
        encodings, remarks = encodings_of(copy, value.exponent) if copy else set(), []
        encoding = next(iter(encodings)) if len(encodings) == 1 else None
        if encodings and not encoding:
            remarks.append("holds codes, but has no single scale: see the model for what they stand for")
        declared = self._declared.get(value.name) or ()
        if any(isinstance(said, int) and said != size for said, size in zip(declared, x.shape, strict=False)):
            remarks.append(f"has the shape {list(x.shape)}, though the model declares {list(declared)}")
        return Port(value.name, self._keys.get(value.name, ""), x.dtype, x.shape, encoding, identifier, remarks)

    def _take_inputs(self) -> None:
        values = [value for value in self._source.inputs if value.is_static]
        for value, name in zip(values, identifiers("in", (v.name for v in values), self._reserved), strict=True):
            try:
                x = Tensor.new(value.tensor.dtype, value.tensor.dims)
            except Refused as reason:
                self._refusals.add(f"the input {value.name!r}", str(reason))
                continue
            x.storage.port = name
            self._traced.add(x.storage)
            self._tensors[self._copies.get(value, value)] = x
            self.inputs.append((self._port(value, x, self._copies.get(value), name), x))

    def _give_outputs(self) -> None:
        """An output is computed where the caller wants it if it lies so, and is otherwise copied there at once."""
        values = self._source.outputs
        for value, name in zip(values, identifiers("out", (v.name for v in values), self._reserved), strict=True):
            copy = self._copies.get(value)
            folded = self._stretch.folded.get(value)
            y = x = self._tensor(copy or value) if folded is None else Tensor.constant(folded)
            if x.dtype not in C_TYPES:
                self._refusals.add(f"the output {value.name!r}", f"C has no tensors of {dtype_name(x.dtype)}")
                continue
            if not (x.storage.is_in_arena and x.is_packed() and x.size == x.storage.size):
                y, block = Tensor.new(x.dtype, x.shape), Block(value.name)
                Builder(None, block, {}).copy(x, y)
                makers = [i for i, each in enumerate(self.blocks) if _writes(each, x.storage)]
                self.blocks.insert(makers[-1] + 1 if makers else len(self.blocks), block)
            y.storage.port = name
            self.outputs.append((self._port(value, y, copy, name), y))

    def _tensor(self, value: Value) -> Tensor:
        if value not in self._tensors:
            assert value.constant is not None
            self._tensors[value] = Tensor.constant(value.constant)
        return self._tensors[value]

    def _lower(self, node: Node) -> list[Node]:
        """Add its block, and return the nodes that this works for."""
        origin = node.origin or node
        block = Block(origin.name or next((value.name for value in origin.results), ""))
        b = Builder(node, block, self._orders)
        try:
            results = self._results(node, b)
        except Refused as reason:
            self._refusals.add(node, str(reason))
            results = list(map(_stand_in, b.nodes[-1].outputs))
        except MALFORMED as error:
            raise NodeError.at(node, error) from error
        block.nodes = list(dict.fromkeys(each for fused in b.nodes for each in fused.origins))
        made = {value: x for value, x in zip(b.nodes[-1].outputs, results, strict=False) if value and x}
        self._tensors |= made
        traced = []
        for value, x in made.items():
            shown = self._stretch.origins.get(value)
            is_news = x.size and not x.is_constant and x.storage not in self._traced
            if shown and shown.graph is self._source and value.is_used and is_news:
                traced.append((shown, value, x))
        self._traced.update(x.storage for *_, x in traced)
        # An output is traced at the end, as the caller gets it.
        block.traced = [(self._port(shown, x, value), x) for shown, value, x in traced if not shown.is_output]
        self.blocks.append(block)
        return b.nodes

    def _results(self, node: Node, b: Builder) -> Sequence[Tensor | None]:
        op, rule = node.op, RULES.get(type(node.op))
        if isinstance(op, Nested) and op.inner:
            raise Refused(self._refusals.reason_for_nested(node))
        if op.is_random(node.inputs):
            raise Refused("its results are random")
        if not all(value.is_static for value in node.results):
            raise Refused("its result is not a tensor whose shape is known before the data is")
        if rule is None:
            raise Refused(reason_for_no_rule(op))
        if not all(value in self._tensors or value.constant is not None for value in node.reads()):
            return []  # an earlier node was refused
        inputs = [self._tensor(value) if value else None for value in node.inputs]
        for value in node.results:
            c_type(value.tensor.dtype)
            require_addressable(value.tensor.dtype, value.tensor.dims)
        if not any(value.tensor.size for value in node.results):
            return list(map(_stand_in, node.outputs))
        first = next(iter(inputs), None)
        if first is None or first.dtype in rule.dtypes:
            return rule.results(b, op, inputs)
        if first.dtype == FLOAT16 and FLOAT32 in rule.dtypes:
            return widened(b, rule, op, inputs)
        raise Refused(f"it has no kernel for {dtype_name(first.dtype)}")


def _stand_in(value: Value | None) -> Tensor | None:
    if not (value and value.is_static):
        return None
    dims = value.tensor.dims
    return Tensor(Storage(value.tensor.dtype, value.tensor.size), dims, (0,) * len(dims))


def _writes(block: Block, storage: Storage) -> bool:
    return any(y.storage is storage for call in block.calls for y in call.writes)


def _wished_orders(graph: Graph) -> dict[Value, Order]:
    """From the outputs backwards, so that whoever is free to choose an order spares a later node its copy."""
    orders = {value: tuple(range(len(value.tensor.dims))) for value in graph.outputs if value.is_static}
    for node in reversed(graph.nodes):
        rule, order = RULES.get(type(node.op)), next(filter(None, map(orders.get, node.results)), None)
        for value in node.reads():
            rank = len(value.shape or ())
            if isinstance(node.op, ops.Transpose) and order:
                orders.setdefault(value, tuple((node.op.perm or range(rank)[::-1])[axis] for axis in order))
            elif rule and rule.wish == "channels last" and rank > 2 and value is node.inputs[0]:
                orders[value] = channels_last(rank)
            elif rule and rule.wish == "as its result" and order and len(order) == rank:
                orders.setdefault(value, order)
    return orders
