"""Which nodes become integer, and finding few that have to stay in float."""

import math
from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOATS, INT32, INT64, DType
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import Data
from aidge_onnx.ops.fixed_point import ACTIVATIONS, INTEGER_FORMS, REARRANGING, bounds_of, coded_inputs, has_factors
from aidge_onnx.ops.movement import BlockShuffle

Scheme: TypeAlias = Literal["pow2", "affine"]
_Kinds: TypeAlias = tuple[type[Operator], ...]

PRODUCTS = ops.Conv, ops.Gemm, ops.MatMul
CHOOSING = *REARRANGING, ops.MaxPool, ops.GlobalMaxPool
"""Each element of the result is one of the input's."""
NO_KERNEL = "no integer kernel"
COUNTING = "it calculates indices or sizes"
_MOST_RELEASED = 48
_LOW_MASK, _HIGH_MASK = -100, 1e4
"""On its way to a Softmax, a number beyond these stands for infinity."""
_ARITHMETIC = *REARRANGING, ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Where, ops.Cast, ops.Expand, ops.Concat, ops.Max
_COUNTERS = *_ARITHMETIC, ops.Floor, ops.Ceil, ops.Round, ops.Clip, ops.Min, ops.Neg, ops.ReLU, ops.Pad
_KEEPING_SMALL = *REARRANGING, ops.Sqrt, ops.ReduceMean, ops.ReduceSum, ops.Clip, ops.Max, ops.Cast, ops.Expand
"""A result near 0 comes from inputs near 0."""
_MAKING_SMALL = *ACTIVATIONS, ops.Mul, ops.Softmax


def data_inputs(node: Node) -> list[Value]:
    """The inputs that hold numbers to compute with, as opposed to settings such as the bounds of a Slice."""
    return list(node.reads()) if isinstance(node.op, PRODUCTS) else coded_inputs(node.op, node.inputs)


def obstacle(node: Node, scheme: Scheme, dtype: DType) -> str | None:
    """Why a node has no integer form, or None if it has one."""
    op = node.op
    if isinstance(op, BlockShuffle) and dtype.itemsize > 1:
        return "onnxruntime has no kernel for it in 16 bits"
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


def is_mask(x: Data | None) -> bool:
    is_float = isinstance(x, np.ndarray) and x.dtype in FLOATS
    return is_float and bool(np.any((np.asarray(x) <= _LOW_MASK) | (np.asarray(x) >= _HIGH_MASK)))


def fragile(graph: Graph, masks: Iterable[Value] = ()) -> dict[Node, str]:
    """The nodes that rounding would break rather than blur, and why. `masks` are the inputs that may hold one."""
    added = [value for node in graph.nodes if isinstance(node.op, _ARITHMETIC) for value in node.reads()]
    starts = [*masks, *(value for value in added if is_mask(value.constant))]
    masking = _leading(graph, starts, _ARITHMETIC, (ops.Softmax, ops.LogSoftmax))
    reasons = dict.fromkeys(_dividing(graph), "rounding to 0 would give infinity")
    reasons |= {node: COUNTING for node in counting(graph) if not isinstance(node.op, PRODUCTS)}
    masking |= _before_any_product(graph, [value for node in masking for value in node.reads()])
    return reasons | dict.fromkeys(masking, "no scale covers both a mask and the scores")


def counting(graph: Graph) -> set[Node]:
    """The nodes that hold whole numbers in floats: indices, sizes, and positions on their way to a Sin or a Cos."""
    casts = {node for node in graph.nodes if isinstance(node.op, ops.Cast) and node.results[0].dtype in FLOATS}
    positions = [value for node in casts for value in node.reads() if value.dtype in (INT32, INT64)]
    angles = _leading(graph, positions, (*_ARITHMETIC, ops.MatMul), (ops.Sin, ops.Cos))
    return angles | _before_any_product(graph, [value for node in graph.nodes for value in _exact_inputs(node)])


def _leading(graph: Graph, starts: Iterable[Value], through: _Kinds, ends: _Kinds) -> set[Node]:
    """The nodes on the ways from these values to an operator of `ends`, with that one."""
    carried, reached, found = set(starts), [], set[Node]()
    for node in graph.nodes:
        if isinstance(node.op, through + ends) and not carried.isdisjoint(node.reads()):
            reached.append(node)
            carried.update(node.results if isinstance(node.op, through) else ())
    for node in reversed(reached):
        if isinstance(node.op, ends) or any(reader in found for value in node.results for reader, _ in value.uses):
            found.add(node)
    return found


def _exact_inputs(node: Node) -> list[Value]:
    """The floats that it takes for whole numbers or for sizes."""
    if isinstance(node.op, ops.Cast):
        return list(node.reads()) if node.results[0].dtype not in FLOATS else []
    return list(node.reads())[1:] if isinstance(node.op, ops.Resize) else []


def _before_any_product(graph: Graph, values: Iterable[Value]) -> set[Node]:
    """The nodes that calculate these values from the inputs' numbers, which no product has rounded yet."""
    rounded, wanted, found = set[Value](), set(values), set[Node]()
    for node in graph.nodes:
        if isinstance(node.op, PRODUCTS) or not (node.op.type_inputs or rounded.isdisjoint(node.reads())):
            rounded.update(node.results)
    for node in reversed(graph.nodes):
        if isinstance(node.op, _COUNTERS) and not wanted.isdisjoint(node.results) and rounded.isdisjoint(node.results):
            found.add(node)
            wanted.update(node.reads())
    return found


def _dividing(graph: Graph) -> set[Node]:
    """The nodes that make a divisor or what a Log reads, such as a variance and its epsilon."""
    small, found = set[Value | None](), set[Node]()
    for node in reversed(graph.nodes):
        adds_constant = isinstance(node.op, ops.Add) and any(value.fixed is not None for value in node.reads())
        keeps_small = adds_constant or isinstance(node.op, _KEEPING_SMALL)
        if not small.isdisjoint(node.results) and (keeps_small or isinstance(node.op, _MAKING_SMALL)):
            found.add(node)
            small.update(node.reads() if keeps_small else ())
        power = list(node.reads())[1].fixed if isinstance(node.op, ops.Pow) else None
        if isinstance(node.op, ops.Div):
            small.add(node.inputs[1])
        elif isinstance(node.op, ops.Log | ops.Reciprocal) or (power is not None and (power < 0).any()):
            small.add(node.inputs[0])
    return found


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


def select(graph: Graph, scheme: Scheme, dtype: DType, kept: Container[str] = ()) -> list[Node]:
    """The products, and the nodes that lead to them or follow them or an input, but for those named in `kept`.

    A cheap node between two float nodes stays as it is: rounding there would add noise and save nothing.
    """
    able = [node for node in graph.nodes if obstacle(node, scheme, dtype) is None and node.name not in kept]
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
