"""Values, and the nodes that read and produce them. Both are made by a Graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from aidge_onnx.core.builtin import Constant
from aidge_onnx.core.dtypes import Array, DType, seal_within, sealed
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import Shape, TensorType, Type, type_of
from aidge_onnx.errors import AidgeError, printable

if TYPE_CHECKING:
    from aidge_onnx.core.graph import Graph
    from aidge_onnx.core.literals import Numbers

LINKS = "producer", "_uses", "_returned_by"
"""The attributes that lead from a value on to the rest of the graph."""


class Value:
    """An input, a weight or the result of a node. It holds data only if it is a weight."""

    def __init__(self, graph: Graph, name: str, type: Type | None = None) -> None:
        self.graph = graph
        self._name = name
        self.type = type
        self.declared: Type | None = None
        """The type that the file states, which is a hint and may be wrong."""
        self.constant: Array | None = None
        """A weight's read-only data. If the value is also an input, this is only its default."""
        self.producer: Node | None = None
        self.is_input = False
        self.implicit = False
        """A constant that stands for an attribute or a literal. It is exported only where a node needs it."""
        self.numbers: Numbers | None = None
        """What a literal was given as, if its dtype follows those of the other operands."""
        self.spelling: Any = None
        self.gain: Array | None = None
        """If quantizing has evened out its channels, it stands for the float model's tensor times this."""
        self._exponent: int | None = None
        self._uses: dict[tuple[Node, int], None] = {}
        self._returned_by: dict[Graph, None] = {}

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self.graph.rename(self, name)

    @property
    def exponent(self) -> int | None:
        """Of a fixed-point tensor, whose integers stand for themselves times 2**exponent."""
        value: Value | None = self
        while value and value._exponent is None and value.producer and value.producer.op.keeps_exponent:
            value = next(iter(value.producer.inputs), None)
        return value._exponent if value else None

    @exponent.setter
    def exponent(self, exponent: int | None) -> None:
        self._exponent = exponent

    @property
    def uses(self) -> tuple[tuple[Node, int], ...]:
        """Each node that reads this value, in subgraphs too, with the position at which it does."""
        return tuple(self._uses)

    @property
    def returned_by(self) -> tuple[Graph, ...]:
        """The graphs of which it is an output: its own, or subgraphs of that."""
        return tuple(self._returned_by)

    @property
    def is_output(self) -> bool:
        return bool(self._returned_by)

    @property
    def is_used(self) -> bool:
        return bool(self._uses or self._returned_by)

    @property
    def fixed(self) -> Array | None:
        """The data that this value has on every call, if it is a weight that no caller can override."""
        return None if self.is_input else self.constant

    @property
    def dtype(self) -> DType | None:
        return self.type.dtype if isinstance(self.type, TensorType) else None

    @property
    def shape(self) -> Shape | None:
        return self.type.shape if isinstance(self.type, TensorType) else None

    @property
    def is_static(self) -> bool:
        return isinstance(self.type, TensorType) and self.type.is_static

    @property
    def tensor(self) -> TensorType:
        """The type of a value that is known to be a tensor."""
        if not isinstance(self.type, TensorType):
            raise ValueError(f"{self.name!r} must be a tensor, not {self.type or 'of unknown type'}")
        return self.type

    def __repr__(self) -> str:
        return f"{printable(self.name)}: {self.type or '?'}"

    def __getstate__(self) -> dict[str, Any]:
        """Without its links, which deepcopy and pickle would follow by recursion. Its graph carries those."""
        return {name: item for name, item in vars(self).items() if name not in LINKS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        seal_within(state["constant"])
        # Its graph may have been restored first, and have linked it already.
        self.__dict__ = {"producer": None, "_uses": {}, "_returned_by": {}} | vars(self) | state


class Node:
    """One use of an operator. An input or output that is left out is None."""

    def __init__(
        self, graph: Graph, op: Operator, inputs: Sequence[Value | None], outputs: Sequence[Value | None], name: str
    ) -> None:
        self.graph = graph
        self.name = name
        self._backend: str | None = None
        self._inputs: tuple[Value | None, ...] = ()
        self.outputs = tuple(outputs)
        self.spelling: Any = None
        self.origin: Node | None = None
        """In a program's private graph, the node of the user's graph that this one works for."""
        self.group: Sequence[Node] = ()
        """All of them, if it works for several."""
        self._op = op
        self._become(op, inputs)
        for value in self.results:
            value.producer = self

    @property
    def origins(self) -> Sequence[Node]:
        return self.group or ([self.origin] if self.origin else [])

    @property
    def op(self) -> Operator:
        return self._op

    @op.setter
    def op(self, op: Operator) -> None:
        self._become(op, self.inputs)

    def _become(self, op: Operator, inputs: Sequence[Value | None]) -> None:
        """Take another operator and other inputs: both, or if either is refused, neither."""
        constant = sealed(op.array) if isinstance(op, Constant) else None
        op, self.inputs = self.graph.spell_out(op, inputs)
        for value in self.results:
            if constant is not None:
                value.constant, value.type = constant, type_of(constant)
            elif isinstance(self._op, Constant):
                value.constant = None
        self._op = op

    @property
    def inputs(self) -> tuple[Value | None, ...]:
        return self._inputs

    @inputs.setter
    def inputs(self, inputs: Sequence[Value | None]) -> None:
        for position, value in enumerate(self._inputs):
            if value is not None:
                del value._uses[self, position]
        self._inputs = tuple(inputs)
        for position, value in enumerate(self._inputs):
            if value is not None:
                value._uses[self, position] = None
        self.graph.touch()

    @property
    def backend(self) -> str | None:
        """The backend that this node is pinned to, whichever the scheduler has."""
        return self._backend

    @backend.setter
    def backend(self, backend: str | None) -> None:
        self._backend = backend
        self.graph.touch()

    @property
    def op_type(self) -> str:
        return self._op.op_type

    @property
    def results(self) -> list[Value]:
        """The outputs that are not left out."""
        return [value for value in self.outputs if value is not None]

    @property
    def captures(self) -> list[Value]:
        """The outer values that this node's subgraphs read."""
        return list(dict.fromkeys(value for body in self._op.bodies.values() for value in body.captures))

    def reads(self) -> Iterator[Value]:
        """Every value that must exist before this node runs."""
        yield from filter(None, self._inputs)
        if self._op.bodies:
            yield from self.captures

    def describe(self) -> str:
        """The words by which a message names this node."""
        node = self.origin or self
        kind = printable(node.op_type)
        if node.name:
            return f"node {node.name!r} ({kind})"
        return f"the {kind} node that produces {node.results[0].name!r}" if node.results else f"a {kind} node"

    def __repr__(self) -> str:
        inputs = ", ".join(printable(value.name) if value else "_" for value in self._inputs)
        outputs = ", ".join(repr(value) if value else "_" for value in self.outputs)
        return f"{outputs} = {self._op!r}({inputs})" + (f"  # {printable(self.name)}" if self.name else "")


class NodeError(AidgeError):
    """A node cannot take the attributes, shapes or data that it was given."""

    def __init__(self, message: str, node: Node | None = None) -> None:
        super().__init__(message)
        self.node = node and (node.origin or node)

    @classmethod
    def at(cls, node: Node, cause: object) -> NodeError:
        return cls(f"In {node.describe()}: {printable(str(cause).strip().rstrip('.'))}.", node)

    def __reduce__(self) -> tuple[type[NodeError], tuple[str]]:
        return type(self), (str(self),)  # the node would drag its graph to the other process
