"""Operators to and from their form at one opset, by way of the history."""

from __future__ import annotations

from dataclasses import MISSING
from typing import Any

import numpy as np

import aidge_onnx.ops
import aidge_onnx.protos.history  # noqa: F401
from aidge_onnx.core.builtin import GenericOperator
from aidge_onnx.core.dtypes import dtype_name, frozen, onnx_code
from aidge_onnx.core.fields import comparable, fields_of
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import OPERATORS, Operator
from aidge_onnx.core.types import type_of
from aidge_onnx.errors import MALFORMED, InputError
from aidge_onnx.protos.attributes import Verbatim
from aidge_onnx.protos.changes import HISTORY, Form, Inexpressible
from aidge_onnx.protos.schemas import Schema, schema_at, versions
from aidge_onnx.protos.spelling import NodeSpelling


def read_operator(domain: str, name: str, opset: int, form: Form) -> Operator:
    """The operator that `form` spells. This brings `form.inputs` to the newest form too."""
    op_class = OPERATORS.get((domain, name))
    attributes, inputs, outputs = dict(form.attributes), list(form.inputs), list(form.outputs)
    if op_class is None:
        return GenericOperator(name, domain, attributes)
    try:
        return _typed(op_class, opset, form)
    except (*MALFORMED, InputError) as error:
        form.inputs, form.outputs, form.ignored = inputs, outputs, {}
        return GenericOperator(name, domain, attributes, problem=str(error))


def _typed(op_class: type[Operator], opset: int, form: Form) -> Operator:
    if any(isinstance(value, Verbatim) for value in form.attributes.values()):
        raise ValueError("an attribute has no value of its own")
    if known := versions(op_class.onnx_domain, op_class.onnx_name):
        schema = schema_at(op_class.onnx_domain, op_class.onnx_name, opset) or known[0]
        if unknown := form.attributes.keys() - schema.attribute_types.keys():
            raise ValueError(f"at opset {opset} it has no attribute {min(unknown)!r}")
        _check_arity(schema, form, opset)
        form.attributes = schema.defaults | form.attributes
    if "consumed_inputs" in form.attributes:
        form.ignored["consumed_inputs"] = form.attributes.pop("consumed_inputs")
    for version, changes in HISTORY.get(op_class, {}).items():
        if version > opset:
            for change in changes:
                change.up(form)
    fields = {field.onnx: field for field in fields_of(op_class) if field.input is None}
    if unknown := form.attributes.keys() - fields.keys():
        raise ValueError(f"its attribute {min(unknown)!r} is not known")
    if missing := [name for name, field in fields.items() if field.default is MISSING and name not in form.attributes]:
        raise ValueError(f"it lacks the attribute {missing[0]!r}")
    return op_class(**{fields[name].name: value for name, value in form.attributes.items()})


def _check_arity(schema: Schema, form: Form, opset: int) -> None:
    for what, values, most in (
        ("inputs", form.inputs, schema.onnx.max_input),
        ("outputs", form.outputs, schema.onnx.max_output),
    ):
        if any(values[most:]):
            raise ValueError(f"at opset {opset} it has at most {most} {what}")
        del values[most:]


def attributes_of(op: Operator) -> dict[str, Any]:
    """Every attribute that has a value, in the newest form, by ONNX name."""
    if isinstance(op, GenericOperator):
        return dict(op.attributes)
    return {field.onnx: value for field in fields_of(type(op)) if (value := getattr(op, field.name)) is not None}


def spelling_of(node: Node) -> NodeSpelling | None:
    """How the node's attributes were spelled, unless it has since been given another operator."""
    spelling: NodeSpelling | None = node.spelling
    return spelling if spelling and spelling.operator == (node.op.domain, node.op_type) else None


