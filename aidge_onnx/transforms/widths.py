"""Other widths for the same numbers: float16 to float32, and int64 to int32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import onnx

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT16, FLOAT32, INT32, INT64, DType
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import TensorType
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.ops.fixed_point import REARRANGING
from aidge_onnx.protos.schemas import NEWEST_OPSET, newest_schema, schema_at
from aidge_onnx.transforms.surgery import freeze_weights, substitute

_CHOOSING = *REARRANGING, ops.Concat, ops.Where, ops.Expand, ops.Tile, ops.Max, ops.Min
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {ops.Add: int.__add__, ops.Sub: int.__sub__, ops.Mul: int.__mul__}
_LIMITS = np.iinfo(INT32)


def type_variables(node: Node, onnx_type: str) -> tuple[list[str | None], list[str | None]]:
    """For each input and each output, ONNX's name for its type if that may be `onnx_type` at the model's opset."""
    key = node.op.domain, node.op_type
    newest, own = newest_schema(*key), schema_at(*key, node.graph.model.opsets.get(node.op.domain, NEWEST_OPSET))
    if not (newest and own) or node.op.bodies:
        return [None] * len(node.inputs), [None] * len(node.outputs)

    def variable(position: int, *versions: Sequence[onnx.defs.OpSchema.FormalParameter]) -> str | None:
        formals = [each[min(position, len(each) - 1)] for each in versions]  # the last may be variadic
        return formals[0].type_str if all(f"tensor({onnx_type})" in formal.types for formal in formals) else None

    return (
        [variable(i, newest.onnx.inputs, own.onnx.inputs) for i in range(len(node.inputs))],
        [variable(i, newest.onnx.outputs, own.onnx.outputs) for i in range(len(node.outputs))],
    )


def cast_back(value: Value, now: DType) -> Value:
    """`value` has a new dtype, but its readers get the old one from a Cast, whose result is returned."""
    old = value.tensor
    (result,) = value.graph.insert(value, ops.Cast(old.dtype)).results
    result.type, value.type, value.declared = old, TensorType(now, old.shape), None
    return result


def to_float32(graph: Graph) -> Graph:
    """A copy that stores and computes in float32 what was in float16. Inputs and outputs stay as they are."""
    graph = graph.clone()
    if any(value.dtype == FLOAT16 and value.constant is not None for value in graph.inputs):
        freeze_weights(graph)
    infer_types(graph)
    nodes = list(graph.all_nodes())
    values = [value for part in graph.graphs() for value in part.values if value.dtype == FLOAT16]
    for value in dict.fromkeys(graph.outputs):
        if value.dtype == FLOAT16 and value.producer:
            cast_back(value, FLOAT32)
    for value in values:
        if value.is_input and value.graph is graph:
            wide = graph.add(ops.Cast(FLOAT32), value)
            for node in {node for node, _ in value.uses} - {wide.producer}:
                node.inputs = [wide if each is value else each for each in node.inputs]
        elif value.producer or value not in graph.outputs:
            value.type, value.declared = TensorType(FLOAT32, value.shape), None
            if value.constant is not None:
                value.constant, value.numbers = graph.literal(value.constant.astype(FLOAT32)).constant, None
    for node in nodes:
        changes = {
            name: FLOAT32 if isinstance(x, np.dtype) else x.astype(FLOAT32)
            for name, x in node.op.settings().items()
            if isinstance(x, np.dtype | np.ndarray) and getattr(x, "dtype", x) == FLOAT16
        }
        node.op = node.op.replace(**changes) if changes else node.op
        if isinstance(node.op, ops.Cast) and node.op.to == FLOAT32 == (x := next(node.reads())).dtype:
            substitute(
                node, [x], {x} if node.results[0].is_output and not x.is_output and x.graph is node.graph else ()
            )
    graph.prune()
    infer_types(graph)
    return graph


def to_int32(graph: Graph) -> Graph:
    """A copy with int32 for int64, where ONNX allows that and the numbers fit whatever the inputs are."""
    graph = graph.clone()
    infer_types(graph)
    narrower = _Narrower(graph)
    for node in graph.nodes:
        narrower.narrow(node)
    graph.prune()
    infer_types(graph)
    return graph


class _Narrower:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.twins: dict[Value, Value] = {}
        self.ranges: dict[Value, tuple[int, int]] = {}
        for value in graph.values:
            if value.dtype == INT64 and (data := value.fixed) is not None:
                ends = (int(data.min()), int(data.max())) if data.size else (0, 0)
                if _fits(ends):
                    self.ranges[value] = ends

    def narrow(self, node: Node) -> None:
        source = node.inputs[0].dtype if node.inputs and node.inputs[0] else None
        if isinstance(node.op, ops.Cast) and node.op.to == INT64 and source is not None:
            if source.kind in "biu" and np.can_cast(source, INT32):
                node.op = node.op.replace(to=INT32)
                self._give(
                    node.results[0], (0, 1) if source.kind == "b" else (np.iinfo(source).min, np.iinfo(source).max)
                )
            return
        inputs, outputs = type_variables(node, "int32")
        for variable in dict.fromkeys(filter(None, inputs)):
            positions = [i for i, value in enumerate(node.inputs) if value and inputs[i] == variable]
            given = [value for i in positions if (value := node.inputs[i])]
            results = [value for value, each in zip(node.outputs, outputs, strict=True) if value and each == variable]
            if not given or not all(map(self.ranges.__contains__, given)):
                continue
            ends = self._range(node, [self.ranges[value] for value in given])
            if not results or (ends and _fits(ends)):
                node.inputs = [self._twin(v) if v and i in positions else v for i, v in enumerate(node.inputs)]
                for value in results:
                    self._give(value, ends or (0, 0))

    def _range(self, node: Node, ranges: list[tuple[int, int]]) -> tuple[int, int] | None:
        if function := _ARITHMETIC.get(type(node.op)):
            ends = [function(a, b) for a, b in product(*ranges)]
        else:
            ends = [end for each in ranges for end in each] if isinstance(node.op, _CHOOSING) else []
        return (min(ends), max(ends)) if ends else None

    def _twin(self, value: Value) -> Value:
        if value not in self.twins:
            name = self.graph.fresh_name(f"{value.name}_int32")
            self.twins[value] = self.graph.add_weight(name, np.asarray(value.fixed, INT32))
        return self.twins[value]

    def _give(self, value: Value, ends: tuple[int, int]) -> None:
        wide = cast_back(value, INT32)
        self.twins[wide], self.ranges[wide] = value, ends


def _fits(ends: tuple[int, int]) -> bool:
    return _LIMITS.min <= ends[0] and ends[1] <= _LIMITS.max
