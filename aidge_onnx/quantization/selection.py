"""Which nodes become integer, and finding few that have to stay in float."""

import math
from bisect import bisect_left
from collections.abc import Callable, Container, Sequence
from typing import Literal, TypeAlias

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOATS
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.fixed_point import INTEGER_FORMS, REARRANGING, bounds_of, coded_inputs, has_factors

Scheme: TypeAlias = Literal["pow2", "affine"]

PRODUCTS = ops.Conv, ops.Gemm, ops.MatMul
CHOOSING = *REARRANGING, ops.MaxPool, ops.GlobalMaxPool
"""Each element of the result is one of the input's."""
NO_KERNEL = "no integer kernel"
_MOST_RELEASED = 48


def data_inputs(node: Node) -> list[Value]:
    """The inputs that hold numbers to compute with, as opposed to settings such as the bounds of a Slice."""
    return list(node.reads()) if isinstance(node.op, PRODUCTS) else coded_inputs(node.op, node.inputs)


def obstacle(node: Node, scheme: Scheme) -> str | None:
    """Why a node has no integer form, or None if it has one."""
    op = node.op
    if type(op) not in INTEGER_FORMS and not isinstance(op, REARRANGING):
        return NO_KERNEL
    if isinstance(op, ops.Sub) or (isinstance(op, ops.Softmax) and scheme == "pow2"):
        return NO_KERNEL
    if not all(value.dtype in FLOATS for value in data_inputs(node)):
        return "its inputs are not known to be floats"
    if has_factors(op, node.inputs):
        return "alpha or beta is not 1"
    if isinstance(op, ops.MaxPool) and len(node.outputs) > 1:
        return "it also gives indices"
    if isinstance(op, ops.LeakyReLU) and not math.isfinite(op.negative_slope):
        return "its slope is not finite"
    if isinstance(op, ops.Clip) and not bounds_of(op, node.inputs):
        return "its bounds are not constants"
    if isinstance(op, ops.Pad) and any(value and value.fixed is None for value in node.inputs[2:3]):
        return "what it pads with is not a constant"
    return None


def keeps_encoding(node: Node) -> bool:
    """Whether its result has the scale of its input, so that it rounds nothing."""
    op = node.op
    if isinstance(op, ops.Clip):
        x = next(node.reads())
        return len(x.uses) == 1 and not x.is_output
    if isinstance(op, ops.Resize):
        return op.mode == "nearest" and not op.extrapolation_value
    return isinstance(op, (*CHOOSING, ops.ReLU)) or pads_with_zeros(node)


def pads_with_zeros(node: Node) -> bool:
    fills = [value.fixed for value in node.inputs[2:3] if value]
    return isinstance(node.op, ops.Pad) and all(fill is not None and not fill.any() for fill in fills)


def select(graph: Graph, scheme: Scheme, kept: Container[str] = ()) -> list[Node]:
    """The products, and the nodes that lead to them or follow them or an input, but for those named in `kept`.

    A cheap node between two float nodes stays as it is: rounding there would add noise and save nothing.
    """
    able = [node for node in graph.nodes if obstacle(node, scheme) is None and node.name not in kept]
    chosen = {node for node in able if isinstance(node.op, PRODUCTS)}
    floats = {node for node in graph.nodes if node.name in kept}

    def add_leading() -> None:
        for node in reversed(able):
            readers = [reader for value in node.results for reader, _ in value.uses]
            if readers and chosen.issuperset(readers):
                chosen.add(node)
            elif readers and floats.issuperset(readers) and node not in chosen:
                floats.add(node)

    add_leading()
    for node in able:
        follows = any(value.is_input or value.producer in chosen for value in data_inputs(node))
        if follows and node not in floats:
            chosen.add(node)
    if scheme == "affine":  # its runtimes expect every layer that can be integer to be so
        add_leading()
    return [node for node in able if node in chosen]


def fewest(suspects: Sequence[str], suffice: Callable[[list[str]], bool]) -> list[str]:
    """The shortest start of the list that suffices, less those in it that prove needless. All of it if none does."""

    def is_enough(count: int) -> bool:
        return suffice(list(suspects[:count]))

    least = most = 0
    while most < len(suspects) and not is_enough(most):
        least, most = most + 1, min(2 * most or 1, len(suspects))
    kept = list(suspects[: bisect_left(range(most), True, least, key=is_enough)])
    for suspect in list(reversed(kept[:-1]))[:_MOST_RELEASED]:  # the last is what made them suffice
        if suffice(others := [each for each in kept if each != suspect]):
            kept = others
    return kept
