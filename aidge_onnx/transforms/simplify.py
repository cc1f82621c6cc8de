"""The same results from fewer nodes."""

from contextlib import nullcontext, suppress

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.builtin import Constant, Identity
from aidge_onnx.core.copying import copy_node
from aidge_onnx.core.dtypes import FLOAT64, INT64, NARROW_FLOATS, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.limits import FOLDED_BYTES
from aidge_onnx.core.node import Node, Value
from aidge_onnx.errors import AidgeError
from aidge_onnx.inference.folding import fold, known_inputs
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.inference.node import SMALL
from aidge_onnx.inference.proven import Named, Proven, proven_types
from aidge_onnx.ops.axes import operands
from aidge_onnx.protos.tensors import stored_bits
from aidge_onnx.transforms.dims import Dims
from aidge_onnx.transforms.surgery import substitute, weights_as_constants

_GROWTH = 1 << 20
"""By how many bytes folding a node may enlarge the file."""
_KEPT = ops.QuantizeLinear, ops.DequantizeLinear, ops.DynamicQuantizeLinear
"""Runtimes recognise a quantized layer by these."""


def simplify(graph: Graph) -> Graph:
    """A copy with constants and shape arithmetic folded, BatchNormalization folded into Conv, and no dead nodes.

    Inputs and outputs stay as they are. From IR 4 on, a weight that is also an input is no constant.
    """
    graph = graph.clone()
    with weights_as_constants(graph) if (graph.model.ir_version or 4) < 4 else nullcontext():
        _prune(graph)  # so that no dead node keeps a weight needed
        with proven_types(graph, Named) as proof:
            _Simplifier(proof).graph(graph)
            _prune(graph)
        infer_types(graph)
    return graph


def _prune(graph: Graph) -> None:
    for part in reversed(list(graph.graphs())):
        part.prune()


class _Simplifier(Named):
    """Simplifies each node as soon as it is typed, so that later nodes gain from it."""

    def __init__(self, proof: Proven) -> None:
        super().__init__(proof.root, proof.states)
        self.model, self.dims, self.budget = proof.root.model, Dims(self), FOLDED_BYTES.value

    def graph(self, graph: Graph, depth: int = 0) -> None:
        for node in graph.nodes:
            if graph.model is not self.model or not isinstance(node.op, Constant):
                continue
            if node.op.sparse_value is None and not node.results[0].is_output:
                _become_weights(node, [node.op.array])
        super().graph(graph, depth)

    def node(self, node: Node, depth: int = 0) -> None:
        is_own = node.graph.model is self.model  # a function's body is only being typed
        if is_own and isinstance(node.op, ops.CastLike):
            _settle_dtype(node, node.op)
        super().node(node, depth)
        if not is_own:
            return
        if _changes_nothing(node):
            _bypass(node)
        elif constants := self._constants(node):
            _become_weights(node, constants)
        elif isinstance(node.op, ops.Reshape):
            self._fix_target(node)
        elif isinstance(node.op, ops.BatchNormalization):
            _fold_into_convolution(node, node.op)
        elif isinstance(node.op, ops.If):
            _take_branch(node, node.op)

    def _constants(self, node: Node) -> list[Array | None] | None:
        if isinstance(node.op, _KEPT) or not all(value.is_static for value in node.results):
            return None
        if len(node.outputs) == 1 and (result := node.outputs[0]):
            elements = self.dims.elements(result)
            if elements is not None and all(isinstance(element, int) for element in elements):
                return [np.array(elements, INT64).reshape(result.tensor.dims)]
        with suppress(AidgeError):
            if _is_worth_folding(node) and (constants := fold(node, budget=self.budget)):
                self.budget -= sum(value.tensor.nbytes for value in node.results)
                return constants
        return None

    def _fix_target(self, node: Node) -> None:
        """Spell a computed shape as a constant, with 0 for a dimension that stays and -1 for one other."""
        x, shape = node.inputs
        target = self.dims.elements(shape)
        if not (x and shape) or shape.fixed is not None or target is None or 0 in target:
            return
        own = self.dims.of(x) or []
        fixed = [n if isinstance(n, int) else 0 if [n] == own[i : i + 1] else -1 for i, n in enumerate(target)]
        # An element that is no dimension may itself be 0 or -1.
        is_sized = all(isinstance(n, int) or self.dims.is_dimension(n) for n in target)
        # A dimension that stays may be empty, and then no -1 can be worked out.
        is_decided = fixed.count(-1) == target.count(-1) or (fixed.count(-1) == 1 and 0 not in fixed)
        if is_sized and is_decided:
            node.graph.replace(node, ops.Reshape(), [x, np.array(fixed, INT64)])


def _settle_dtype(node: Node, op: ops.CastLike) -> None:
    x, like = operands(node.inputs, 2)
    if like and like.dtype is not None:
        node.graph.replace(node, ops.Cast(like.dtype, **op.settings()), [x])


