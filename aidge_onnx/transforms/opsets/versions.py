"""Which opsets and which IR version a graph is written with."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from onnx import IR_VERSION, ModelProto, TensorProto, helper

from aidge_onnx.core.dtypes import DType, dtype_name, onnx_code
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import OptionalType, TensorType
from aidge_onnx.errors import AidgeError, InputError, UnsupportedError
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.protos.functions import called_function, function_body
from aidge_onnx.protos.operators import spell
from aidge_onnx.protos.schemas import NEWEST_OPSET, newest_schema

OPSETS = range(7, NEWEST_OPSET + 1)
IR_VERSIONS = range(3, IR_VERSION + 1)
DEFAULT_OPSET = 21
_MOST_CALLS = 10_000

# ONNX numbers element types in the order in which it added them. This is the first that each IR version added.
_FIRST_DTYPES = {
    4: TensorProto.BFLOAT16,
    9: TensorProto.FLOAT8E4M3FN,
    10: TensorProto.UINT4,
    11: TensorProto.FLOAT4E2M1,
    12: TensorProto.FLOAT8E8M0,
    13: TensorProto.UINT2,
    14: TensorProto.FLOAT6E2M3,
}


def check_version(what: str, version: int | None, source: int | None, known: range) -> None:
    if version not in (None, source) and (isinstance(version, float) or version not in known):
        raise InputError(f"The {what} must be a whole number from {known[0]} to {known[-1]}, not {version!r}.")


def choose_opsets(graph: Graph, opset: int | None) -> dict[str, int]:
    """The source's, with `opset` for the default domain if given, and for a new domain what its nodes need."""
    opsets = graph.model.opsets | ({} if opset is None else {"": int(opset)})
    needed = {} if opsets else {"": DEFAULT_OPSET}
    for node in graph.all_nodes():
        if (domain := node.op.domain) not in opsets:
            needed[domain] = max(needed.get(domain, 1), _lowest_opset(node))
    return opsets | needed


def _lowest_opset(node: Node) -> int:
    if node.op.domain:
        schema = newest_schema(node.op.domain, node.op_type)
        return schema.version if schema else 1
    for opset in range(DEFAULT_OPSET, NEWEST_OPSET + 1):
        try:
            spell(node, opset)
        except Inexpressible:
            continue
        return opset
    return DEFAULT_OPSET  # it is rewritten at any opset


def ir_version_of(opsets: dict[str, int]) -> int:
    """The IR version that came with these opsets."""
    return helper.find_min_ir_version_for([helper.make_opsetid(*entry) for entry in opsets.items()], True)


def ir_needs(graph: Graph) -> Iterator[tuple[int, str]]:
    """What the graph holds that older IR versions lack, each with the version that added it."""
    model = ModelProto.FromString(graph.model.spelling or b"")
    if model.training_info:
        yield 7, "a training algorithm"
    if model.configuration or any(node.spelling and node.spelling.sharded for node in graph.all_nodes()):
        yield 11, "a configuration for several devices"
    for name, dtype in _dtypes_in_functions(graph):
        yield _ir_version_with(dtype), f"the {dtype_name(dtype)} tensor in the function {name!r}"
    for function in graph.model.functions.values():
        yield 10 if function.overload else 9 if function.attribute_proto else 8, f"the function {function.name!r}"
    for value in (value for part in graph.graphs() for value in part.values if value.is_used or not value.implicit):
        if value.spelling and value.spelling.sparse:
            yield 6, f"the sparse initializer {value.name!r}"
        type = value.type
        while type is not None and not isinstance(type, TensorType):
            if isinstance(type, OptionalType):
                yield 8, f"the optional {value.name!r}"
            type = type.element
        if type is not None and (version := _ir_version_with(type.dtype)):
            yield version, f"the {dtype_name(type.dtype)} tensor {value.name!r}"


def _ir_version_with(dtype: DType) -> int:
    return max((version for version, first in _FIRST_DTYPES.items() if first <= onnx_code(dtype)), default=0)


def _dtypes_in_functions(graph: Graph) -> Iterator[tuple[str, DType]]:
    """Those that the called functions bring in, by an attribute or a constant."""
    pending, seen = list(graph.all_nodes()), set[object]()
    for call in pending:
        if called_function(call) and call.op not in seen and len(seen) < _MOST_CALLS:
            seen.add(call.op)
            with suppress(AidgeError):
                body = function_body(call, prune=False)
                assert body
                nodes = list(body.all_nodes())
                pending += nodes
                held = [item for node in nodes for item in node.op.settings().values()]
                held += [value.constant for part in body.graphs() for value in part.values]
                dtypes = (item.dtype if isinstance(item, np.ndarray) else item for item in held)
                yield from ((call.op_type, dtype) for dtype in dtypes if isinstance(dtype, np.dtype))


def check_ir_version(graph: Graph, ir_version: int) -> None:
    needed, what = max(ir_needs(graph), default=(0, ""))
    if needed > ir_version:
        raise UnsupportedError(f"IR version {ir_version} cannot hold {what}. The lowest that can is {needed}.")
