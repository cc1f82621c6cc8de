"""From our graph to a GraphView."""

from __future__ import annotations

from aidge_onnx.aidge.fixing import Fixed, fix
from aidge_onnx.aidge.library import AidgeNode, GraphView, aidge, blank_tensor, from_dtype, quietly, to_tensor
from aidge_onnx.aidge.names import Names
from aidge_onnx.aidge.spellings import operands_of, spelling_of, write
from aidge_onnx.core.dtypes import FLOATS
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import placeholder
from aidge_onnx.errors import UnsupportedError, printable
from aidge_onnx.transforms.fixing import Shapes

Port = tuple[AidgeNode, int]


def to_aidge(graph: Graph, shapes: Shapes | None = None) -> GraphView:
    """An `aidge_core.GraphView` of Aidge's own operators and Producers, which runs after `set_backend("cpu")`.

    It holds for one shape of each input, and `shapes` fixes those that are open, as in `set_shapes`. Its inputs and
    outputs are ordered as `graph.required_inputs` and `graph.outputs`. Nodes that have no exact form are all refused.
    """
    aidge()
    return view_of(fix(graph, shapes))


def view_of(fixed: Fixed) -> GraphView:
    with quietly():
        return _Writer(fixed).view()


class _Writer:
    def __init__(self, fixed: Fixed) -> None:
        self.graph, self.output_names = fixed.graph, fixed.outputs
        self.ports: dict[Value, Port] = {}
        self.nodes: list[AidgeNode] = []
        self._names = Names(node.name for node in self.graph.nodes)
        self._kept: set[str] = set()

    def view(self) -> GraphView:
        inputs = [self._input(value) for value in self.graph.inputs]
        for node in self.graph.nodes:
            self._node(node)
        outputs: list[Port] = []
        for value, name in zip(self.graph.outputs, self.output_names, strict=True):
            outputs.append(self._output(value, name, outputs))
        view = aidge().GraphView()
        view.set_name(self.graph.name)
        view.add(set(self.nodes), False)
        view.set_ordered_inputs(inputs)
        view.set_ordered_outputs(outputs, True)
        return view

    def _add(self, node: AidgeNode, values: list[Value]) -> AidgeNode:
        self.nodes.append(node)
        for index, value in enumerate(values):
            self.ports[value] = node, index
            node.output_name(index, value.name)
        return node

    def _input(self, value: Value) -> Port:
        """An input of a view is one port of one node, so an Identity hands it to all its readers."""
        node = self._add(aidge().Identity(self._names.fresh(value.name)), [value])
        node.input_name(0, value.name)
        node.get_operator().set_input(0, blank_tensor(value.tensor))
        _forward_types(node)
        return node, 0

    def _port(self, value: Value, is_weight: bool = False) -> Port:
        if value not in self.ports:
            assert value.constant is not None
            is_trained = value.dtype in FLOATS and (is_weight or not value.implicit)
            self._add(
                aidge().Producer(to_tensor(value.constant), self._names.fresh(value.name), not is_trained), [value]
            )
        return self.ports[value]

    def _node(self, node: Node) -> None:
        row = spelling_of(node)
        name = node.name if node.name and node.name not in self._kept else self._names.fresh(node.results[0].name)
        self._kept.add(name)
        new = write(row, node, name)
        for position, value in enumerate(operands_of(row, node)):
            if value:
                parent, index = self._port(value, row.has_weights)
                parent.add_child(new, index, position)
        self._add(new, node.results)
        _infer(new, node)

    def _output(self, value: Value, name: str, earlier: list[Port]) -> Port:
        node, index = self._port(value) if value.tensor.size else (None, 0)
        if node is None:  # Aidge takes an empty tensor for one that is not there yet, and passes none on
            node = self._add(aidge().Producer(to_tensor(placeholder(value.tensor)), self._names.fresh(name), True), [])
        elif value.producer is None or (node, index) in earlier:
            copy = self._add(aidge().Identity(self._names.fresh(name)), [])
            node.add_child(copy, index, 0)
            _forward_types(copy)
            node, index = copy, 0
        node.output_name(index, name)
        return node, index


def _forward_types(node: AidgeNode) -> bool:
    operator = node.get_operator()
    return bool(operator.forward_dtype() and operator.forward_dims())


def _infer(new: AidgeNode, node: Node) -> None:
    """Aidge works out its own types. Where they are not ours, it would compute something else."""
    try:
        is_told = _forward_types(new)
    except (RuntimeError, ValueError, IndexError) as error:
        raise UnsupportedError(f"Eclipse Aidge rejects {node.describe()}: {printable(str(error))}") from error
    for value, tensor in zip(node.results, new.get_operator().get_outputs(), strict=False):
        if not is_told:  # its Gather waits for the data of its indices
            tensor.resize(list(value.tensor.dims))
        if (from_dtype(tensor.dtype), tuple(tensor.dims)) != (value.dtype, value.shape):
            raise UnsupportedError(
                f"In Eclipse Aidge, {node.describe()} would give {tensor.dtype.name}{list(tensor.dims)} "
                f"where {value.type} is right."
            )
