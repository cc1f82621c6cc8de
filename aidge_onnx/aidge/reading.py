"""From a GraphView to our graph."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from aidge_onnx import ops
from aidge_onnx.aidge.library import AidgeNode, GraphView, Tensor, aidge, from_dtype, from_tensor, quietly
from aidge_onnx.aidge.names import Names
from aidge_onnx.aidge.padding import absorb_padding
from aidge_onnx.aidge.spellings import BY_NAME, attributes_of, is_mistaken, read
from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.dtypes import FLOAT32, FLOATS, INT64
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import TensorType
from aidge_onnx.errors import MALFORMED, AidgeError, InputError, UnsupportedError, printable
from aidge_onnx.inference.graph import Inference, infer_types
from aidge_onnx.ops.cast import Cast
from aidge_onnx.ops.pooling import Pool
from aidge_onnx.ops.reduction import Reduction
from aidge_onnx.protos.changes import Inexpressible

Port = tuple[AidgeNode, int]
_CHANNELS_FIRST = {"default", "any", "nc", "chw", "ncw", "nchw", "ncdhw"}


def from_aidge(view: GraphView) -> Graph:
    """The graph of an `aidge_core.GraphView`, with the weights as they are now, and its meta-operators opened.

    An input has the shape that Aidge last saw there. All nodes that ONNX has no form for are refused at once.
    """
    if not isinstance(view, aidge().GraphView):
        raise InputError(f"Expected an aidge_core.GraphView, but got {type(view).__name__}.")
    reader = _Reader(view.name() or "graph")
    with quietly():
        reader.run(view)
    if reader.blockers:
        raise UnsupportedError(
            "ONNX has no exact form for:\n"
            + "".join(f"  {blocker}\n" for blocker in reader.blockers)
            + "Replace these nodes in Aidge, or give a view without them."
        )
    return reader.graph


class _Reader:
    def __init__(self, name: str) -> None:
        self.graph, self.inference = Graph(name), Inference()
        self.blockers: list[str] = []
        self._made: list[Node] = []

    def run(self, view: GraphView) -> None:
        graph = self.graph
        free = [(node, index) for node, index in view.get_ordered_inputs() if node is not None]
        given = {port: self._input(*port) for port in free if _is_fed(*port)}
        values = self._view(view, given, "")
        if self.blockers:
            return
        ports = [(node, index) for node, index in view.get_ordered_outputs() if (node, index) in values]
        for node, index in ports:
            name = node.output_name(index)
            self._output(values[node, index], graph.fresh_name("output") if name == f"_out{index}" else name)
        for node in graph.nodes:
            absorb_padding(node)
        graph.prune()
        _make_names_distinct(graph)
        infer_types(graph)

    def _input(self, node: AidgeNode, index: int) -> Value:
        tensor, parent = node.get_operator().get_input(index), node.get_parent(index)
        if parent is not None and parent.type() == "Producer" and tensor.has_impl():  # it was left out of the view
            return self._weight(tensor, parent.name() or "weight")
        is_known = tensor is not None and (not tensor.undefined() or 0 in tensor.dims)
        dtype = (from_dtype(tensor.dtype) if is_known else _weights_dtype(node)) or FLOAT32
        rank = row.rank if (row := BY_NAME.get(node.type().removeprefix("Padded"))) and not index else None
        name = "input" if node.input_name(index) == f"{node.name()}_in{index}" else node.input_name(index)
        if is_known and from_dtype(tensor.dtype) is None:
            self.blockers.append(f"the input {name!r}: its dtype {tensor.dtype.name} cannot be read")
        shape = tensor.dims if is_known else None if rank is None else [None] * rank
        return self.graph.add_input(self.graph.fresh_name(name), dtype, shape)

    def _output(self, value: Value, name: str) -> None:
        graph = self.graph
        if name in graph and (holder := graph.value(name)) is not value:
            if holder.is_input or holder.is_output:
                name = graph.fresh_name(name)
            else:
                holder.name = graph.fresh_name(name)
        graph.add_output(value, name)

    def _view(self, view: GraphView, given: Mapping[Port, Value | None], within: str) -> dict[Port, Value]:
        """The value at each output port of the view's nodes. `given` has those of its inputs."""
        values: dict[Port, Value] = {}
        try:
            nodes = _in_order(view)
        except graphlib.CycleError as cycle:
            self.blockers.append(
                f"{_describe(cycle.args[1][0], within)}: it is in a circle of nodes, which has a state"
            )
            return values
        for node in nodes:
            sources = [(parent, index) for parent, index in node.inputs()]
            inputs = [given.get((node, i)) or values.get(source) for i, source in enumerate(sources)]
            is_starved = any(
                value is None and (source[0] in nodes or not node.is_optional_input(i))
                for i, (value, source) in enumerate(zip(inputs, sources, strict=True))
            )
            try:
                results = self._node(node, inputs, within, is_starved)
            except (Inexpressible, AidgeError, *MALFORMED) as reason:
                self.blockers.append(f"{_describe(node, within)}: {printable(str(reason))}")
                results = [self._stand_in(node, index) for index in range(node.get_nb_outputs())]
            values |= {(node, index): value for index, value in enumerate(results) if value}
        return values

    def _stand_in(self, node: AidgeNode, index: int) -> Value:
        """For the result of a refused node, so that its readers are looked at too."""
        dtype = from_dtype(node.get_operator().get_output(index).dtype) or FLOAT32
        return self.graph.new_value(self.graph.fresh_name("_"), TensorType(dtype))

    def _node(
        self, node: AidgeNode, inputs: list[Value | None], within: str, is_starved: bool
    ) -> Sequence[Value | None]:
        operator, kind = node.get_operator(), node.type()
        name = "/".join(filter(None, (within, node.name() or (within and kind))))
        is_meta = isinstance(operator, aidge().MetaOperatorOp)
        if isinstance(operator, aidge().GenericOperatorOp) or not (is_meta or kind in BY_NAME or kind == "Producer"):
            raise Inexpressible("no operator of ONNX is known to compute it")
        if is_starved:
            raise Inexpressible("one of its inputs has no value")
        tensors = [*operator.get_inputs(), *operator.get_outputs()]
        if formats := {tensor.dformat.name for tensor in tensors if tensor is not None} - _CHANNELS_FIRST:
            raise Inexpressible(f"its data format is {min(formats)}, where ONNX has the channels first")
        if kind == "Producer":
            return [self._weight(operator.get_output(0), name or "weight")]
        if kind == "Identity" and (within or not (inputs[0] and inputs[0].producer)):
            return inputs
        start = len(self._made)
        if is_meta:
            body = operator.get_micro_graph()
            given = {(n, i): value for (n, i), value in zip(body.get_ordered_inputs(), inputs, strict=True)}
            values = self._view(body, given, name or kind)
            results = [values.get((n, i)) for n, i in body.get_ordered_outputs()]
        else:
            results = list(self._operator(node, inputs, name or kind))
        if (heir := results[0] and results[0].producer) and heir in self._made[start:]:
            heir.name = name
        if not within and operator.dims_forwarded():
            for index, value in enumerate(results):
                _expect_shape(value, operator.get_output(index))
        return results

    def _weight(self, tensor: Tensor, name: str) -> Value:
        if (dtype := from_dtype(tensor.dtype)) is None:
            raise Inexpressible(f"its dtype {tensor.dtype.name} cannot be read")
        if 0 not in tensor.dims and not tensor.has_impl():
            raise Inexpressible("it has no data yet; set the view's backend, and fill its weights")
        if tensor.backend not in ("cpu", ""):
            raise Inexpressible(f"its data is on the backend {tensor.backend!r}; call set_backend('cpu') first")
        data = np.zeros(tensor.dims, dtype) if 0 in tensor.dims else from_tensor(tensor)
        return self.graph.add_weight(self.graph.fresh_name(name), data)

    def _operator(self, node: AidgeNode, inputs: list[Value | None], stem: str) -> Sequence[Value]:
        """The table's operator, with what Aidge means by it and ONNX does not."""
        row, attributes, x = BY_NAME[node.type()], attributes_of(node), inputs[0]
        assert x is not None

        def add(op: Operator, *given: Any) -> Value:
            return self._add(op, given, 1, stem)[0]

        if row.op is ops.Round and attributes["rounding_mode"] == "half_away_from_zero":
            size = add(ops.Abs(), x)
            whole = add(ops.Floor(), size)
            is_up = add(ops.GreaterOrEqual(), add(ops.Sub(), size, whole), np.array(0.5, x.dtype))
            return [add(ops.Mul(), add(ops.Sign(), x), add(ops.Add(), whole, add(Cast(x.tensor.dtype), is_up)))]
        if row.op is ops.Pad and attributes["mode"] == "constant_lowest":
            limits = ml_dtypes.finfo if x.dtype in FLOATS else ml_dtypes.iinfo
            attributes |= {"mode": "constant", "constant_value": limits(x.dtype).min}
        if row.op is ops.Clip:  # at its default, a bound is that of the dtype
            attributes = {k: None if abs(v) == np.finfo(FLOAT32).max else v for k, v in attributes.items()}
        op, arguments = read(row, attributes, inputs)
        match op:
            case ops.Gemm() if len(x.shape or ()) != 2:
                arguments[0] = add(ops.Reshape(), x, np.array([-1, arguments[1].shape[1]], INT64))
            case ops.Conv() if is_mistaken(op):
                raise Inexpressible("Aidge reads nine weights for its dilated window; use 3 by 3 weights with zeros")
            case ops.Conv() if row.is_depthwise:
                op = op.replace(group=arguments[1].shape[0])
            case ops.Split():
                op = op if arguments[1:] else op.replace(num_outputs=node.get_nb_outputs())
                return self._add(op, arguments, node.get_nb_outputs(), stem)
            case ops.Range():  # Aidge takes vectors of one
                arguments = [add(ops.Reshape(), value, np.array([], INT64)) for value in arguments]
            case ops.Shape():  # Aidge's end is inclusive
                op = op.replace(end=None if op.end in (-1, None) else attributes["end"] + 1)
            case ops.Resize():
                mode = attributes["interpolation_mode"]
                op = op.replace(mode=mode) if mode in ("linear", "cubic") else op.replace(nearest_mode=mode)
                arguments[3:] = [add(Cast(INT64), sizes) for sizes in arguments[3:]]  # Aidge's are unsigned
            case ops.BatchNormalization():  # Aidge's kernel takes the running statistics in either mode
                op = op.replace(training_mode=False)
            case ops.Dropout() if not attributes["training_mode"] and inputs[2] is None:
                op, arguments = Identity(), [x]
            case Pool(ceil_mode=True) if any(np.greater(op.strides or 1, op.kernel_shape)):
                raise Inexpressible("its last window may lie wholly outside its input")
        y = add(op, *arguments)
        if isinstance(op, Reduction | ops.ArgMax) and y.shape == ():  # Aidge reduces to a vector of one
            y = add(ops.Reshape(), y, np.array([1], INT64))
        return [y]

    def _add(self, op: Operator, inputs: Sequence[Any], outputs: int, stem: str) -> list[Value]:
        results = [self.graph.new_value(self.graph.fresh_name(f"{stem}_out")) for _ in range(outputs)]
        node = self.graph.add_node(op, inputs, results)
        self.inference.node(node)
        if failure := self.inference.failures.get(node):
            raise Inexpressible(str(failure.__cause__ or failure))
        self._made.append(node)
        return results