def spell(node: Node, opset: int) -> Form:
    """The node at `opset` of its domain, with just the attributes to write. Raises Inexpressible."""

    def literal(data: Any, hint: str) -> Value:
        array = frozen(data)
        value = Value(node.graph, hint, type_of(array))
        value.constant, value.implicit = array, True
        return value

    op, spelling = node.op, spelling_of(node)
    explicit, source = (list(spelling.attributes), spelling.opset) if spelling else ([], None)
    form = Form(attributes_of(op), list(node.inputs), list(node.outputs), literal, explicit, source)
    known, schema = versions(op.domain, op.op_type), schema_at(op.domain, op.op_type, opset)
    if isinstance(op, GenericOperator):
        same_schema = schema is not None and schema is schema_at(op.domain, op.op_type, source or opset)
        if source not in (None, opset) and not same_schema:
            raise Inexpressible(f"its meaning is unknown ({op.problem or 'it is not a known operator'})")
        return form
    if not known and not op.domain and source != opset:
        raise Inexpressible("ONNX has no such operator (one of your own needs a domain: @operator(domain=...))")
    moved = source is None or schema is not schema_at(op.domain, op.op_type, source)
    if known and moved and (schema is None or schema.onnx.deprecated):
        raise Inexpressible("it is deprecated" if schema else f"it does not exist yet (it came in {known[0].version})")

    try:
        for version, changes in reversed(HISTORY.get(type(op), {}).items()):
            for change in reversed(changes):
                (change.down if version > opset else change.since)(form, version)
    except MALFORMED as error:
        raise Inexpressible(f"it is not valid: {error}") from error
    schema = schema or (known[0] if known else None)
    if schema:
        _fit_values(form, schema, check_dtypes=moved)
    if spelling:
        form.attributes |= {name: value for name, value in spelling.ignored.items() if _has(schema, name)}
    form.attributes = _to_write(op, form, schema, everything=spelling is None and schema is None)
    return form


def _has(schema: Schema | None, attribute: str) -> bool:
    return schema is None or attribute in schema.attribute_types


def _fit_values(form: Form, schema: Schema, *, check_dtypes: bool) -> None:
    for output, values, most in (
        (False, form.inputs, schema.onnx.max_input),
        (True, form.outputs, schema.onnx.max_output),
    ):
        what = "output" if output else "input"
        if any(values[most:]):
            raise Inexpressible(f"it has at most {most} {what if most == 1 else what + 's'}")
        del values[most:]
        for position, value in enumerate(values):
            if check_dtypes and value and value.type and not schema.takes(value.type, position, output=output):
                kind = value.type if value.dtype is None else dtype_name(value.dtype)
                raise Inexpressible(f"its {what} {position} cannot be {kind}")
    if check_dtypes and (missing := schema.missing(form.inputs)):
        raise Inexpressible(f"its input {missing!r} is required")
    if check_dtypes and len(form.inputs) < schema.onnx.min_input:
        raise Inexpressible(f"it needs at least {schema.onnx.min_input} inputs")


def _to_write(op: Operator, form: Form, schema: Schema | None, *, everything: bool) -> dict[str, Any]:
    """The attributes that were spelled out, in their order, and then those that the defaults would get wrong."""
    own = {field.onnx: field.default for field in fields_of(type(op))}
    defaults = own | schema.defaults if schema else own
    chosen = {name: form.attributes.get(name, defaults.get(name)) for name in form.explicit if _has(schema, name)}
    for name, value in form.attributes.items():
        is_default = _same(value, defaults.get(name))
        if not _has(schema, name):
            if not is_default:
                raise Inexpressible(f"it cannot take {name}={value!r:.60}")
        elif everything or not is_default or (schema and name in schema.required):
            chosen[name] = value
    return {name: value for name, value in chosen.items() if value is not None}


def _same(value: Any, default: Any) -> bool:
    if default is None or default is MISSING:
        return False
    value, default = (onnx_code(x) if isinstance(x, np.dtype) else x for x in (value, default))
    return bool(comparable(value) == comparable(default))
