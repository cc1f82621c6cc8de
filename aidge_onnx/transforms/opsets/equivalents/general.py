"""Rewrites for any operator, which are tried after its own."""

from aidge_onnx.core.builtin import Constant, Identity
from aidge_onnx.core.dtypes import FLOAT32, HALVES, INTEGERS
from aidge_onnx.core.fields import fields_of
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.errors import AidgeError
from aidge_onnx.ops.composite import Composite
from aidge_onnx.protos.functions import function_body, has_standard_body
from aidge_onnx.protos.operators import attributes_of
from aidge_onnx.protos.schemas import newest_schema, schema_at
from aidge_onnx.transforms.opsets.rewrites import Draft, Results, dtype_of, rewrite


@rewrite(Constant)
def plain_constant(op: Constant, node: Node, b: Draft) -> Value | Results:
    data = b.data(node.outputs[0])
    return b.again(node, op=Constant(value=data)) or b.constant(data)


@rewrite(Identity)
def nothing(op: Identity, node: Node, b: Draft) -> Value | None:
    """An output would need an Identity again, to have a name of its own."""
    return None if node.results[0].is_output else node.inputs[0]


@rewrite(Operator)
def known_results(op: Operator, node: Node, b: Draft) -> Results | None:
    if all(value in b.inference.folded for value in node.results):
        return [value and b.constant(b.data(value)) for value in node.outputs]
    return None


@rewrite(Operator)
def known_inputs(op: Operator, node: Node, b: Draft) -> Results | None:
    """An attribute can take the place of an input that is computed from constants."""
    return b.again(node, [b.inference.folded.get(value, value) if value else None for value in node.inputs])


@rewrite(Operator)
def halves_in_float32(op: Operator, node: Node, b: Draft) -> Results | None:
    """Arithmetic on 16-bit floats is done in float32 and rounded once."""
    exists = schema_at(op.domain, op.op_type, b.opsets[op.domain]) is not None
    if not exists or op.exact or op.bodies or not any(value.dtype in HALVES for value in node.reads()):
        return None
    inputs = [b.cast(value, FLOAT32) if value and value.dtype in HALVES else value for value in node.inputs]
    pairs = zip(node.outputs, b.several(op, inputs, node.outputs), strict=True)
    return [old and b.cast(new, dtype_of(old)) for old, new in pairs]


@rewrite(Operator)
def standard_body(op: Operator, node: Node, b: Draft) -> Results | None:
    """ONNX defines many operators by a function of others."""
    schema = newest_schema(op.domain, op.op_type)
    if not schema or not has_standard_body(op) or op.bodies or not all(v.type for v in node.reads()):
        return None
    plain = {name: value for name, value in op.settings().items() if name in schema.attribute_types}
    if attributes_of(op) != attributes_of(type(op)(**plain)) or _has_fractions_on_integers(node):
        return None
    try:
        body = function_body(node)
    except (AidgeError, RuntimeError, ValueError):
        return None
    return None if body is None or any(inner.op.bodies for inner in body.nodes) else b.inlined(body, node)


@rewrite(Operator)
def own_definition(op: Operator, node: Node, b: Draft) -> Results | None:
    body = function_body(node) if isinstance(op, Composite) and all(value.type for value in node.reads()) else None
    return b.inlined(body, node) if body else None


def _has_fractions_on_integers(node: Node) -> bool:
    """ONNX's body for such a node casts its attributes to integers, which changes the result."""
    has_fractions = any(isinstance(getattr(node.op, field.name), float) for field in fields_of(type(node.op)))
    return has_fractions and any(value.dtype in INTEGERS for value in node.results)
