"""Specialising a stretch of a graph to the data at hand: types are inferred, constants folded, calls inlined.

A stretch ends before the first node that reads a result whose shape depends on data. The next one is specialised
when that shape is known, so every node is always planned with the exact types of its inputs.
"""

from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial

from aidge_onnx.backends.attention import masks_of
from aidge_onnx.backends.lowering import Options, Sizing
from aidge_onnx.backends.registry import FORWARD, REFERENCE
from aidge_onnx.backends.transfers import has_own_memory
from aidge_onnx.compile.nested import Nested
from aidge_onnx.compile.openings import Opening, Openings
from aidge_onnx.compile.outline import Outline, live_nodes
from aidge_onnx.core.dtypes import BOOL, Array, DType
from aidge_onnx.core.graph import Graph, Model
from aidge_onnx.core.limits import FOLDED_BYTES, TENSOR_BYTES, check_size
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.sizes import Computed, hints
from aidge_onnx.core.types import MapType, TensorType, Type
from aidge_onnx.errors import AidgeError, LimitError, ModelError
from aidge_onnx.inference.folding import fold, known_inputs
from aidge_onnx.inference.graph import Inference
from aidge_onnx.inference.node import infer_node
from aidge_onnx.inference.size_arithmetic import varies
from aidge_onnx.inference.symbolic import SymbolicNode, as_array, is_symbolic
from aidge_onnx.ops.composite import Composite
from aidge_onnx.ops.control_flow import If
from aidge_onnx.ops.quantize import DequantizeLinear
from aidge_onnx.protos.functions import called_function, function_body

Copies = dict[Value, Value]
Results = Sequence[Array | None]
_LARGE_MASK = 1 << 16


@dataclass(frozen=True)
class Known:
    """What earlier programs for the same graph have found."""

    start: int = 0
    """The position of the first node that has yet to run."""
    constants: Mapping[Value, Array] = field(default_factory=dict)
    """The live values that follow from weights and shapes, so that code may be specialised to them."""
    from_weights: Mapping[Node, Results] = field(default_factory=dict)
    """The results that follow from weights alone, which the programs for all shapes share."""
    open: Mapping[Opening, bool] = field(default_factory=dict)
    """Where the program takes any size that passes its guards, and whether that has been seen to change."""


@dataclass
class Stretch:
    """A private graph that does the work of the nodes up to `end`, and what it assumes."""

    graph: Graph
    end: int = 0
    types: dict[Value, Type | None] = field(default_factory=dict)
    constants: dict[Value, Array] = field(default_factory=dict)
    """The types and the constants that it was given and relies on, but for what its symbols stand for."""
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    """The values of the user's graph that stand behind the private graph's inputs and outputs."""
    folded: dict[Value, Array] = field(default_factory=dict)
    """Its results that need no running."""
    derived: dict[Value, Computed] = field(default_factory=dict)
    """Its results that follow from the sizes of a call."""
    sizing: Sizing = field(default_factory=Sizing)
    openings: dict[int, Opening] = field(default_factory=dict)
    """Where each of its symbols is read."""
    operands: dict[Node, list[Value | None]] = field(default_factory=dict)
    """For each node of the user's graph, the copies of its inputs and then of its outputs."""
    origins: dict[Value, Value] = field(default_factory=dict)
    """For the values of the private graph that stand for one of the user's graph, that one."""
    from_weights: dict[Node, Results] = field(default_factory=dict)
    sources: dict[Value, tuple[Node, Sequence[Value | None]]] = field(default_factory=dict)
    """For each weight that was dequantized ahead of time, the node that did it and that node's inputs."""


