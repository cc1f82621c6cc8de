"""ONNX's own verdict on each node, as it will be written."""

from onnx import AttributeProto, GraphProto, NodeProto

from aidge_onnx.core.builtin import Constant, GenericOperator
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import Type
from aidge_onnx.errors import MALFORMED, AidgeError
from aidge_onnx.inference.graph import Inference
from aidge_onnx.inference.node import ONNX_ERRORS, cause_of, infer_by_onnx, small_constant
from aidge_onnx.inference.proven import Named
from aidge_onnx.ops.control_flow import any_shape
from aidge_onnx.protos.attributes import write_plain
from aidge_onnx.protos.changes import Form, Inexpressible
from aidge_onnx.protos.functions import called_function
from aidge_onnx.protos.operators import spell, spelling_of
from aidge_onnx.protos.schemas import NEWEST_OPSET, schema_at
from aidge_onnx.protos.types import write_type


class Checked(Named):
    """Gathers the `faults` of nodes that cannot take their inputs at any opset, in the model's functions too.

    Wrong shapes are let pass where a file had them in a subgraph or a function, since that part may never run.
    """

    def __init__(self, root: Graph, states: dict[Value, Type | None] | None = None) -> None:
        super().__init__(root, states)
        self.faults: list[NodeError] = []
        self._callers: list[Node] = []

    def node(self, node: Node, depth: int = 0) -> None:
        self._callers.append(node)
        super().node(node, depth)
        self._callers.pop()
        if node in self.failures and all(map(called_function, self._callers)) and self._is_rejected(node):
            within = f" That is in the function of {self._callers[0].describe()}." if self._callers else ""
            self.faults.append(NodeError(f"{self.failures[node]}{within}", (*self._callers, node)[0]))

    def _is_rejected(self, node: Node) -> bool:
        spelling = spelling_of(node)
        opset = spelling.opset if spelling else NEWEST_OPSET
        try:
            form = spell(node, opset)
        except Inexpressible:
            return True
        return bool(_objection(node, form, opset, shapes=node.graph is self.root or spelling is None))


def spell_validly(node: Node, opset: int, inference: Inference) -> Form:
    """As `spell`, which also raises Inexpressible for what ONNX's type rules reject at that opset."""
    form, spelling = spell(node, opset), spelling_of(node)
    if objection := _objection(node, form, opset, shapes=True):
        domain, name = node.op.domain, node.op_type
        stays = spelling and schema_at(domain, name, spelling.opset) is schema_at(domain, name, opset)
        if not (stays or (spelling and node in inference.failures)) or _objection(node, form, opset, shapes=False):
            raise Inexpressible(f"ONNX rejects it: {objection}")
    return form


def _objection(node: Node, form: Form, opset: int, *, shapes: bool) -> str | None:
    """What ONNX finds wrong with a node of its own whose types are known; without `shapes`, with its dtypes alone."""
    schema = schema_at(node.op.domain, node.op_type, opset)
    if schema is None or schema.onnx.deprecated or isinstance(node.op, GenericOperator | Constant):
        return None
    edges = [value for body in node.op.bodies.values() for value in (*body.inputs, *body.outputs)]
    if not all(value.type for value in (*filter(None, form.inputs), *edges)):
        return None
    inputs = [
        None if not value else (value.type, small_constant(value)) if shapes else (any_shape(value.type), None)
        for value in form.inputs
    ]
    while inputs and inputs[-1] is None:
        inputs.pop()
    proto = NodeProto(op_type=node.op_type, domain=node.op.domain)
    try:
        for name, content in form.attributes.items():
            if isinstance(content, Graph):
                proto.attribute.add(name=name, type=AttributeProto.GRAPH, g=_interface(content, shapes=shapes))
            else:
                write_plain(proto.attribute.add(), name, content, schema.attribute_types.get(name))
    except (*MALFORMED, AidgeError):
        return None  # the writer says which attribute it is
    try:
        infer_by_onnx(proto, schema, inputs, form.outputs)
    except (*MALFORMED, RuntimeError, *ONNX_ERRORS) as error:
        return cause_of(error)
    return None


def _interface(body: Graph, *, shapes: bool) -> GraphProto:
    """A subgraph without its nodes, which are judged on their own."""
    proto = GraphProto(name="body")
    for position, value in enumerate(body.inputs):
        proto.input.add(name=f"in{position}", type=write_type(any_shape(value.type)))
    for position, value in enumerate(body.outputs):
        proto.output.add(name=f"out{position}", type=write_type(value.type if shapes else any_shape(value.type)))
    return proto
