"""The graph: what it holds, and how it is built and edited."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aidge_onnx.core import copying, printing
from aidge_onnx.core.builtin import Constant, Identity
from aidge_onnx.core.dtypes import Array, as_dtype, as_tensor, frozen
from aidge_onnx.core.fields import fields_of
from aidge_onnx.core.limits import check_nesting
from aidge_onnx.core.literals import Numbers, as_numbers, is_numbers, settle
from aidge_onnx.core.node import LINKS, Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.order import execution_order, needed_for
from aidge_onnx.core.types import Dim, TensorType, Type, type_of
from aidge_onnx.errors import AidgeError, InputError, ModelError, did_you_mean
from aidge_onnx.system.locks import new_lock

_setting_weight = new_lock()


@dataclass
class Model:
    """What a graph shares with its subgraphs."""

    opsets: dict[str, int] = field(default_factory=dict)
    """Versions by domain; empty for a graph that was built in Python."""
    ir_version: int | None = None
    functions: dict[tuple[str, str, str], Any] = field(default_factory=dict)
    """FunctionProtos by domain, name and overload. They are templates, read anew for each call."""
    spelling: Any = None
    path: Path | None = None
    """The file that it was loaded from."""
    data_paths: tuple[Path, ...] = ()
    """The files that its weights were mapped from."""
    names: Counter[str] = field(default_factory=Counter)
    """Every value name that is taken, with the last suffix that was tried for it."""
    revision: int = 0
    """Grows with every edit, so that what was derived from the graph can tell that it is stale."""
    weight_revisions: int = 0
    """How much of that growth came from `set_weight`, which changes nothing but data."""


class Graph:
    """Nodes over named values. It holds no run-time data, so it can serve many schedulers and threads."""

    def __init__(self, name: str = "graph", *, model: Model | None = None) -> None:
        self.name = name
        self.model = model or Model()
        self.spelling: Any = None
        self._values: dict[str, Value] = {}
        self._inputs: dict[Value, None] = {}
        self._outputs: list[Value] = []
        self._nodes: dict[Node, None] = {}
        self._height = 0  # the levels of subgraphs within it, as far as they were filled when they were added
        self._order: tuple[int, tuple[Node, ...]] = (-1, ())

    # Reading

    @property
    def nodes(self) -> tuple[Node, ...]:
        """In execution order."""
        if self._order[0] != self.model.revision:
            self._order = self.model.revision, execution_order(self._nodes)
        return self._order[1]

    @property
    def inputs(self) -> tuple[Value, ...]:
        """Including the weights that a caller may override."""
        return tuple(self._inputs)

    @inputs.setter
    def inputs(self, inputs: Sequence[Value]) -> None:
        for value in self._inputs:
            value.is_input = False
        self._inputs = dict.fromkeys(inputs)
        for value in self._inputs:
            value.is_input = True
        self.touch()

    @property
    def required_inputs(self) -> tuple[Value, ...]:
        return tuple(value for value in self._inputs if value.constant is None)

    @property
    def outputs(self) -> tuple[Value, ...]:
        return tuple(self._outputs)

    @outputs.setter
    def outputs(self, outputs: Sequence[Value]) -> None:
        for value in self._outputs:
            value._returned_by.pop(self, None)
        self._outputs = list(outputs)
        for value in self._outputs:
            value._returned_by[self] = None
        self.touch()

    @property
    def values(self) -> tuple[Value, ...]:
        return tuple(self._values.values())

    @property
    def weights(self) -> dict[str, Array]:
        """Initializers and the results of Constant nodes."""
        return {v.name: v.constant for v in self._values.values() if v.constant is not None and not v.implicit}

    @property
    def captures(self) -> list[Value]:
        """The values of outer graphs that this subgraph reads."""
        read = [value for node in self._nodes for value in node.reads()] + self._outputs
        return list(dict.fromkeys(value for value in read if value.graph is not self))

    def graphs(self) -> Iterator[Graph]:
        """This graph and its subgraphs at every depth, outer before inner."""
        pending = [self]
        for graph in pending:
            yield graph
            pending.extend(body for node in graph._nodes for body in node.op.bodies.values())

    def all_nodes(self) -> Iterator[Node]:
        """The nodes of this graph and of its subgraphs."""
        for graph in self.graphs():
            yield from graph.nodes

    def value(self, name: str) -> Value:
        if name not in self._values:
            raise InputError(f"The graph has no value named {name!r}.{did_you_mean(name, self._values)}")
        return self._values[name]

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self._nodes)} nodes>"

    def __str__(self) -> str:
        return "\n".join(printing.lines(self))

    def __getstate__(self) -> dict[str, Any]:
        """With the links of all its values side by side, so that a longer graph is no deeper to copy."""
        links = {value: {name: getattr(value, name) for name in LINKS} for value in self._values.values()}
        return vars(self) | {"links": links}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for value, links in state.pop("links", {}).items():
            vars(value).update(links)
        vars(self).update(state)

    # Building

    def subgraph(self, name: str = "body") -> Graph:
        """An empty graph for a control-flow operator. Its nodes may read this graph's values."""
        return Graph(name, model=self.model)

    def fresh_name(self, hint: str) -> str:
        names, name = self.model.names, hint
        while name in names:
            names[hint] += 1
            name = f"{hint}_{names[hint]}"
        return name

    def new_value(self, name: str, type: Type | None = None) -> Value:
        """A value that nothing produces yet."""
        value = Value(self, name, type)
        self._claim(name, value)
        return value

    def add_input(self, name: str, dtype: Any, shape: Sequence[Dim] | None = None) -> Value:
        """An input tensor. A dimension is a size, a symbol such as "batch", or None."""
        dims = None if shape is None else tuple(d if d is None or isinstance(d, str) else int(d) for d in shape)
        value = self.new_value(name, TensorType(as_dtype(dtype), dims))
        value.is_input = True
        self._inputs[value] = None
        return value

    def add_weight(self, name: str, data: Any) -> Value:
        """A constant. The data is copied, unless it is a weight already or a view of one."""
        array = frozen(data)
        value = self.new_value(name, type_of(array))
        value.constant = array
        return value

    def literal(self, data: Any, hint: str = "constant") -> Value:
        """A constant whose name does not matter."""
        value = self.add_weight(self.fresh_name(hint), data)
        value.implicit = True
        return value

    def add(self, op: Operator, *inputs: Any, name: str = "", output: str | None = None) -> Value:
        """Add a node with one output, and return that. An input is a Value, an array, numbers, or None."""
        for value in inputs:
            if isinstance(value, Value) and value.graph.model is not self.model:
                raise InputError(f"{value.name!r} is a value of another graph. Use value() to get this graph's own.")
        return self.add_node(op, inputs, [output] if output else 1, name=name).results[0]

    def add_node(
        self, op: Operator, inputs: Sequence[Any], outputs: int | Sequence[str | Value | None] = 1, *, name: str = ""
    ) -> Node:
        """Add a node. `outputs` is their number, or for each a name, a `new_value`, or None if left out."""
        if not isinstance(op, Operator):
            raise InputError(f"Expected an operator, such as ReLU(), but got {op!r}.")
        with self._all_or_nothing():
            operands = self._operands(op, inputs)
            if isinstance(outputs, int):
                outputs = [self.new_value(self.fresh_name(name or op.op_type.lower())) for _ in range(outputs)]
            results = [self.new_value(output) if isinstance(output, str) else output for output in outputs]
            node = Node(self, op, operands, results, name)
        self._nodes[node] = None
        return node

    def add_output(self, value: Value, name: str | None = None) -> Value:
        """Return `value` from the graph, under `name` if given."""
        if name is not None and name != value.name:
            if self._is_renamable(value):
                value.name = name
            else:
                value = self.add(Identity(), value, output=name)
        self._outputs.append(value)
        value._returned_by[self] = None
        self.touch()
        return value

    def spell_out(self, op: Operator, inputs: Sequence[Value | None]) -> tuple[Operator, list[Value | None]]:
        """Turn an operator's shorthand fields into constant inputs."""
        inputs = list(inputs)
        for shorthand in fields_of(type(op)):
            if shorthand.input is not None and (data := getattr(op, shorthand.name)) is not None:
                inputs += [None] * (shorthand.input + 1 - len(inputs))
                value = inputs[shorthand.input] = self.literal(as_tensor(data, shorthand.input_dtype), shorthand.name)
                if shorthand.input_dtype is None:
                    value.numbers = Numbers(data, is_field=True)
                    settle(op, inputs)
                op = op.replace(**{shorthand.name: None})
        for body in op.bodies.values():
            if body.model is not self.model:
                raise InputError(f"The subgraph {body.name!r} must be made with the outer graph's subgraph().")
            check_nesting(body._height + 1, "The nesting of subgraphs")
            self._height = max(self._height, body._height + 1)
        return op, inputs

    # Editing

    def touch(self) -> None:
        """Record an edit."""
        self.model.revision += 1

    def rename(self, value: Value, name: str) -> None:
        if name != value.name:
            self._claim(name, value)
            del self._values[value.name]
            value._name = name

    def set_weight(self, name: str, data: Any) -> None:
        """Give a weight new data, of the same dtype and shape. Schedulers use it from their next call."""
        value, array = self.value(name), frozen(data)
        if value.constant is None:
            raise InputError(f"{name!r} is not a weight.{did_you_mean(name, self.weights)}")
        if type_of(array) != type_of(value.constant):
            raise InputError(f"The weight {name!r} is {type_of(value.constant)}, but the data is {type_of(array)}.")
        with _setting_weight:
            before, value.constant = self.model.revision, array
            value.numbers = None
            if value.producer:
                value.producer.op = Constant(value=array)
            self.touch()  # last, so that whoever sees the new revision sees the new data
            self.model.weight_revisions += self.model.revision - before

    def insert(self, after: Value, op: Operator, *inputs: Any, name: str = "") -> Node:
        """Put a node between a value and all that read it. An output of the graph keeps its name."""
        if after.is_output and after.producer is None:
            raise InputError(f"{after.name!r} is an output that no node produces, so it cannot keep its name.")
        uses = after.uses
        node = self.add_node(op, [after, *inputs], name=name)
        self._redirect(after, node.results[0], uses)
        return node

    def replace(self, node: Node, op: Operator, inputs: Sequence[Any] | None = None) -> Node:
        """Give a node another operator, and other inputs if given. Its name and outputs stay."""
        if inputs is None:  # what was shorthand for the old operator means nothing to the new one
            own = {field.input for field in fields_of(type(node.op))} if type(op) is not type(node.op) else set()
            inputs = [None if position in own else value for position, value in enumerate(node.inputs)]
            while own and inputs and inputs[-1] is None:
                inputs.pop()
        with self._all_or_nothing():
            node._become(op, self._operands(op, inputs))
        return node

    def replace_uses(self, old: Value, new: Value) -> None:
        """Make all that read `old`, but the node that makes `new`, read `new`. An output keeps its name."""
        uses = [use for use in old.uses if use[0] is not new.producer]
        if self in old._returned_by:
            new = new if self._is_renamable(new) else self.add(Identity(), new)
        self._redirect(old, new, uses)

    def remove(self, node: Node) -> None:
        """Take a node out. Whatever read its first output reads its first input instead."""
        if node not in self._nodes:
            raise InputError(f"Cannot remove {node.describe()}: it is not in this graph.")
        used = [value for value in node.results if value.is_used]
        if used:
            source = node.inputs[0] if node.inputs else None
            if source is None or used != [node.outputs[0]]:
                raise InputError(f"Cannot remove {node.describe()}: {used[-1].name!r} is still used.")
            self.replace_uses(used[0], source)
        self._discard(node)

    def prune(self) -> None:
        """Drop the nodes and weights that no output depends on."""
        needed = needed_for(self._outputs)
        for node in [node for node in self._nodes if node not in needed]:
            self._discard(node)
        for value in self.values:
            if not (value.is_used or value.is_input or value.producer):
                del self._values[value.name]

    def clone(self) -> Graph:
        """An independent copy. Weights are shared, being read-only."""
        return copying.clone(self)

    def extract(self, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None) -> Graph:
        """A copy of the part between the named values; by default the graph's own inputs and outputs."""
        return copying.extract(self, inputs, outputs)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A refused node leaves no value behind."""
        before = len(self._values)
        try:
            yield
        except AidgeError:
            while len(self._values) > before:
                self._values.popitem()
            raise

    def _operands(self, op: Operator, inputs: Sequence[Any]) -> list[Value | None]:
        operands = [item if item is None or isinstance(item, Value) else self._constant(item) for item in inputs]
        if any(map(is_numbers, inputs)):
            settle(op, operands)
        return operands

    def _constant(self, data: Any) -> Value:
        if not is_numbers(data):
            return self.literal(data)
        value = self.literal(as_numbers(data))
        value.numbers = Numbers(deepcopy(data))
        return value

    def _claim(self, name: str, value: Value) -> None:
        if not isinstance(name, str) or not name:
            raise ModelError(f"A value's name must be text that is not empty, but one is {name!r}.")
        if name in self._values:
            raise ModelError(f"Two values are named {name!r}. Each must be produced once; rename one of them.")
        self._values[name] = value
        self.model.names[name] += 0
        self.touch()

    def _is_renamable(self, value: Value) -> bool:
        return value.graph is self and value.producer is not None and not value.is_output

    def _redirect(self, old: Value, new: Value, uses: Sequence[tuple[Node, int]]) -> None:
        for node in dict.fromkeys(node for node, _ in uses):
            node.inputs = [new if value is old else value for value in node.inputs]
        for graph in list(old._returned_by):
            graph.outputs = [new if value is old else value for value in graph.outputs]
            if graph is self:
                name = old.name
                old.name = self.fresh_name(name)
                new.name, new.numbers = name, None
                new.spelling, old.spelling, new.declared, old.declared = old.spelling, None, old.declared, None

    def _discard(self, node: Node) -> None:
        for body in node.op.bodies.values():
            body.outputs = []
            body.prune()
        node.inputs = []
        del self._nodes[node]
        for value in node.results:
            del self._values[value.name]
