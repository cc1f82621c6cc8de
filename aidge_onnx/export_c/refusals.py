"""All that stands in the way of an export, gathered for one message."""

from __future__ import annotations

from collections import defaultdict

from aidge_onnx import ops
from aidge_onnx.compile.unrolling import MOST_UNROLLED
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.errors import UnsupportedError, first_few, printable
from aidge_onnx.export_c.builder import RULES
from aidge_onnx.export_c.syntax import C_TYPES
from aidge_onnx.protos.functions import called_function, has_standard_body
from aidge_onnx.transforms.fixing import Whole

_NO_KERNEL = "it has no C kernel"
_NOT_UNROLLED = f"its control flow depends on data, or is more than {MOST_UNROLLED:,} nodes when it is written out"
_WAY_OUT = "docs/c.md lists what has a kernel. `convert --from --to` cuts out the part of a model without such nodes."
_MOST_NAMED = 5
_QLINEAR = ops.QLinearConv | ops.QLinearMatMul
_WITHOUT_RULE = ops.If | ops.Loop | ops.Scan | ops.Range | ops.ConstantOfShape | _QLINEAR
"""They may be gone by the time that rules are asked."""


class Refusals:
    def __init__(self, graph: Graph) -> None:
        self._groups: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        """By the operator and the reason, so that each operator is named however many nodes another has."""
        self._sources = _sources(graph)
        for value in graph.inputs:
            if value.dtype not in C_TYPES:
                self.add(f"the input {value.name!r}", f"C has no {value.type or 'tensors of unknown type'}")
            elif not value.is_static:
                reason = "it has open dimensions. Give their sizes with --shape NAME=DIMS, or shapes={NAME: (...)}"
                self.add(f"the input {value.name!r} ({printable(str(value.type))})", reason)

    def __bool__(self) -> bool:
        return bool(self._groups)

    def add(self, what: str | Node, reason: str) -> None:
        if isinstance(what, Node):
            node = what.origin or what
            self._groups[node.op_type, reason][node.describe()] = None
        else:
            self._groups["", reason][what] = None

    def add_untyped(self, whole: Whole) -> None:
        """The nodes of which only the operators can be looked at."""
        for item in whole.unsupported:
            self.add(item.node, item.reason)
        named = {item.node for item in whole.unsupported}
        for node in whole.cut_off:
            if reason := self._steering(node):
                self.add(node, reason)
            elif node not in named and not _may_have_code(node):
                self.add(node, _NO_KERNEL)

    def reason_for_nested(self, node: Node) -> str:
        return self._steering(node.origin or node) or _NOT_UNROLLED

    def error(self) -> UnsupportedError:
        lines = [
            f"  {first_few(list(things), _MOST_NAMED)}: {printable(why)}" for (_, why), things in self._groups.items()
        ]
        if any(op_type for op_type, _ in self._groups):
            lines.append(_WAY_OUT)
        return UnsupportedError("\n".join(["The model cannot be exported to C:", *lines]))

    def _steering(self, node: Node) -> str:
        """Why it is refused, if data steers it."""
        steering = node.inputs[: {ops.If: 1, ops.Loop: 2}.get(type(node.op), 0)]
        names = sorted({repr(name) for value in steering for name in self._sources.get(value, ())})
        way_out = "docs/c.md shows how an input that never changes is made a constant"
        return f"its control flow depends on data, from {first_few(names, _MOST_NAMED)}. {way_out}" if names else ""


def reason_for_no_rule(op: Operator) -> str:
    if isinstance(op, _QLINEAR):
        return "it has a kernel only for constant scales and zero points, and one of each for its input and its result"
    return _NO_KERNEL


def _sources(graph: Graph) -> dict[Value | None, set[str]]:
    """For each value, the inputs on more than whose shapes it depends."""
    found: dict[Value | None, set[str]] = {value: {value.name} for value in graph.inputs}
    for node in graph.nodes:
        read = [value for i, value in enumerate(node.inputs) if i not in node.op.type_inputs]
        names = {name for value in (*read, *node.captures) for name in found.get(value, ())}
        found |= dict.fromkeys(node.results, names)
    return found


def _may_have_code(node: Node) -> bool:
    op = node.op
    return bool(
        type(op) in RULES
        or op.type_inputs
        or isinstance(op, _WITHOUT_RULE)
        or called_function(node)
        or has_standard_body(op)
    )