def _changes_nothing(node: Node) -> bool:
    if len(node.inputs) != 1 or not (x := node.inputs[0]) or not node.results:
        return False
    if isinstance(node.op, ops.Cast):  # it may saturate a narrow float
        return x.dtype is not None and x.dtype == node.op.to and x.dtype not in NARROW_FLOATS
    return isinstance(node.op, Identity)


def _bypass(node: Node) -> None:
    """An output hands its name on to the node before, if there is one that can take it."""
    (x,) = node.reads()
    if not node.results[0].is_output:
        substitute(node, [x])
    elif x.producer and x.graph is node.graph and not x.is_output:
        substitute(node, [x], {x})


def _is_worth_folding(node: Node) -> bool:
    """Whether the results neither copy a weight that stays, nor take much more room than those that go."""
    if all(value.tensor.size <= SMALL for value in node.results):
        return True
    weights = {v for i, v in enumerate(node.inputs) if v and v.fixed is not None and i not in node.op.type_inputs}
    if known_inputs(node) is None or any(_is_still_needed(weight, node) for weight in weights):
        return False
    return sum(map(_stored_bytes, node.results)) <= _GROWTH + sum(map(_stored_bytes, weights))


def _is_still_needed(weight: Value, node: Node) -> bool:
    """Whether a large weight would stay once `node` is folded. It goes if its readers only divide it among them."""
    readers = {reader for reader, position in weight.uses if position not in reader.op.type_inputs}
    if weight.tensor.size <= SMALL or (readers == {node} and not weight.is_output):
        return False
    results = [value for reader in readers for value in reader.results]
    return (
        weight.is_output
        or any(isinstance(reader.op, _KEPT) or known_inputs(reader) is None for reader in readers)
        or not all(value.is_static for value in results)
        or sum(_stored_bytes(value) for value in results if value.tensor.size > SMALL) > _stored_bytes(weight)
    )


def _stored_bytes(value: Value) -> int:
    if value.spelling and value.spelling.sparse:
        return len(value.spelling.sparse[0])
    return value.tensor.size * stored_bits(value.tensor.dtype) // 8


def _become_weights(node: Node, constants: list[Array | None]) -> None:
    weights = [None if data is None else node.graph.literal(data) for data in constants]
    substitute(node, weights, set(filter(None, weights)))


def _fold_into_convolution(node: Node, op: ops.BatchNormalization) -> None:
    x, *statistics = node.inputs
    conv = x.producer if x and x.graph is node.graph else None
    if not (x and conv and isinstance(conv.op, ops.Conv | ops.ConvTranspose)):
        return
    source, weight, bias = operands(conv.inputs, 3)
    given = [value.fixed for value in (weight, *statistics, bias) if value]
    wide = [data.astype(FLOAT64) for data in given if data is not None]
    if op.training_mode or any(node.outputs[1:]) or len(x.uses) > 1 or x.is_output or len(wide) < max(len(given), 5):
        return
    assert weight
    if not weight.tensor.size or _is_still_needed(weight, conv):
        return
    kernel, scale, shift, mean, variance, *old_bias = wide
    groups, transposed = conv.op.group, isinstance(conv.op, ops.ConvTranspose)
    if any(data.shape != (kernel.shape[1] * groups if transposed else len(kernel),) for data in wide[1:]):
        return
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + op.epsilon)
        if transposed:  # its kernel is [input channels, output channels of one group, ...]
            grouped = kernel.reshape(groups, len(kernel) // groups, kernel.shape[1], -1) * factor.reshape(
                groups, 1, -1, 1
            )
        else:
            grouped = kernel.reshape(len(kernel), -1) * factor[:, None]
        exact = grouped.reshape(kernel.shape), (sum(old_bias) - mean) * factor + shift
        folded = [data.astype(weight.tensor.dtype) for data in exact]
    if all(np.isfinite(data).all() for data in folded):
        names = weight.name, bias.name if bias else f"{weight.name}_bias"
        conv.inputs = [source, *map(node.graph.literal, folded, names)]
        substitute(node, [x, *node.outputs[1:]], {x})


def _take_branch(node: Node, op: ops.If) -> None:
    """Replace an If whose condition is known with the nodes of its branch."""
    condition, graph = node.inputs[0].fixed if node.inputs and node.inputs[0] else None, node.graph
    if condition is None or condition.size != 1:
        return
    branch = op.then_branch if condition.item() else op.else_branch
    copies: dict[Value, Value] = {}
    for value in branch.values:
        copy = copies[value] = graph.new_value(graph.fresh_name(value.name), value.type)
        copy.constant, copy.implicit = value.constant, value.implicit
    for inner in branch.nodes:
        copy_node(inner, graph, copies).name = inner.name and graph.fresh_name(f"{node.name}/{inner.name}")
    results = [old and copies.get(new, new) for old, new in zip(node.outputs, branch.outputs, strict=True)]
    substitute(node, results, set(copies.values()))
