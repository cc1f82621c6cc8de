"""The walk over a graph: which nodes get generated code, and which values are ever stored."""

from aidge_onnx.backends.cpu import rules  # noqa: F401
from aidge_onnx.backends.cpu.archive import CpuArchive
from aidge_onnx.backends.cpu.builder import Builder, Declined
from aidge_onnx.backends.cpu.loops.tensor import Tensor
from aidge_onnx.backends.cpu.native import cache
from aidge_onnx.backends.cpu.native.jit import may_execute
from aidge_onnx.backends.cpu.native.target import current
from aidge_onnx.backends.cpu.rulebook import RULES, Rule
from aidge_onnx.backends.layout import is_plannable
from aidge_onnx.backends.lowering import Lowering
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.sizes import hint, hints, same_shape

_MOST_FUSED = 32


class CpuCompiler:
    takes_integer_graph = True

    def claims(self, node: Node) -> bool:
        rule = RULES.get(type(node.op))
        return rule is not None and may_execute() and rule.takes(node, current())

    def archive(self) -> CpuArchive | None:
        return CpuArchive(current()) if cache.folder() and may_execute() else None

    def lower(self, lowering: Lowering, backend: str) -> None:
        nodes = lowering.graph.nodes
        claimed = {node: RULES[type(node.op)] for node in nodes if _compiles(node, lowering)}
        builder, inlined = Builder(lowering, backend, current()), _computed_once(nodes, claimed)
        for node in nodes:
            if node in claimed and _apply(claimed[node], node, builder):
                for value in filter(builder.unstored.__contains__, node.results):
                    if len(builder.unstored[value]) > _MOST_FUSED:
                        builder.stored(builder.tensor(value))
                    elif value not in inlined:
                        builder.rereadable(builder.tensor(value))
            else:
                for value in filter(builder.unstored.__contains__, node.reads()):
                    builder.stored(builder.tensor(value))
                lowering.add_kernel(node)
        builder.finish()


def _compiles(node: Node, lowering: Lowering) -> bool:
    return (
        lowering.options.is_claimed(node)
        and all(map(is_plannable, (*node.reads(), *node.results)))
        and all(value.tensor.size for value in (*node.inputs[:1], *node.results) if value)
    )


def _computed_once(nodes: tuple[Node, ...], claimed: dict[Node, Rule]) -> set[Value]:
    """The values that can be left to their readers: those with one, or with several in one element-wise loop."""
    loops: dict[Node, Node] = {}  # the last node of the loop that each element-wise node is part of
    inlined = set()
    for node in reversed(nodes):
        for value in node.results:
            readers = {reader for reader, _ in value.uses}
            ends = {loops.get(reader) if _hinted(reader.results[0]) == _hinted(value) else None for reader in readers}
            end = ends.pop() if len(ends) == 1 and not value.is_output else None
            if end or len(value.uses) == 1:
                inlined.add(value)
            if node in claimed and claimed[node].elementwise:
                loops[node] = end or node
    return inlined


def _hinted(value: Value) -> tuple[int, ...] | None:
    return hints(value.tensor.dims) if value.is_static else None


def _apply(rule: Rule, node: Node, builder: Builder) -> bool:
    """False if the rule declines, and then nothing has changed."""
    try:
        with builder.attempting(node):
            results = _results(rule, node, builder)
    except Declined:
        return False
    except ValueError as error:
        raise NodeError.at(node, error) from error
    fused = [earlier for value in node.reads() for earlier in builder.unstored.get(value, ())]
    for value, x in results.items():
        builder.define(value, x.cast(value.tensor.dtype), list(dict.fromkeys([*fused, node])))
    return True


def _results(rule: Rule, node: Node, builder: Builder) -> dict[Value, Tensor]:
    if rule.elementwise:
        _store_what_cannot_fuse(node, builder)
    found = rule.function(builder, node.op, *(builder.tensor(value) if value else None for value in node.inputs))
    offered = found if isinstance(found, tuple) else (found,)
    results = {value: x for value, x in zip(node.outputs, offered, strict=False) if value and value.is_used}
    if len(results) < sum(value.is_used for value in node.results):
        raise Declined
    for value, x in results.items():
        if x.shape != value.shape:
            raise ValueError(f"its generated code gives the shape {list(x.shape)} where {value.type} is expected")
    return {value: Tensor(value.tensor.dims, x.expr) for value, x in results.items()}


def _store_what_cannot_fuse(node: Node, builder: Builder) -> None:
    """A loop is the epilogue of one result at most, and recomputes nothing for a broadcast."""
    kept: Tensor | None = None
    for value in node.reads():
        x = builder.tensor(value)
        is_rival = x.pending and kept and kept.pending is not x.pending
        if (
            is_rival
            or hint(x.size) != hint(builder.result.size)
            or (x.pending and not same_shape(x.shape, builder.result.dims))
        ):
            builder.rereadable(x)
        elif x.pending:
            kept = x
