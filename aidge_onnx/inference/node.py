"""The types of one node's outputs."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import NodeProto, TensorProto

from aidge_onnx.core.builtin import GenericOperator
from aidge_onnx.core.dtypes import FLOAT32, INT32, INT64, Array
from aidge_onnx.core.fields import comparable
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.literals import settle
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.errors import MALFORMED, AidgeError
from aidge_onnx.ops.fixed_point import FixedPoint, FixedPointProduct
from aidge_onnx.ops.movement import Pad
from aidge_onnx.protos.attributes import write_plain
from aidge_onnx.protos.operators import attributes_of
from aidge_onnx.protos.schemas import NEWEST_OPSET, Schema, newest_schema, versions
from aidge_onnx.protos.tensors import write_tensor
from aidge_onnx.protos.types import read_type, write_type

SMALL = 256
"""The most elements of a constant that can bear on a shape."""

_MEMO_SIZE = 4096
_memo: dict[Any, Sequence[Type | None]] = {}


def infer_node(node: Node) -> list[Type | None]:
    """A type for each output, from the types and constants of the inputs. Raises NodeError if they cannot be taken."""
    schema = newest_schema(node.op.domain, node.op_type)
    try:
        settle(node.op, node.inputs)
        if missing := schema and schema.missing(node.inputs):
            raise ValueError(f"its input {missing!r} is missing")
        types = _own_types(node)
        if types is None:
            types = _ask_onnx(node)
        else:
            _check_as_onnx_would(node, schema, types)
    except (*MALFORMED, RuntimeError, AidgeError, *ONNX_ERRORS) as error:
        given = ", ".join(str(value.type or "?") if value else "nothing" for value in node.inputs)
        raise NodeError.at(node, f"it cannot take {given or 'these attributes'}: {cause_of(error)}") from error
    return [*types, *[None] * len(node.outputs)][: len(node.outputs)]


def _own_types(node: Node) -> Sequence[Type | None] | None:
    if not isinstance(node.op, FixedPoint):
        return node.op.infer(node.inputs, len(node.outputs))
    op, scratch = node.op, Graph()
    if len(node.inputs) != len(op.encodings):
        raise ValueError(f"it has {len(op.encodings)} encodings for its inputs")
    if not all(value.type for value in node.reads()):
        return [None]
    floats: list[Value | None] = []
    for value, encoding in zip(node.inputs, op.encodings, strict=True):
        floats.append(value and scratch.new_value(f"x{len(floats)}", value.type))
        if value and (twin := floats[-1]):
            twin.type, twin.constant = (
                (TensorType(FLOAT32, value.shape), None) if encoding else (value.type, value.fixed)
            )
    (result,) = infer_node(scratch.add_node(op.inner, floats[:2] if isinstance(op, FixedPointProduct) else floats))
    return [TensorType(op.result.dtype, result.shape if isinstance(result, TensorType) else None)]


ONNX_ERRORS = onnx.shape_inference.InferenceError, onnx.checker.ValidationError


def cause_of(error: Exception) -> str:
    return str(error).replace("[ShapeInferenceError] ", "").replace("[TypeInferenceError] ", "")


def _check_as_onnx_would(node: Node, schema: Schema | None, types: Sequence[Type | None]) -> None:
    """What an operator's own `infer` need not look for."""
    shapes = (type.shape or () for type in types if isinstance(type, TensorType))
    if any(isinstance(dim, int) and not 0 <= dim < 1 << 63 for shape in shapes for dim in shape):
        raise ValueError("a dimension of an output would be negative or too large")
    if schema is None:
        return
    for position, name in schema.integer_inputs.items():
        value = node.inputs[position] if position < len(node.inputs) else None
        if value and value.dtype is not None and value.dtype.kind not in "iu" and not _once_took_floats(node, position):
            raise ValueError(f"its input {name!r} must be integers")
    for positions in schema.like_typed:
        if len({value.dtype for i, value in enumerate(node.inputs) if value and i in positions} - {None}) > 1:
            raise ValueError(f"its inputs {', '.join(map(str, positions))} must have one dtype")


def _once_took_floats(node: Node, position: int) -> bool:
    known = versions(node.op.domain, node.op_type)
    return any(position < len(old.onnx.inputs) and position not in old.integer_inputs for old in known)


def small_constant(value: Value) -> Any:
    return value.fixed if value.fixed is not None and value.fixed.size <= SMALL else None


def _ask_onnx(node: Node) -> Sequence[Type | None]:
    op = node.op
    schema = None if isinstance(op, GenericOperator) or op.bodies else newest_schema(op.domain, op.op_type)
    if schema is None or any(value and value.type is None for value in node.inputs):
        return ()
    inputs = tuple(value and (value.type, comparable(small_constant(value))) for value in node.inputs)
    key = op, inputs, tuple(value is None for value in node.outputs)
    if (types := _memo.get(key)) is None:
        if len(_memo) >= _MEMO_SIZE:
            _memo.clear()
        types = _memo[key] = _infer_by_schema(node, schema)
    return types


def _infer_by_schema(node: Node, schema: Schema) -> list[Type | None]:
    proto = NodeProto(op_type=node.op_type, domain=node.op.domain)
    for name, value in attributes_of(node.op).items():
        if name in schema.attribute_types:
            write_plain(proto.attribute.add(), name, value, schema.attribute_types[name])
    inputs = [(value.type, small_constant(value)) if value else None for value in node.inputs]
    if isinstance(node.op, Pad) and len(inputs) > 3 and (given := inputs[3]):
        declared, axes = given
        if axes is not None and axes.dtype == INT32:  # which ONNX allows, and its inference cannot read
            inputs[3] = declared, axes.astype(INT64)
    return [None if type is None else _checked(type) for type in infer_by_onnx(proto, schema, inputs, node.outputs)]


def infer_by_onnx(
    proto: NodeProto,
    schema: Schema,
    inputs: Sequence[tuple[Type | None, Array | None] | None],
    outputs: Sequence[object],
) -> list[onnx.TypeProto | None]:
    """Complete a node that has only its attributes, and ask ONNX. An input is its type, and its data if known."""
    given = {f"x{position}": operand for position, operand in enumerate(inputs) if operand}
    proto.input.extend(f"x{position}" if operand else "" for position, operand in enumerate(inputs))
    proto.output.extend(f"y{position}" if value else "" for position, value in enumerate(outputs))
    inferred = onnx.shape_inference.infer_node_outputs(
        schema.onnx,
        proto,
        {name: write_type(type) for name, (type, _) in given.items()},
        {name: write_tensor(TensorProto(), data) for name, (_, data) in given.items() if data is not None},
        opset_imports=[onnx.helper.make_opsetid("", NEWEST_OPSET)],
    )
    return [inferred.get(name) for name in proto.output]


def _checked(proto: onnx.TypeProto) -> Type | None:
    type = read_type(proto)
    if isinstance(type, TensorType) and any(dim.dim_value < 0 for dim in proto.tensor_type.shape.dim):
        raise ValueError("an output would have a negative dimension")
    return type
