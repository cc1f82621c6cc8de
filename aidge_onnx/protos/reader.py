"""ModelProto to Graph."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, SparseTensorProto
from onnx.defs import onnx_ml_opset_version

from aidge_onnx.core.builtin import GenericOperator
from aidge_onnx.core.dtypes import read_only
from aidge_onnx.core.graph import Graph, Model
from aidge_onnx.core.limits import check_nesting
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import TensorType, Type, fits
from aidge_onnx.errors import ModelError, UnsupportedError
from aidge_onnx.protos.attributes import attribute_spelling, kind_of, read_plain
from aidge_onnx.protos.changes import Form
from aidge_onnx.protos.operators import read_operator
from aidge_onnx.protos.schemas import NEWEST_OPSET, canonical, versions
from aidge_onnx.protos.spelling import GraphSpelling, NodeSpelling, ValueSpelling, residue, text
from aidge_onnx.protos.tensors import Fetch, embed, read_sparse, read_tensor, tensor_spelling, write_sparse
from aidge_onnx.protos.types import read_type


def read_model(proto: ModelProto, fetch: Fetch | None = None) -> Graph:
    """The graph has only the types of its inputs and weights. It keeps no reference to `proto`."""
    if not proto.opset_import and proto.ir_version >= 3:
        raise ModelError("The model names no opset, so its file is probably cut short. Download or export it again.")
    opsets = read_opsets(proto.opset_import) or {"": 1}
    model = Model(opsets, proto.ir_version, spelling=residue(proto, "graph", "functions"))
    for function in proto.functions:
        key = canonical(function.domain), function.name, function.overload
        model.functions[key] = type(function).FromString(function.SerializeToString())
        embed(model.functions[key], fetch)
    return read_graph(proto.graph, model, fetch)


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {canonical(text(entry.domain)): entry.version for entry in imports}
    for domain, newest in ("", NEWEST_OPSET), ("ai.onnx.ml", onnx_ml_opset_version()):
        if opsets.get(domain, 0) > newest:
            raise UnsupportedError(
                f"The model uses opset {opsets[domain]}{domain and f' of {domain}'}, and the newest that is known is "
                f"{newest}. Upgrade this package, or export the model at an older opset."
            )
    return opsets


def read_graph(proto: GraphProto, model: Model, fetch: Fetch | None = None) -> Graph:
    for name in _names(proto):  # so that no made-up name can shadow one that is read later
        model.names[name] += 0
    graph = _Reader(model, fetch).graph(proto, ChainMap())
    list(graph.all_nodes())  # ordering them finds cycles
    return graph


def subgraphs(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    """The subgraphs of these nodes, at every depth."""
    pending = [nodes]
    for group in pending:
        for body in [attribute.g for node in group for attribute in node.attribute if attribute.HasField("g")]:
            yield body
            pending.append(body.node)


def _names(proto: GraphProto) -> Iterator[str]:
    for graph in (proto, *subgraphs(proto.node)):
        yield from (item.name for items in (graph.input, graph.initializer, graph.value_info) for item in items)
        yield from (sparse.values.name for sparse in graph.sparse_initializer)
        yield from (name for node in graph.node for name in node.output)


class _Reader:
    def __init__(self, model: Model, fetch: Fetch | None) -> None:
        self.model, self.fetch = model, fetch

    def graph(self, proto: GraphProto, outer: ChainMap[str, Value]) -> Graph:
        check_nesting(len(outer.maps) - 1, "The nesting of subgraphs")
        graph, scope = Graph(text(proto.name), model=self.model), outer.new_child()
        own = scope.maps[0]
        self._weights(proto, graph, own)
        for info in proto.input:
            if info.name not in own or own[info.name].constant is None:
                own[info.name] = graph.new_value(info.name)
        for node in proto.node:  # all of them first, since nodes may be out of order
            own.update((name, graph.new_value(name)) for name in node.output if name)
        for node in proto.node:
            self._node(node, graph, scope)
        graph.inputs = [own[info.name] for info in proto.input]
        graph.outputs = [_find(scope, info.name, "is an output of the graph") for info in proto.output]
        self._declarations(proto, graph, own)
        return graph

    def _weights(self, proto: GraphProto, graph: Graph, own: MutableMapping[str, Value]) -> None:
        for tensor in proto.initializer:
            value = own[tensor.name] = graph.add_weight(tensor.name, read_tensor(tensor, self.fetch))
            value.spelling = ValueSpelling(tensor=tensor_spelling(tensor))
        for item in proto.sparse_initializer:
            sparse, embedded = read_sparse(item, self.fetch), SparseTensorProto()
            write_sparse(embedded, sparse, (tensor_spelling(item.values), tensor_spelling(item.indices)))
            dense = read_only(sparse.dense())
            value = own[item.values.name] = graph.add_weight(item.values.name, dense)
            value.spelling = ValueSpelling(sparse=(embedded.SerializeToString(), dense))

    def _declarations(self, proto: GraphProto, graph: Graph, own: Mapping[str, Value]) -> None:
        order: list[tuple[str, bytes | None]] = []
        for role in ("value_info", "output", "input"):
            for info in getattr(proto, role):
                value = own.get(info.name)
                stray = value is None or (value.spelling is not None and role in value.spelling.infos)
                if role == "value_info":
                    order.append((info.name, info.SerializeToString() if stray else None))
                if value is not None and not stray:
                    value.spelling = value.spelling or ValueSpelling()
                    value.spelling.infos[role] = info.SerializeToString()
                    value.declared = read_type(info.type) or value.declared
        for value in graph.inputs:
            if value.constant is None or _admits(value.declared, value):
                value.type = _without_zeros(value.declared)
        for value in own.values():
            if value.spelling:
                value.spelling.type = value.type
        modelled = "node", "initializer", "sparse_initializer", "input", "output", "value_info"
        graph.spelling = GraphSpelling(residue(proto, *modelled), tuple(order))

    def _node(self, proto: NodeProto, graph: Graph, scope: ChainMap[str, Value]) -> None:
        domain = canonical(proto.domain)
        reader = f"is read by node {proto.name!r}" if proto.name else f"is read by a {proto.op_type!r} node"
        attributes: dict[str, Any] = {
            item.name: self.graph(item.g, scope)
            if kind_of(item) == AttributeProto.GRAPH and not item.ref_attr_name
            else read_plain(item, self.fetch)
            for item in proto.attribute
        }
        texts = proto.name, proto.op_type, domain, proto.overload, *attributes
        if len(attributes) != len(proto.attribute) or not all(isinstance(item, str) for item in texts):
            raise ModelError(f"Node {proto.name!r} repeats an attribute, or has a name that is not UTF-8 text.")
        if domain not in self.model.opsets and versions(domain, proto.op_type):
            raise ModelError(f"The model uses {proto.op_type} but gives no opset for its domain {proto.domain!r}.")
        opset = self.model.opsets.get(domain, 1)
        inputs = [_find(scope, name, reader) if name else None for name in proto.input]
        outputs = [scope[name] if name else None for name in proto.output]
        form = Form(attributes, inputs, outputs, graph.literal, list(attributes), opset)
        if (domain, proto.op_type, proto.overload) in self.model.functions and not _is_typed(domain, proto.op_type):
            op: Any = GenericOperator(proto.op_type, domain, attributes, proto.overload)
        else:
            op = read_operator(domain, proto.op_type, opset, form)
        node = graph.add_node(op, form.inputs, form.outputs, name=proto.name)
        spellings = {item.name: attribute_spelling(item) for item in proto.attribute}
        rest = residue(proto, "input", "output", "attribute", "op_type")
        groups = (node.inputs, node.outputs) if proto.device_configurations else ()
        sharded = tuple(tuple(value.name if value else "" for value in group) for group in groups)
        node.spelling = NodeSpelling(rest, (domain, proto.op_type), opset, spellings, form.ignored, sharded)


def _is_typed(domain: str, name: str) -> bool:
    """Whether a call to a function of this name is read as an operator. A file's own function outranks a plugin."""
    return domain == "aidge_onnx" or bool(versions(domain, name))


def _find(scope: ChainMap[str, Value], name: str, role: str) -> Value:
    for names in scope.maps:
        if name in names:
            return names[name]
    raise ModelError(
        f"{name!r} {role}, but nothing produces it: it is no input, no initializer and no node's output. "
        "The file is incomplete; export it again."
    )


def _admits(declared: Type | None, weight: Value) -> bool:
    """Whether the declaration of an input is true of its default."""
    return isinstance(declared, TensorType) and declared.dtype == weight.dtype and fits(weight.tensor.dims, declared)


def _without_zeros(declared: Type | None) -> Type | None:
    """Some exporters write 0 for an input's unknown dimension."""
    if isinstance(declared, TensorType) and declared.shape:
        return TensorType(declared.dtype, tuple(dim or None for dim in declared.shape))
    return declared
