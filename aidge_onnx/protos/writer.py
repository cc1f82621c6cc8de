"""Graph to ModelProto."""

from collections.abc import Mapping
from itertools import zip_longest

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from aidge_onnx.core.builtin import GenericOperator
from aidge_onnx.core.dtypes import FLOAT64, Array, onnx_code
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.errors import MALFORMED, ModelError, UnsupportedError
from aidge_onnx.protos.attributes import write_plain
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.protos.operators import spell, spelling_of
from aidge_onnx.protos.schemas import NEWEST_OPSET, canonical, schema_at
from aidge_onnx.protos.spelling import GraphSpelling, ValueSpelling, text
from aidge_onnx.protos.tensors import Store, write_tensor
from aidge_onnx.protos.types import write_type


def write_model(graph: Graph, store: Store | None = None) -> ModelProto:
    """The graph's model must have an IR version, and an opset for the domain of every node."""
    opsets, ir_version = graph.model.opsets, graph.model.ir_version or 0
    proto = ModelProto.FromString(graph.model.spelling or ModelProto(producer_name="aidge_onnx").SerializeToString())
    # Below IR 4 an initializer must be an input too, but a file that broke this rule is left as it was.
    writer = Writer(graph, opsets, ir_version, store, keep_unlisted=proto.ir_version < 4)
    proto.ir_version = ir_version
    write_opsets(proto, opsets)
    for entry in [entry for entry in proto.opset_import if canonical(text(entry.domain)) not in opsets]:
        proto.opset_import.remove(entry)
    proto.functions.extend(graph.model.functions.values())
    writer.graph(proto.graph, graph)
    return proto


def write_function(body: Graph, opsets: Mapping[str, int]) -> FunctionProto:
    """A function's inputs, outputs and nodes."""
    proto, outside = GraphProto(), Graph(model=body.model)
    Writer(outside, opsets, ir_version=3).graph(proto, body)  # as in a subgraph of IR 3, constants must be nodes
    inputs, outputs = ([value.name for value in values] for values in (body.inputs, body.outputs))
    return FunctionProto(input=inputs, output=outputs, node=proto.node)


def write_opsets(proto: ModelProto | FunctionProto, opsets: Mapping[str, int]) -> None:
    """Bring the imports up to date, keeping their order and spelling."""
    listed = {canonical(text(entry.domain)): entry.version for entry in proto.opset_import}
    for entry in proto.opset_import:
        domain = canonical(text(entry.domain))
        if opsets.get(domain, listed[domain]) != listed[domain]:
            entry.version = opsets[domain]
    for domain, version in opsets.items():
        if domain not in listed:
            proto.opset_import.add(domain=domain, version=version)