class Specialiser:
    """A node without a kernel stays whole if a compiler claims it, unless it works for one of `expanded`."""

    def __init__(self, outline: Outline, openings: Openings, options: Options, known: Known, expanded: Set[Node]):
        self.outline, self.openings, self.options, self.known = outline, openings, options, known
        self.expanded, self.sizing = expanded, Sizing(openings.symbols)
        model = outline.graph.model
        self.graph = Graph(model=Model(model.opsets, functions=model.functions))
        self.stretch = Stretch(self.graph, known.start, sizing=self.sizing, openings=openings.by_term)
        self._open: set[Value] = set()  # their shapes depend on data
        self._permanent: set[Value] = set()  # constants that do not depend on shapes either
        self._inputs: list[Value] = []
        self._budget = FOLDED_BYTES.value
        self._masks_in = cache(lambda graph: masks_of(graph.nodes))

    def run(self) -> Stretch:
        nodes, stretch = self.outline.nodes, self.stretch
        copies: Copies = {}
        while stretch.end < len(nodes) and self._add(nodes[stretch.end], copies, self.outline.caller):
            stretch.end += 1
        for node in nodes[self.known.start : stretch.end]:
            for value in node.results:
                if self.outline.last_use.get(value, -1) >= stretch.end:
                    if (constant := copies[value].constant) is not None:
                        stretch.folded[value] = constant
                    elif copies[value] in self.sizing.computed:
                        stretch.derived[value] = self.sizing.computed[copies[value]]
                    else:
                        stretch.outputs.append(value)
        self.graph.outputs = [copies[value] for value in stretch.outputs]
        self.graph.prune()
        for value, *_ in stretch.openings.values():  # one may be read only for the size of another
            if value in self.known.constants:
                stretch.constants[value] = self.known.constants[value]
            else:
                stretch.types.setdefault(value, self.openings.given_type(value))
        self.graph.inputs = [copy for copy in self._inputs if copy.is_used]
        stretch.inputs = [stretch.origins[copy] for copy in self.graph.inputs]
        return stretch

    def _operand(self, value: Value, copies: Copies) -> Value:
        if value not in copies:
            name = self.graph.fresh_name(value.name)
            if value in self.known.constants:
                self.stretch.constants[value] = data = self.known.constants[value]
                numbers = self.openings.numbers_of(value)
                copy = (
                    self._from_sizes(name, data.dtype, numbers)
                    if varies(numbers)
                    else self.graph.add_weight(name, data)
                )
            elif self.openings.has(value):
                self.stretch.types[value], type = self.openings.given_type(value), self.openings.type_of(value)
                # A dict does not tell its dtypes.
                copy = self.graph.new_value(name, value.type if isinstance(value.type, MapType) else type)
                self._inputs.append(copy)
            elif value.constant is not None:
                copy = self.graph.add_weight(name, self.outline.weight(value))
                self._permanent.add(copy)
            else:
                raise ModelError(f"{value.name!r} is read, but it is no input, no weight and no node's output.")
            self.stretch.origins[copy], copy.numbers = value, value.numbers
            copies[value] = copy
        return copies[value]

    def _add(self, node: Node, copies: Copies, caller: Node | None) -> bool:
        """Add a node's work, or return False if it has to wait for data. `caller` is set within a function."""
        if any(copies.get(value) in self._open for value in node.reads()):
            return False
        inputs = [value and self._operand(value, copies) for value in node.inputs]
        if called_function(node):
            results = self._call(node, inputs, caller)
        elif node.op.bodies:
            results = self._branch(node, inputs, copies, caller) or self._nest(node, inputs, copies, caller)
        else:
            results = self._operator(node, inputs, caller)
        for value, copy in zip(node.results, results, strict=True):
            copies[value] = copy
            if caller is None and copy.producer and copy.producer.origin is node:
                self.stretch.origins[copy] = value
        if caller is None:
            self.stretch.operands[node] = [*inputs, *(value and copies[value] for value in node.outputs)]
        return True

    def _emit(self, node: Node, op: Operator, inputs: Sequence[Value | None], caller: Node | None) -> Node:
        outputs = [value and self.graph.fresh_name(value.name) for value in node.outputs]
        copy = self.graph.add_node(op, inputs, outputs, name=node.name)
        copy.origin = caller or node
        copy.backend = copy.origin.backend
        return copy

    def _operator(self, node: Node, inputs: Sequence[Value | None], caller: Node | None) -> Sequence[Value]:
        copy = self._emit(node, node.op, inputs, caller)
        symbolic = bool(self.stretch.openings) and is_symbolic(copy, self.sizing.numbers)
        if all(value.type for value in copy.reads()):
            inferred = SymbolicNode(copy, self.sizing.numbers) if symbolic else None
            _set_types(copy, inferred.types() if inferred else infer_node(copy))
            if inferred and (numbers := inferred.numbers()):
                pairs = zip(copy.results, numbers, strict=True)
                return [self._from_sizes(self.graph.fresh_name(v.name), v.tensor.dtype, x) for v, x in pairs]
        backend = self.options.backend_of(copy)
        if not FORWARD.serves(copy.op, backend) and not self._stays_whole(copy, symbolic):
            return self._call(copy, inputs, copy.origin)
        if isinstance(copy.op, Composite) and not any(value.type for value in copy.results):
            with suppress(AidgeError):  # a user's kernel may take what the definition refuses
                self._type_by_body(copy, symbolic)
        try:
            for value in copy.results:
                if value.is_static:
                    _check_size(value.tensor)
        except LimitError as error:
            raise LimitError(f"In {copy.describe()}: {error}") from error
        folds = not (symbolic or self._is_large_mask(node, copy))
        if folds and (constants := self._fold(node, copy, REFERENCE if has_own_memory(backend) else backend)):
            return constants
        self._open.update(value for value in copy.results if not value.is_static)
        return copy.results

    def _is_large_mask(self, node: Node, copy: Node) -> bool:
        """Generated code can make it of its small operands as it goes, so that it takes no memory."""
        operands = list(copy.reads())
        if len(copy.results) != 1 or not all(value.is_static for value in (*operands, *copy.results)):
            return False
        result = copy.results[0].tensor
        if result.size < _LARGE_MASK or result.size < 16 * sum(value.tensor.size for value in operands):
            return False
        return self.options.is_claimed(copy) and (result.dtype == BOOL or node.results[0] in self._masks_in(node.graph))

    def _from_sizes(self, name: str, dtype: DType, numbers: Array) -> Value:
        if not varies(numbers):
            return self.graph.literal(as_array(dtype, numbers.shape, *numbers.flat), name)
        value = self.graph.new_value(name, TensorType(dtype, numbers.shape))
        self.sizing.numbers[value] = numbers
        self.sizing.computed[value] = Computed(partial(as_array, dtype, numbers.shape), tuple(numbers.flat))
        return value

    def _stays_whole(self, copy: Node, symbolic: bool) -> bool:
        if copy.origin in self.expanded or not self.options.is_claimed(copy):
            return False
        if not symbolic and known_inputs(copy) is not None:
            return False
        self._type_by_body(copy, symbolic)
        return all(value.is_static for value in copy.results) and self.options.is_claimed(copy)

    def _type_by_body(self, copy: Node, symbolic: bool) -> None:
        if symbolic:
            _set_types(copy, SymbolicNode(copy, self.sizing.numbers, through_body=True).types())
        else:
            Inference().node(copy)

    def _fold(self, node: Node, copy: Node, backend: str) -> list[Value] | None:
        permanent = all(value in self._permanent for value in copy.reads())
        results = self.known.from_weights.get(node) if permanent else None
        if results is None:
            results = fold(copy, backend, self._budget)
        if results is None:
            return None
        if permanent and node.graph is self.outline.graph:
            self.stretch.from_weights[node] = results
        self._budget -= sum(x.nbytes for x in results if x is not None)
        pairs = zip(copy.outputs, results, strict=True)
        constants = [self.graph.literal(data, value.name) for value, data in pairs if value]
        if isinstance(copy.op, DequantizeLinear):
            self.stretch.sources[constants[0]] = copy, copy.inputs
        if permanent:
            self._permanent.update(constants)
        return constants

    def _inline(self, body: Graph, copies: Copies, caller: Node | None) -> list[Value] | None:
        """The body's outputs, or None if it has to wait for data. What it added by then is dead, and is pruned."""
        if all(self._add(node, copies, caller) for node in live_nodes(body)):
            return [self._operand(value, copies) for value in body.outputs]
        return None

    def _call(self, node: Node, inputs: Sequence[Value | None], caller: Node | None) -> Sequence[Value]:
        # ONNX's own definitions take only plain types.
        is_plain = node.graph is not self.graph or isinstance(node.op, Composite) or not self.stretch.openings
        body = function_body(node if is_plain else SymbolicNode(node, self.sizing.numbers).with_names())
        given = [value for value in inputs if value]
        if body is None:
            FORWARD.find(node, self.options.backend_of(node))  # raises, listing the kernels
        assert body is not None
        inlined = self._inline(body, dict(zip(body.inputs, given, strict=True)), caller or node)
        if inlined is not None:
            return inlined
        nested = Nested(None, {"body": body}, len(given), (), caller or node)
        return self._open_results(self._emit(node, nested, given, caller))

    def _branch(
        self, node: Node, inputs: Sequence[Value | None], copies: Copies, caller: Node | None
    ) -> list[Value] | None:
        """Inline the branch that an If with a constant condition takes."""
        condition = inputs[0].constant if isinstance(node.op, If) and inputs and inputs[0] else None
        if not isinstance(node.op, If) or condition is None or condition.size != 1 or condition.dtype.kind != "b":
            return None
        branch = node.op.then_branch if condition.item() else node.op.else_branch
        outputs = self._inline(branch, copies, caller) if len(branch.outputs) == len(node.outputs) else None
        if outputs is None:
            for inner in branch.all_nodes():
                self.stretch.operands.pop(inner, None)
            return None
        return [copy for value, copy in zip(node.outputs, outputs, strict=True) if value]

    def _nest(self, node: Node, inputs: Sequence[Value | None], copies: Copies, caller: Node | None) -> list[Value]:
        captures = tuple(value for value in node.captures if value.fixed is None)
        operands = [*inputs, *(self._operand(value, copies) for value in captures)]
        nested = Nested(node.op, node.op.bodies, len(inputs), captures, caller)
        return self._open_results(self._emit(node, nested, operands, caller))

    def _open_results(self, node: Node) -> list[Value]:
        self._open.update(node.results)
        return node.results


def _set_types(node: Node, types: Sequence[Type | None]) -> None:
    for value, type in zip(node.outputs, types, strict=True):
        if value:
            value.type = type


def _check_size(type: TensorType) -> None:
    check_size(hints(type.dims), type.dtype.itemsize)
    if type.varies and type.nbytes > TENSOR_BYTES.value:  # the comparison guards the other sizes
        raise LimitError("A tensor is too large.")