def _is_fed(node: AidgeNode, index: int) -> bool:
    """An optional input counts only if it was given a tensor, or has a parent outside the view."""
    tensor = node.get_operator().get_input(index)
    return not node.is_optional_input(index) or (tensor is not None and not tensor.undefined())


def _weights_dtype(node: AidgeNode) -> Any:
    weights = (parent for parent in node.get_parents() if parent is not None and parent.type() == "Producer")
    return next((from_dtype(weight.get_operator().get_output(0).dtype) for weight in weights), None)


def _in_order(view: GraphView) -> dict[AidgeNode, None]:
    nodes = dict.fromkeys(sorted(view.get_nodes(), key=lambda node: node.id()))
    parents = {node: [parent for parent in node.get_parents() if parent in nodes] for node in nodes}
    return dict.fromkeys(graphlib.TopologicalSorter(parents).static_order())


def _describe(node: AidgeNode, within: str) -> str:
    kind = printable(node.type())
    return (f"node {node.name()!r} ({kind})" if node.name() else f"a {kind} node") + (within and f" in {within!r}")


def _make_names_distinct(graph: Graph) -> None:
    """Aidge lets nodes share a name, and onnxruntime does not."""
    names, seen = Names(node.name for node in graph.nodes), {""}
    for node in graph.nodes:
        if node.name and node.name in seen:
            node.name = names.fresh(node.name)
        seen.add(node.name)


def _expect_shape(value: Value | None, tensor: Tensor) -> None:
    if value and value.is_static and value.shape != tuple(tensor.dims):
        raise Inexpressible(f"Aidge gives it the shape {list(tensor.dims)}, and ONNX {list(value.tensor.dims)}")