class Writer:
    def __init__(
        self,
        root: Graph,
        opsets: Mapping[str, int],
        ir_version: int,
        store: Store | None = None,
        *,
        keep_unlisted: bool = False,
    ) -> None:
        self.root, self.opsets, self.ir_version, self.store = root, opsets, ir_version, store
        self.keep_unlisted = keep_unlisted
        self._names = Graph()
        self._names.model.names = root.model.names.copy()
        self._literals: dict[Graph, dict[Value, str]] = {}

    def graph(self, proto: GraphProto, graph: Graph) -> None:
        spelling: GraphSpelling = graph.spelling or GraphSpelling(b"", ())
        proto.MergeFromString(spelling.residue)
        if text(proto.name) != graph.name:
            proto.name = graph.name
        literals = self._literals[graph] = {}
        for node in graph.nodes:
            self.node(proto.node.add(), node)
        for role, values in (("input", graph.inputs), ("output", graph.outputs)):
            for value in values:
                _declare(getattr(proto, role).add(), value, role, required=graph is self.root)
        weights = {
            value: value.name
            for value in graph.values
            if value.constant is not None and not value.producer and (not value.implicit or value.is_output)
        }
        for value, name in (weights | literals).items():
            self._weight(proto, value, name)
        _describe(proto, graph, spelling)

    def node(self, proto: NodeProto, node: Node) -> None:
        op, opset = node.op, self.opsets[node.op.domain]
        try:
            form = spell(node, opset)
        except Inexpressible as reason:
            raise UnsupportedError(f"Cannot write {node.describe()} at opset {opset}, where {reason}.") from reason
        spelling, schema = spelling_of(node), schema_at(op.domain, op.op_type, opset)
        proto.MergeFromString(node.spelling.residue if node.spelling else b"")
        proto.op_type = op.op_type
        overload = op.overload if isinstance(op, GenericOperator) else ""
        for field, old, new in (
            ("name", proto.name, node.name),
            ("domain", canonical(proto.domain), op.domain),
            ("overload", proto.overload, overload),
        ):
            if old != new:
                setattr(proto, field, new)
        if tuple(form.inputs) != node.inputs or spelling is None:
            while form.inputs and form.inputs[-1] is None:
                form.inputs.pop()
        proto.input.extend(self._name(value) for value in form.inputs)
        proto.output.extend(value.name if value else "" for value in form.outputs)
        if node.spelling and node.spelling.sharded:
            _update_sharding(proto, node)
        for name, value in form.attributes.items():
            attribute, spelled = proto.attribute.add(), spelling.attributes.get(name) if spelling else None
            if isinstance(value, Graph):
                attribute.MergeFromString(spelled.residue if spelled else b"")
                attribute.name, attribute.type = name, AttributeProto.GRAPH
                self.graph(attribute.g, value)
            else:
                kind = schema.attribute_types.get(name) if schema and not isinstance(op, GenericOperator) else None
                try:
                    write_plain(attribute, name, value, kind, spelled, self.store)
                except MALFORMED as error:
                    raise NodeError.at(node, f"opset {opset} cannot hold its {name}: {error}") from error

    def _name(self, value: Value | None) -> str:
        if value is None:
            return ""
        if value.graph not in self._literals:
            raise ModelError(f"{value.name!r} belongs to another graph than the node that reads it.")
        if not value.implicit:
            return value.name
        literals = self._literals[value.graph]
        if value not in literals:
            listed = value.name in value.graph and value.graph.value(value.name) is value
            literals[value] = value.name if listed else self._names.new_value(self._names.fresh_name(value.name)).name
        return literals[value]

    def _weight(self, proto: GraphProto, value: Value, name: str) -> None:
        assert value.constant is not None
        spelling: ValueSpelling = value.spelling or ValueSpelling()
        if spelling.sparse and spelling.sparse[1] is value.constant:
            sparse = proto.sparse_initializer.add()
            sparse.MergeFromString(spelling.sparse[0])
            sparse.values.name = name
            return
        never_listed = self.keep_unlisted and spelling.tensor and "input" not in spelling.infos
        unlisted = self.ir_version < 4 and not value.is_input and not never_listed
        if unlisted and value.graph is not self.root:
            for node in reversed(self._constant(name, value.constant)):
                proto.node.insert(0, node)
            return
        write_tensor(proto.initializer.add(name=name), value.constant, spelling.tensor, self.store)
        if unlisted:
            proto.input.add(name=name, type=write_type(value.type))

    def _constant(self, name: str, data: Array) -> list[NodeProto]:
        """Before opset 9 a Constant holds only floats, so other numbers are cast from those."""
        opset, node = self.opsets.get("", NEWEST_OPSET), NodeProto(op_type="Constant", output=[name])
        if (schema := schema_at("", "Constant", opset)) is None or schema.takes(data.dtype, 0, output=True):
            write_plain(node.attribute.add(), "value", data)
            return [node]
        if data.dtype.kind not in "biu" or (wide := data.astype(FLOAT64)).ravel().tolist() != data.ravel().tolist():
            raise UnsupportedError(
                f"Cannot write the constant {name!r} in a function or in a subgraph of IR version 3, since opset "
                f"{opset} has no Constant that holds it. Use a later opset."
            )
        floats = self._names.new_value(self._names.fresh_name(name)).name
        return [*self._constant(floats, wide), helper.make_node("Cast", [floats], [name], to=onnx_code(data.dtype))]


def _update_sharding(proto: NodeProto, node: Node) -> None:
    """Each specification follows its tensor's successor, and goes if there is none or the node was rewritten."""
    groups = zip(node.spelling.sharded, (node.inputs, node.outputs), strict=True)
    successors = {old: new for names, values in groups for old, new in zip_longest(names, values)}
    written = {*proto.input, *proto.output}
    for specs in (configuration.sharding_spec for configuration in proto.device_configurations):
        for position in reversed([i for i, spec in enumerate(specs) if spec.tensor_name in successors]):
            if spelling_of(node) and (value := successors[specs[position].tensor_name]) and value.name in written:
                specs[position].tensor_name = value.name
            else:
                del specs[position]


def _declare(proto: ValueInfoProto, value: Value, role: str, *, required: bool = False) -> None:
    spelling: ValueSpelling = value.spelling or ValueSpelling()
    proto.MergeFromString(spelling.infos.get(role, b""))
    proto.name = value.name
    if role in spelling.infos and value.type == spelling.type:
        return
    if (type := value.type or value.declared) is not None:
        proto.type.CopyFrom(write_type(type))
    elif required:
        raise UnsupportedError(
            f"The type of the graph's {role} {value.name!r} cannot be inferred, and ONNX requires it. "
            "Set its `declared` type, or give the operator that produces it an `infer` method."
        )


def _describe(proto: GraphProto, graph: Graph, spelling: GraphSpelling) -> None:
    """Write the value_info entries that the source had, in its order, for the values that are left."""
    spelled = (value for value in graph.values if value.spelling and not value.implicit)
    described = {value.name: value for value in spelled if "value_info" in value.spelling.infos}
    for name, stray in spelling.value_info:
        if stray is not None and (name in described or name not in graph):
            proto.value_info.add().MergeFromString(stray)
        elif stray is None and name in described:
            _declare(proto.value_info.add(), described[name], "value_info")
    listed = {name for name, _ in spelling.value_info}
    for name, value in described.items():
        if name not in listed:  # it was renamed
            _declare(proto.value_info.add(), value, "value_info")
